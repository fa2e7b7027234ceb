package pki

import (
	"crypto"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
)

const (
	// Backdate is how long before its issue a certificate becomes valid, so that a machine with a
	// slower clock accepts it.
	Backdate = 5 * time.Minute
	// DefaultValidity is the lifetime of a leaf whose request sets none.
	DefaultValidity = 365 * 24 * time.Hour
	// DefaultCAValidity is the lifetime of a CA whose request sets none.
	DefaultCAValidity = 10 * DefaultValidity
)

// Together these keep every certificate that we issue under maxPEM, so that it can be read back.
const (
	maxHosts         = 1000
	maxOrganizations = 256
	maxNameBytes     = 1024
)

// Usage says which end of a TLS connection a certificate serves. Combine values with |.
type Usage uint8

// The usages of a leaf.
const (
	ServerAuth Usage = 1 << iota
	ClientAuth
)

// String returns "server", "client", "server and client" or "none".
func (u Usage) String() string {
	if u > ServerAuth|ClientAuth {
		return fmt.Sprintf("Usage(%d)", uint8(u))
	}
	return [...]string{"none", "server", "client", "server and client"}[u]
}

// Request describes a leaf certificate. Printing one leaves out its Signer.
type Request struct {
	// CommonName is a client's user name. It is never shortened. A server needs none, unless its
	// clients are OpenVPN's.
	CommonName string
	// Organizations are a client's groups.
	Organizations []string
	// Hosts are DNS names, with "*" allowed as the leftmost label, and IP addresses.
	// A server needs at least one.
	Hosts []string
	// Usage defaults to ServerAuth if there are Hosts, and to ClientAuth otherwise.
	Usage Usage
	// Validity counts from Now, in whole seconds, and defaults to DefaultValidity.
	// The certificate ends no later than its CA's chain.
	Validity time.Duration
	// Key is the algorithm of the new key.
	Key KeyAlgorithm
	// Signer, if set, is certified instead of a new key.
	Signer crypto.Signer `json:"-"`
	// Now is the time of issue, and defaults to time.Now().
	Now time.Time
}

// Normalize validates the request and returns a copy in normal form: names trimmed, hosts in lower
// case and punycode, lists sorted and without duplicates, Usage filled in and Key parsed. Validity,
// Key and Now stay zero if they were. It does no cryptography.
//
// Every function that takes a Request calls it. Call it yourself to validate early or to compare.
func (r Request) Normalize() (Request, error) {
	var err error
	if r.CommonName, r.Organizations, err = normalSubject(r.CommonName, r.Organizations); err != nil {
		return Request{}, err
	}
	if r.Hosts, err = normalSet("Hosts", r.Hosts, maxHosts, hostname.Pattern); err != nil {
		return Request{}, err
	}
	if r.Validity, r.Key, err = normalTerms(r.Validity, r.Key); err != nil {
		return Request{}, err
	}
	if r.Usage == 0 {
		r.Usage = ClientAuth
		if len(r.Hosts) > 0 {
			r.Usage = ServerAuth
		}
	}
	switch {
	case r.Usage > ServerAuth|ClientAuth:
		return Request{}, fmt.Errorf("field Usage: %s is not ServerAuth, ClientAuth or both", r.Usage)
	case r.Usage&ServerAuth != 0 && len(r.Hosts) == 0:
		return Request{}, errors.New("field Hosts: a server certificate needs at least one host")
	case r.Usage&ClientAuth != 0 && r.CommonName == "":
		return Request{}, errors.New("field CommonName: a client certificate needs one, as its identity")
	}
	return r, nil
}

// Format prints the request without its Signer.
func (r Request) Format(f fmt.State, verb rune) {
	type request Request
	r.Signer = nil
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), request(r))
}

// CARequest describes a root or intermediate CA. Printing one leaves out its Signer.
type CARequest struct {
	// CommonName is required.
	CommonName    string
	Organizations []string
	// SerialNumber is the subject's serialNumber attribute, which tells apart CAs of one name.
	// It is not the certificate's serial number, which is always random.
	SerialNumber string
	// Validity counts from Now, in whole seconds, and defaults to DefaultCAValidity.
	// An intermediate ends no later than its issuer's chain.
	Validity time.Duration
	// Key is the algorithm of the new key.
	Key KeyAlgorithm
	// Signer, if set, is used instead of a new key. It may live in a KMS or an HSM.
	Signer crypto.Signer `json:"-"`
	// Now is the time of issue, and defaults to time.Now().
	Now time.Time
	// MaxPathLen limits how many CAs may stand between this one and a leaf. Nil sets no limit.
	MaxPathLen *int
	// PermittedNames and ExcludedNames are name constraints. An entry is a CIDR, an IP address, a
	// domain with everything below it ("example.com"), or only what is below it (".example.com").
	// As in all of X.509, permitted domains do not limit IP addresses, nor the reverse: to forbid
	// all addresses, exclude 0.0.0.0/0 and ::/0.
	PermittedNames, ExcludedNames []string
}

