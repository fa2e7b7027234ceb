package secretsmanager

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
)

const (
	// dataTokens is one generation: a JSON object from user name to token.
	dataTokens = "tokens.json"

	maxTokenUsers = 1000
	maxGroups     = 256
	tokenLength   = 128
	// minCredential is the shortest stored token or password that is not taken for damage.
	minCredential = 8
)

// StaticTokensSpec declares the API server's static tokens, one for each user. Users can come and
// go while the others keep their tokens. The API server reads the file only when it starts.
//
// Its Secret has static_tokens.csv. [StaticToken] and [TokenSpec] give out single tokens.
type StaticTokensSpec struct {
	Name string
	// Users may number up to 1,000.
	Users  []TokenUser
	Labels map[string]string
}

// TokenUser is the identity that a static token stands for.
type TokenUser struct {
	Name string
	// UID defaults to Name.
	UID string
	// Groups may not hold commas, which the file's format cannot express.
	Groups []string
}

// SecretName returns Name.
func (s StaticTokensSpec) SecretName() string { return s.Name }

func (s StaticTokensSpec) compile() (*node, error) {
	if len(s.Users) == 0 || len(s.Users) > maxTokenUsers {
		return nil, fmt.Errorf("field Users: has %d entries, and the limit is 1 to %d", len(s.Users), maxTokenUsers)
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
	fields := newFingerprint()
	for i, user := range users {
		if i > 0 && users[i-1].Name == user.Name {
			return nil, fmt.Errorf("field Users: %q is there twice", user.Name)
		}
		fields = fields.text(user.Name, user.UID).text(user.Groups...)
	}
	n := &node{name: s.Name, kind: KindStaticTokens, labels: s.Labels, judge: ringJudge{users}}
	return n.finish(fields)
}

func (u TokenUser) normalize() (_ TokenUser, err error) {
	if err := errors.Join(cleanText("Name", &u.Name, ""), cleanText("UID", &u.UID, "")); err != nil {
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
		if err := cleanText("Groups", &groups[i], ","); err != nil {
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

// StaticToken returns the token that a user presents now, from the Secret of a [StaticTokensSpec].
func StaticToken(tokens *corev1.Secret, user string) (string, error) {
	if tokens == nil {
		return "", fmt.Errorf("static tokens: %w", ErrNotFound)
	}
	return (&record{secret: tokens}).token(user)
}

func (r *record) token(user string) (string, error) {
	r.once.Do(func() { r.tokens, r.parseErr = parseTokens(r.get(dataTokens)) })
	if r.parseErr != nil {
		return "", fmt.Errorf("static tokens %q: %w", r.secret.Name, r.parseErr)
	}
	token, ok := r.tokens[user]
	if !ok {
		return "", fmt.Errorf("static tokens %q have no user %q", r.secret.Name, user)
	}
	return token, nil
}

func parseTokens(data []byte) (tokens map[string]string, err error) {
	if json.Unmarshal(data, &tokens) != nil || tokens == nil {
		return nil, errors.New(dataTokens + " is unreadable")
	}
	for user, token := range tokens {
		if len(token) < minCredential || !text.Printable(token) || strings.Contains(token, " ") {
			return nil, fmt.Errorf("the token of %.100q has under %d characters, or a space or a control character", user, minCredential)
		}
	}
	return tokens, nil
}

// staticTokens is the keeper of a token file. It is sorted by name.
type staticTokens []TokenUser

func (k staticTokens) has(user string) bool {
	_, found := slices.BinarySearchFunc(k, user, func(u TokenUser, name string) int { return strings.Compare(u.Name, name) })
	return found
}

func (staticTokens) ownKeys() []string { return []string{dataTokens} }

func (k staticTokens) generate(*ring, *situation, *maker) (*generation, error) {
	g := &generation{}
	k.fill(g)
	return g, nil
}

// fill makes a generation's tokens match the users. One that is on its way out gets no new ones.
func (k staticTokens) fill(g *generation) {
	tokens := make(map[string]string, len(k))
	for _, user := range k {
		if token, ok := g.tokens[user.Name]; ok {
			tokens[user.Name] = token
		} else if g.Role != previous {
			tokens[user.Name] = randomText(tokenLength)
		}
	}
	g.tokens, g.data = tokens, Material{dataTokens: mustJSON(tokens)}
}

func (staticTokens) open(g *generation, _ *situation) (err error) {
	g.tokens, err = parseTokens(g.data[dataTokens])
	return err
}

func (k staticTokens) derive(r *ring, _ *situation) (Material, facts, error) {
	// By number and not by role, so that the switch leaves the file, and the API server, alone.
	accepted := r.accepted()
	slices.SortFunc(accepted, func(a, b *generation) int { return a.Number - b.Number })
	var rows [][]string
	for _, user := range k {
		for _, g := range accepted {
			if token, ok := g.tokens[user.Name]; ok {
				rows = append(rows, user.row(token))
			}
		}
	}
	file, err := encodeCSV(rows...)
	return Material{DataStaticTokens: file}, facts{}, err
}

func (k staticTokens) tend(r *ring, _ *situation) (*move, error) {
	for _, g := range r.accepted() {
		stranger := slices.ContainsFunc(slices.Collect(maps.Keys(g.tokens)), func(user string) bool { return !k.has(user) })
		if stranger || g.Role != previous && len(g.tokens) != len(k) {
			return &move{verdict: decision(ActionUpdate, ReasonSpecChanged, "its users have changed"), apply: func(*maker) error {
				for _, g := range r.accepted() {
					k.fill(g)
				}
				return nil
			}}, nil
		}
	}
	return nil, nil
}

// split takes a token file. Every user in it must be in the spec, since the others would lose their
// access with the next pass. A user's further tokens stay accepted until a rotation is done.
func (k staticTokens) split(data Material, _ *situation) (first Material, others []Material, err error) {
	file, err := firstOf(data, DataStaticTokens)
	if err != nil {
		return nil, nil, err
	}
	rows, err := text.Rows(file)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", DataStaticTokens, err)
	}
	const maxEach = 4
	layers := []map[string]string{{}}
	count := map[string]int{}
	for i, row := range rows {
		if len(row) < 3 {
			return nil, nil, fmt.Errorf("%s: row %d has fewer than three columns", DataStaticTokens, i+1)
		}
		user := strings.TrimSpace(row[1])
		if !k.has(user) || count[user] == maxEach {
			return nil, nil, fmt.Errorf("%s: the user of row %d is not in the spec, or has over %d tokens", DataStaticTokens, i+1, maxEach)
		}
		if count[user] == len(layers) {
			layers = append(layers, map[string]string{})
		}
		layers[count[user]][user] = strings.TrimSpace(row[0])
		count[user]++
	}
	for _, layer := range layers {
		others = append(others, Material{dataTokens: mustJSON(layer)})
	}
	return others[0], others[1:], nil
}
