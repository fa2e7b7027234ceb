package kinds

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// The data keys of a password, beside its username and itself.
const (
	DataHtpasswd     = "auth"
	DataBasicAuthCSV = "basic_auth.csv"
)

const (
	passwordLength = 32
	// A low cost is enough, since the password is random and nobody can guess at it.
	bcryptCost     = 5
	maxBcryptBytes = 72
)

// BasicAuth has the fields of secretsmanager.BasicAuthSpec.
type BasicAuth struct {
	Name     string
	Username string
	CSV      bool
	Groups   []string
	Labels   map[string]string
}

// Compile returns the spec in normal form.
func (s BasicAuth) Compile() (_ *Spec, err error) {
	if err := CleanText("Username", &s.Username, ":"); err != nil {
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
	spec := newSpec(s.Name, KindBasicAuth, s.Labels, k)
	return spec.finish(record.NewFields().Text(k.user.Name).Text(k.user.Groups...).Flag(k.csv))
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

func (k basicAuth) Decide(in *Situation) Decision {
	password := in.Own.Get(corev1.BasicAuthPasswordKey)
	why, err := in.renewal(checkPassword(password))
	if err != nil {
		return fail(err)
	}
	if why == nil {
		_, hash, _ := strings.Cut(strings.TrimSpace(string(in.Own.Get(DataHtpasswd))), ":")
		// A damaged cost could take hours to check.
		if cost, err := bcrypt.Cost([]byte(hash)); err == nil && cost <= 12 && bcrypt.CompareHashAndPassword([]byte(hash), password) == nil {
			return stays(k.assemble(in, password, []byte(hash)))
		}
	}
	verdict := outcome.Because(outcome.Repair, outcome.Damaged, "its htpasswd line does not match")
	if why != nil {
		verdict = *why
	}
	return Decision{Verdict: verdict, NewSigner: why != nil, Make: func(*Tools) (*record.Content, error) {
		if why != nil {
			password = []byte(randomText(passwordLength))
		}
		hash, err := bcrypt.GenerateFromPassword(password, bcryptCost)
		if err != nil {
			return nil, err
		}
		return k.assemble(in, password, hash)
	}}
}

func (k basicAuth) assemble(in *Situation, password, hash []byte) (_ *record.Content, err error) {
	data := record.Data{
		corev1.BasicAuthUsernameKey: []byte(k.user.Name), corev1.BasicAuthPasswordKey: password,
		DataHtpasswd: fmt.Appendf(nil, "%s:%s\n", k.user.Name, hash),
	}
	if k.csv {
		data[DataBasicAuthCSV], err = encodeCSV(k.user.row(string(password)))
	}
	return &record.Content{Data: data, History: in.History}, err
}

func (basicAuth) CheckRequest(successor bool) error {
	return checkOneStepRequest(KindBasicAuth, successor)
}

func (k basicAuth) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	return readOneValue(offer, in, func(data record.Data) (oneValue, error) {
		username, errName := text.Decode(data[corev1.BasicAuthUsernameKey])
		password, errPassword := text.Decode(data[corev1.BasicAuthPasswordKey])
		if err := errors.Join(errName, errPassword); err != nil {
			return oneValue{}, err
		}
		if user := hostname.Trim(string(username)); user != "" && user != k.user.Name {
			return oneValue{}, errors.New("its username is not the spec's; set Username to it")
		}
		password = bytes.TrimRight(password, "\r\n")
		return oneValue{data: record.Data{corev1.BasicAuthPasswordKey: password}}, checkPassword(password)
	})
}
