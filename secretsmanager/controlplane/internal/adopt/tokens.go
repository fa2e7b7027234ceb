package adopt

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// maxTokens is two for each user that the static tokens can have.
const maxTokens = 2000

// tokens takes a token file, whose users must keep their groups.
func (a *adopter) tokens(origin string, file []byte) {
	users := map[string][]string{}
	for _, user := range a.spec(declare.StaticTokens).(secretsmanager.StaticTokensSpec).Users {
		users[user.Name] = user.Groups
	}
	rows, err := text.Tokens(file)
	if err != nil {
		a.refuse("%s: %w", origin, err)
	}
	if len(rows) > maxTokens {
		a.refuse("%s has %d tokens, over the limit of %d", origin, len(rows), maxTokens)
	}
	if len(rows) == 0 || len(rows) > maxTokens {
		return
	}
	whole := true
	for _, row := range rows {
		client := declare.Client{User: row.User, Groups: groupSet(row.Groups), Token: true}
		groups, known := users[client.User]
		if known && slices.Equal(groupSet(groups), client.Groups) {
			continue
		}
		if !known {
			client.Name = a.nameForToken(client.User, row.Number)
			users[client.User] = client.Groups
			a.fixes = append(a.fixes, addClient(client))
		}
		if whole {
			// The row is not quoted: with its columns in another order, that would show the token.
			a.refuse("%s: the user of row %d would lose its token or its groups: add it to Config.Clients with Token set, and the same User and Groups", origin, row.Number)
		}
		whole = false
	}
	if whole {
		a.offer(declare.StaticTokens, finding(origin, secretsmanager.Material{secretsmanager.DataStaticTokens: file}))
	}
}

// nameForToken returns the name of the Secret for a user's token: the user's own, where that can be.
func (a *adopter) nameForToken(user string, row int) string {
	isBundle := strings.HasSuffix(user, secretsmanager.BundleName(""))
	if len(validation.IsDNS1123Label(user)) == 0 && a.spec(user) == nil && !isBundle && !declare.PerMachine(user) {
		return user
	}
	return "static-token-" + strconv.Itoa(row)
}

func addClient(client declare.Client) fix {
	return func(c *declare.Config) {
		if !slices.ContainsFunc(c.Clients, func(other declare.Client) bool { return other.Name == client.Name }) {
			c.Clients = append(c.Clients, client)
		}
	}
}
