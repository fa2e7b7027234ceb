package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
)

// User holds a user's credentials: at least one of a certificate, a token and a password. A lone
// credential is listed under Name. Several are listed as Name, Name-token and Name-basic-auth, and
// the contexts use the first of those that exists.
//
// Printing a User, or encoding it as JSON, leaves out the key, the token and the password, and also
// the certificate, whose file may hold the key.
type User struct {
	// Name defaults to the certificate's common name, else to Username, else to "user".
	Name string

	CertPEM []byte `json:"-"`
	KeyPEM  []byte `json:"-"`

	Token string `json:"-"`

	// Username and Password are for basic auth, which proxies offer and current API servers do not.
	Username string
	Password string `json:"-"`
}

// Format prints the user's name and which credentials it has.
func (u User) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{Name:%q Certificate:%t Token:%t Username:%q}", u.Name, len(u.CertPEM) > 0, u.Token != "", u.Username)
}

type userEntry struct {
	name string
	auth *clientcmdapi.AuthInfo
}

// entries returns the user's name and one entry for each credential, the preferred one first.
func (u User) entries() (string, []userEntry, error) {
	err := errors.Join(
		cleanText("User.Name", &u.Name), cleanText("User.Token", &u.Token),
		cleanText("User.Username", &u.Username), checkText("User.Password", u.Password))
	switch {
	case err != nil:
		return "", nil, err
	case strings.Contains(u.Token, " "):
		return "", nil, errors.New(`field User.Token: holds a space; give the token alone, without "Bearer"`)
	case (u.Username == "") != (u.Password == ""):
		return "", nil, errors.New("fields User.Username and User.Password: one is set without the other")
	case strings.Contains(u.Username, ":"):
		return "", nil, errors.New("field User.Username: basic auth cannot carry a colon in the name")
	}

	var entries []userEntry
	if len(u.CertPEM)+len(u.KeyPEM) > 0 {
		cert, err := pki.LoadCertificate(u.CertPEM, u.KeyPEM)
		if err != nil {
			return "", nil, fmt.Errorf("fields User.CertPEM and User.KeyPEM: %w", err)
		}
		key, err := cert.KeyPEM()
		if err != nil {
			return "", nil, fmt.Errorf("field User.KeyPEM: %w", err)
		}
		u.Name = cmp.Or(u.Name, cert.X509().Subject.CommonName)
		if err := cleanText("User.Name", &u.Name); err != nil {
			return "", nil, err
		}
		entries = append(entries, userEntry{"", &clientcmdapi.AuthInfo{ClientCertificateData: cert.CertPEM(), ClientKeyData: key}})
	}
	if u.Token != "" {
		entries = append(entries, userEntry{"-token", &clientcmdapi.AuthInfo{Token: u.Token}})
	}
	if u.Username != "" {
		entries = append(entries, userEntry{"-basic-auth", &clientcmdapi.AuthInfo{Username: u.Username, Password: u.Password}})
	}
	switch len(entries) {
	case 0:
		return "", nil, errors.New("field User: needs a certificate, a token, or a user name and password")
	case 1:
		entries[0].name = ""
	}
	name := cmp.Or(u.Name, u.Username, "user")
	for i := range entries {
		entries[i].name = name + entries[i].name
	}
	return name, entries, nil
}

// cleanText trims *value and checks it.
func cleanText(field string, value *string) error {
	*value = hostname.Trim(*value)
	return checkText(field, *value)
}

// checkText refuses what YAML or an HTTP header would change. The value may be secret.
func checkText(field, value string) error {
	if !text.Printable(value) {
		return fmt.Errorf("field %s: holds a line break or a control character, or is not UTF-8", field)
	}
	return nil
}
