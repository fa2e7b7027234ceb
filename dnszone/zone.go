package dnszone

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Zone is a hosted zone at a DNS provider. Only Domain is required.
type Zone struct {
	Domain string
	// ID is the provider's name for the zone. IDs are compared without regard to case or to the
	// "/hostedzone/" that Route 53 sometimes puts in front.
	ID         string
	Provider   string
	Visibility Visibility
	// Priority orders default domains, the highest first. Match ignores it.
	Priority int
	// Secret is the Secret that declares a default domain and holds its credentials.
	Secret types.NamespacedName
}

// Visibility says who can resolve a zone's names.
type Visibility uint8

// A zone is Public unless it says otherwise.
const (
	Public Visibility = iota
	Private
)

const maxIDLength = 1024

func (z Zone) normalize() (Zone, error) {
	var err error
	if z.Domain, err = hostname.Listed(z.Domain); err != nil {
		return Zone{}, fmt.Errorf("domain: %w", err)
	}
	if z.ID, err = normalID(z.ID); err != nil {
		return Zone{}, fmt.Errorf("zone ID: %w", err)
	}
	if z.Visibility > Private {
		return Zone{}, errors.New("visibility: must be Public or Private")
	}
	z.Provider = normalProvider(z.Provider)
	return z, nil
}

// byRank orders zones as default domains are tried: by priority, then by name.
func byRank(a, b Zone) int {
	if a.Priority != b.Priority {
		return cmp.Compare(b.Priority, a.Priority)
	}
	return cmp.Or(
		strings.Compare(a.Secret.Name, b.Secret.Name),
		strings.Compare(a.Secret.Namespace, b.Secret.Namespace),
		strings.Compare(a.Domain, b.Domain),
		strings.Compare(a.Provider, b.Provider),
		strings.Compare(a.ID, b.ID),
		cmp.Compare(a.Visibility, b.Visibility),
	)
}

func normalProvider(s string) string { return strings.ToLower(hostname.Trim(s)) }

// normalID keeps the spelling of an ID, since it goes back to the provider. It refuses characters
// that would let two IDs look alike.
func normalID(s string) (string, error) {
	if len(s) > maxIDLength {
		return "", fmt.Errorf("is longer than %d characters", maxIDLength)
	}
	s = hostname.Trim(s)
	if strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%q may hold only printable ASCII without spaces", s)
	}
	if s != "" && bareID(s) == "" {
		return "", fmt.Errorf("%q names no zone", s)
	}
	return s, nil
}

func bareID(id string) string {
	const route53 = "hostedzone/"
	id = strings.TrimLeft(id, "/")
	if len(id) >= len(route53) && strings.EqualFold(id[:len(route53)], route53) {
		id = id[len(route53):]
	}
	return strings.Trim(id, "/")
}

func sameID(a, b string) bool { return strings.EqualFold(bareID(a), bareID(b)) }

func idKey(id string) string { return strings.ToLower(bareID(id)) }

// parent drops the first label. The parent of a single label is "".
func parent(domain string) string {
	if i := strings.IndexByte(domain, '.'); i >= 0 {
		return domain[i+1:]
	}
	return ""
}
