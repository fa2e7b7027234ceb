package secretsmanager

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
)

const (
	passwordLength = 32
	// A low cost is enough, since the password is random and nobody can guess at it.
	bcryptCost     = 5
	maxBcryptBytes = 72
)

// BasicAuthSpec declares a user name with a random password.
//
// Its Secret has username, password, and auth (a line for an htpasswd file, with bcrypt).
type BasicAuthSpec struct {
	Name string
	// Username defaults to "admin".
	Username string
	// CSV adds basic_auth.csv, the password file of API servers before 1.19, with the user in Groups.
	CSV    bool
	Groups []string
	Labels map[string]string
}

// SecretName returns Name.
func (s BasicAuthSpec) SecretName() string { return s.Name }

func (s BasicAuthSpec) compile() (_ *node, err error) {
	if err := cleanText("Username", &s.Username, ":"); err != nil {
		return nil, err
	}
	if strings.HasPrefix(s.Username, "#") {
		return nil, errors.New("field Username: an htpasswd line that starts with # is a comment")
	}
	if len(s.Groups) > 0 && !s.CSV {
		return nil, errors.New("field Groups: has no effect without CSV")
	}
	k := basicAuth{csv: s.CSV}
	if k.user, err = (TokenUser{Name: cmp.Or(s.Username, "admin"), Groups: s.Groups}).normalize(); err != nil {
		return nil, err
	}
	n := &node{name: s.Name, kind: KindBasicAuth, labels: s.Labels, judge: k}
	return n.finish(newFingerprint().text(k.user.Name).text(k.user.Groups...).flag(k.csv))
}

type basicAuth struct {
	user TokenUser
	csv  bool
}

func checkPassword(password []byte) error {
	if len(password) < minCredential || len(password) > maxBcryptBytes || !text.Printable(string(password)) {
		return fmt.Errorf("the password is not %d to %d bytes of text", minCredential, maxBcryptBytes)
	}
	return nil
}

func (k basicAuth) judge(in *situation) verdict {
	password := in.own.get(corev1.BasicAuthPasswordKey)
	why, err := in.renewal(checkPassword(password))
	if err != nil {
		return fail(err)
	}
	if why == nil {
		_, hash, _ := strings.Cut(strings.TrimSpace(string(in.own.get(DataHtpasswd))), ":")
		// A damaged cost could take hours to check.
		if cost, err := bcrypt.Cost([]byte(hash)); err == nil && cost <= 12 && bcrypt.CompareHashAndPassword([]byte(hash), password) == nil {
			return confirmed(k.assemble(in, password, []byte(hash)))
		}
	}
	return cmp.Or(why, new(decision(ActionRepair, ReasonDamaged, "its htpasswd line does not match"))).making(false, func(*maker) (*content, error) {
		if why != nil {
			password = []byte(randomText(passwordLength))
		}
		hash, err := bcrypt.GenerateFromPassword(password, bcryptCost)
		if err != nil {
			return nil, err
		}
		return k.assemble(in, password, hash)
	})
}

func (k basicAuth) assemble(in *situation, password, hash []byte) (_ *content, err error) {
	data := Material{
		corev1.BasicAuthUsernameKey: []byte(k.user.Name), corev1.BasicAuthPasswordKey: password,
		DataHtpasswd: fmt.Appendf(nil, "%s:%s\n", k.user.Name, hash),
	}
	if k.csv {
		data[DataBasicAuthCSV], err = encodeCSV(k.user.row(string(password)))
	}
	return &content{data: data, history: in.history}, err
}

// renewal returns why a secret that is replaced in one step needs a new value, or nil. Damage says
// what is wrong with the stored one.
func (in *situation) renewal(damage error) (*verdict, error) {
	why, err := in.replacement()
	if why == nil && err == nil && damage != nil {
		why = new(decision(ActionRenew, ReasonDamaged, "%v", damage))
	}
	return why, err
}

// TLSAuthSpec declares the static key that both ends of an OpenVPN tunnel share. Its Secret has
// vpn.tlsauth. The ends cannot hold two keys, so the tunnel is down until both have a new one.
type TLSAuthSpec struct {
	Name   string
	Labels map[string]string
}

// SecretName returns Name.
func (s TLSAuthSpec) SecretName() string { return s.Name }

func (s TLSAuthSpec) compile() (*node, error) {
	return (&node{name: s.Name, kind: KindTLSAuth, labels: s.Labels, judge: tlsAuth{}}).finish(nil)
}

type tlsAuth struct{}

func (tlsAuth) judge(in *situation) verdict {
	holding := func(key []byte) (*content, error) {
		return &content{data: Material{DataTLSAuth: key}, history: in.history}, nil
	}
	stored := in.own.get(DataTLSAuth)
	why, err := in.renewal(pki.CheckTLSAuthKey(stored))
	switch {
	case err != nil:
		return fail(err)
	case why == nil:
		return confirmed(holding(stored))
	}
	return why.making(false, func(*maker) (*content, error) { return holding(pki.NewTLSAuthKey()) })
}
