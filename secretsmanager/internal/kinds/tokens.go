package kinds

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

const (
	// DataStaticTokens is the data key of the file that the API server reads.
	DataStaticTokens = "static_tokens.csv"
	// dataTokens is one generation: a JSON object from user name to token.
	dataTokens = "tokens.json"

	maxTokenUsers = 1000
	maxGroups     = 256
	tokenLength   = 128
	// minCredential is the shortest password, and the shortest token that is never taken for damage.
	minCredential = 8
)

// StaticTokens has the fields of secretsmanager.StaticTokensSpec.
type StaticTokens struct {
	Name   string
	Users  []TokenUser
	Labels map[string]string
}

// TokenUser has the fields of secretsmanager.TokenUser.
type TokenUser struct {
	Name, UID string
	Groups    []string
}

// Compile returns the spec in normal form.
func (s StaticTokens) Compile() (*Spec, error) {
	if err := CheckUserCount(len(s.Users)); err != nil {
		return nil, err
	}
	users := make(staticTokens, len(s.Users))
	size := 0
	for i, user := range s.Users {
		var err error
		if users[i], err = user.normalize(); err != nil {
			return nil, fmt.Errorf("field Users[%d]: %w", i, err)
		}
		if size += users[i].size(); 2*size > corev1.MaxSecretSize {
			return nil, errors.New("field Users: with two tokens each, as in a rotation, they would be over the limit of 1 MiB")
		}
	}
	slices.SortFunc(users, func(a, b TokenUser) int { return strings.Compare(a.Name, b.Name) })
	fields := record.NewFields()
	for i, user := range users {
		if i > 0 && users[i-1].Name == user.Name {
			return nil, fmt.Errorf("field Users: %q is there twice", user.Name)
		}
		fields = fields.Text(user.Name, user.UID).Text(user.Groups...)
	}
	spec := newSpec(s.Name, KindStaticTokens, s.Labels, tokensLogic{rotating: rotating[userTokens]{keyKind: users}, users: users})
	return spec.finish(fields)
}

// CheckUserCount returns an error unless static tokens may have that many users.
func CheckUserCount(count int) error {
	if count == 0 || count > maxTokenUsers {
		return fmt.Errorf("field Users: has %d entries, and the limit is 1 to %d", count, maxTokenUsers)
	}
	return nil
}

func (u TokenUser) normalize() (_ TokenUser, err error) {
	if err := errors.Join(CleanText("Name", &u.Name, ""), CleanText("UID", &u.UID, "")); err != nil {
		return u, err
	}
	if u.Name == "" {
		return u, required("Name")
	}
	u.UID = cmp.Or(u.UID, u.Name)
	u.Groups, err = cleanGroups(u.Groups)
	return u, err
}

// size is about what one token of the user takes, in the file and in its generation.
func (u TokenUser) size() int {
	const punctuation = 16
	size := 2*tokenLength + 2*len(u.Name) + len(u.UID) + punctuation
	for _, group := range u.Groups {
		size += len(group) + 1
	}
	return size
}