// Normalize validates the request and returns a copy in normal form, as [Request.Normalize] does.
func (r CARequest) Normalize() (CARequest, error) {
	var err error
	if r.CommonName, r.Organizations, err = normalSubject(r.CommonName, r.Organizations); err != nil {
		return CARequest{}, err
	}
	if r.PermittedNames, err = normalSet("PermittedNames", r.PermittedNames, maxHosts, normalConstraint); err != nil {
		return CARequest{}, err
	}
	if r.ExcludedNames, err = normalSet("ExcludedNames", r.ExcludedNames, maxHosts, normalConstraint); err != nil {
		return CARequest{}, err
	}
	if r.Validity, r.Key, err = normalTerms(r.Validity, r.Key); err != nil {
		return CARequest{}, err
	}
	r.SerialNumber = hostname.Trim(r.SerialNumber)
	switch {
	case r.CommonName == "":
		return CARequest{}, errors.New("field CommonName: a CA needs one")
	case len(r.SerialNumber) > 64 || !consistsOf(r.SerialNumber, " '()+,-./:=?"):
		return CARequest{}, errors.New("field SerialNumber: may hold up to 64 letters, digits, spaces and '()+,-./:=?")
	case r.MaxPathLen != nil && *r.MaxPathLen < 0:
		return CARequest{}, errors.New("field MaxPathLen: is negative; nil sets no limit")
	case r.MaxPathLen != nil:
		r.MaxPathLen = new(*r.MaxPathLen)
	}
	return r, nil
}

// Format prints the request without its Signer.
func (r CARequest) Format(f fmt.State, verb rune) {
	type request CARequest
	r.Signer = nil
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), request(r))
}

func normalSubject(commonName string, organizations []string) (string, []string, error) {
	var err error
	if commonName = hostname.Trim(commonName); commonName != "" {
		if commonName, err = normalName(commonName); err != nil {
			return "", nil, fmt.Errorf("field CommonName: %w", err)
		}
	}
	organizations, err = normalSet("Organizations", organizations, maxOrganizations, normalName)
	return commonName, organizations, err
}

func normalName(name string) (string, error) {
	switch name = hostname.Trim(name); {
	case name == "":
		return "", errors.New("is empty")
	case len(name) > maxNameBytes:
		return "", fmt.Errorf("has %d bytes, over the limit of %d", len(name), maxNameBytes)
	case !text.Printable(name):
		return "", fmt.Errorf("%q holds a line break or a control character, or is not UTF-8", name)
	}
	return name, nil
}

func normalSet(field string, values []string, limit int, normal func(string) (string, error)) ([]string, error) {
	if len(values) == 0 {
		return nil, nil
	}
	if len(values) > limit {
		return nil, fmt.Errorf("field %s: has %d entries, over the limit of %d", field, len(values), limit)
	}
	set := make([]string, len(values))
	for i, value := range values {
		var err error
		if set[i], err = normal(value); err != nil {
			return nil, fmt.Errorf("field %s[%d]: %w", field, i, err)
		}
	}
	slices.Sort(set)
	return slices.Compact(set), nil
}

func normalTerms(validity time.Duration, key KeyAlgorithm) (time.Duration, KeyAlgorithm, error) {
	if validity != 0 && validity < time.Second {
		return 0, "", fmt.Errorf("field Validity: %s is less than a second", validity)
	}
	key, err := ParseKeyAlgorithm(string(key))
	if err != nil {
		return 0, "", fmt.Errorf("field Key: %w", err)
	}
	return validity.Truncate(time.Second), key, nil
}

// consistsOf reports whether s holds only ASCII letters, digits and the given punctuation.
func consistsOf(s, punctuation string) bool {
	for i := range len(s) {
		if c := s[i]; (c|0x20)-'a' >= 26 && c-'0' >= 10 && strings.IndexByte(punctuation, c) < 0 {
			return false
		}
	}
	return true
}

// instant fills in the default time and cuts it to the whole seconds that a certificate can hold.
func instant(now time.Time) time.Time {
	if now.IsZero() {
		now = time.Now()
	}
	return now.UTC().Truncate(time.Second)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