func cleanGroups(groups []string) ([]string, error) {
	if len(groups) > maxGroups {
		return nil, fmt.Errorf("field Groups: has %d entries, over the limit of %d", len(groups), maxGroups)
	}
	groups = slices.Clone(groups)
	for i := range groups {
		if err := CleanText("Groups", &groups[i], ","); err != nil {
			return nil, err
		}
		if groups[i] == "" {
			return nil, errors.New("field Groups: has an empty entry")
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

// row is the user's line in a token or password file. An empty fourth column would be a group.
func (u TokenUser) row(credential string) []string {
	if len(u.Groups) == 0 {
		return []string{credential, u.Name, u.UID}
	}
	return []string{credential, u.Name, u.UID, strings.Join(u.Groups, ",")}
}

func encodeCSV(rows ...[]string) ([]byte, error) {
	var file bytes.Buffer
	err := csv.NewWriter(&file).WriteAll(rows)
	return file.Bytes(), err
}

func randomText(length int) string {
	var random strings.Builder
	for random.Len() < length {
		random.WriteString(rand.Text())
	}
	return random.String()[:length]
}

// userTokens is one generation: the token of each user.
type userTokens map[string]string

func (t userTokens) data() record.Data {
	file, _ := json.Marshal(t) // A map of strings cannot fail.
	return record.Data{dataTokens: file}
}

// TokenOf returns the token that a user presents now.
func TokenOf(r *record.Record, user string) (string, error) {
	tokens, err := record.Parsed(r, func() (userTokens, error) { return parseTokens(r.Get(dataTokens)) })
	if err != nil {
		return "", fmt.Errorf("static tokens %q: %w", r.Name(), err)
	}
	token, ok := tokens[user]
	if !ok {
		return "", fmt.Errorf("static tokens %q have no user %q", r.Name(), user)
	}
	return token, nil
}

func parseTokens(data []byte) (tokens userTokens, err error) {
	if json.Unmarshal(data, &tokens) != nil || tokens == nil {
		return nil, errors.New(dataTokens + " is unreadable")
	}
	for user, token := range tokens {
		if token == "" || !text.Printable(token) || strings.Contains(token, " ") {
			return nil, fmt.Errorf("the token of %.100q is empty, is not UTF-8, or has a space or a control character", user)
		}
	}
	return tokens, nil
}

type tokensLogic struct {
	rotating[userTokens]
	users staticTokens
}

func (l tokensLogic) hasUser(name string) bool { return l.users.has(name) }

// staticTokens is the keyKind of a token file. It is sorted by name.
type staticTokens []TokenUser

func (k staticTokens) has(user string) bool {
	_, found := slices.BinarySearchFunc(k, user, func(u TokenUser, name string) int { return strings.Compare(u.Name, name) })
	return found
}

func (staticTokens) CurrentKeys() []string { return []string{dataTokens} }

func (k staticTokens) Generate(*keyring[userTokens], *Situation, *Tools) (*generation[userTokens], error) {
	g := &generation[userTokens]{}
	k.fill(g)
	return g, nil
}

// fill makes a generation's tokens match the users. One that is on its way out gets no new ones.
func (k staticTokens) fill(g *generation[userTokens]) {
	tokens := make(userTokens, len(k))
	for _, user := range k {
		if token, ok := g.Payload[user.Name]; ok {
			tokens[user.Name] = token
		} else if !g.Role.OnlyVerifies() {
			tokens[user.Name] = randomText(tokenLength)
		}
	}
	g.Payload, g.Data = tokens, tokens.data()
}

func (staticTokens) Open(g *generation[userTokens], _ *Situation) (err error) {
	g.Payload, err = parseTokens(g.Data[dataTokens])
	return err
}

// CheckUnaltered takes a short token for one that was cut off, unless the API server's file has it too.
func (staticTokens) CheckUnaltered(g *generation[userTokens], own *record.Record) error {
	rows, _ := text.Tokens(own.Get(DataStaticTokens)) // A damaged file vouches for no token.
	served := make(map[string]bool, len(rows))
	for _, row := range rows {
		served[row.Token] = true
	}
	for _, user := range slices.Sorted(maps.Keys(g.Payload)) {
		if token := g.Payload[user]; len(token) < minCredential && !served[token] {
			return fmt.Errorf("the token of %.100q has under %d characters", user, minCredential)
		}
	}
	return nil
}

func (k staticTokens) Derive(ring *keyring[userTokens], _ *Situation) (record.Data, record.Facts, error) {
	// By number and not by role, so that the switch leaves the file, and the API server, alone.
	accepted := ring.Accepted()
	slices.SortFunc(accepted, func(a, b *generation[userTokens]) int { return a.Number - b.Number })
	var rows [][]string
	for _, user := range k {
		for _, g := range accepted {
			if token, ok := g.Payload[user.Name]; ok {
				rows = append(rows, user.row(token))
			}
		}
	}
	file, err := encodeCSV(rows...)
	return record.Data{DataStaticTokens: file}, record.Facts{}, err
}

// Maintain follows the users of the spec.
func (k staticTokens) Maintain(ring *keyring[userTokens], _ *Situation) (*change, error) {
	if !slices.ContainsFunc(ring.Accepted(), k.differsFrom) {
		return nil, nil
	}
	why := outcome.Because(outcome.Update, outcome.SpecChanged, "its users have changed")
	return &change{Decision: Decision{Verdict: why}, apply: func(*Tools) error {
		for _, g := range ring.Accepted() {
			k.fill(g)
		}
		return nil
	}}, nil
}

// differsFrom reports whether fill would change a generation.
func (k staticTokens) differsFrom(g *generation[userTokens]) bool {
	for user := range g.Payload {
		if !k.has(user) {
			return true
		}
	}
	return !g.Role.OnlyVerifies() && len(g.Payload) != len(k)
}

// Split takes a token file. Every user in it must be in the spec, since the others would lose their
// access with the next pass. A user's further tokens stay accepted until a rotation is done.
func (k staticTokens) Split(data record.Data, _ *Situation) (first record.Data, others []record.Data, err error) {
	file, err := firstOf(data, DataStaticTokens)
	if err != nil {
		return nil, nil, err
	}
	rows, err := text.Tokens(file)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", DataStaticTokens, err)
	}
	layers := []userTokens{{}}
	count := map[string]int{}
	for _, row := range rows {
		user := row.User
		// The row is not quoted: with its columns in another order, that would show the token.
		switch {
		case !k.has(user):
			return nil, nil, fmt.Errorf("%s: the user of row %d is not in the spec", DataStaticTokens, row.Number)
		case !text.Printable(row.Token):
			return nil, nil, fmt.Errorf("%s: the token of row %d is not printable UTF-8", DataStaticTokens, row.Number)
		case count[user] == maxAdopted:
			return nil, nil, fmt.Errorf("%s: the user of row %d has more tokens than the limit of %d", DataStaticTokens, row.Number, maxAdopted)
		}
		if count[user] == len(layers) {
			layers = append(layers, userTokens{})
		}
		layers[count[user]][user] = row.Token
		count[user]++
	}
	for _, layer := range layers {
		others = append(others, layer.data())
	}
	return others[0], others[1:], nil
}
