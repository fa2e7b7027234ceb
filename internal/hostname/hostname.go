// Package hostname holds the one normal form of hosts that signing, comparing and matching share:
// lower case, no final dot, punycode, and IP addresses parsed and unmapped.
package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxName  = 253
	maxLabel = 63
	// maxInput bounds the text given to IDNA. A name of four-byte characters still fits.
	maxInput = 4 * maxName
)

// Host returns the normal form of an IP address or a DNS name. An IPv6 address may be in brackets.
// A name may end in a number, as "666" and "rack1.07" do, unless it looks like a mistyped address.
func Host(s string) (string, error) { return host(s, rules{numeric: true}) }

// Pattern is Host for certificates: the leftmost label of a name may be "*".
func Pattern(s string) (string, error) { return host(s, rules{numeric: true, wildcard: true}) }

// Node returns the normal form of the name of a Node. It takes what kubeadm and the API server take,
// which is more than [Host] does: a label of over 63 characters, or "1.2.3". An IPv4 address is a
// valid name too.
func Node(s string) (string, error) {
	node, err := name(s, rules{numeric: true, dottedNumbers: true, longLabels: true})
	if err != nil {
		return "", fmt.Errorf("not the name of a Node: %w", err)
	}
	return node, nil
}

// Claimed is [Record] for a name that another program has put into a certificate or a Node's status.
// It also takes whatever [Node] does.
func Claimed(s string) (string, error) {
	return name(s, rules{wildcard: true, underscore: true, numeric: true, dottedNumbers: true, longLabels: true})
}

// Domain returns the normal form of a DNS name, and refuses IP addresses. It does not allocate
// for a lower-case ASCII name.
func Domain(s string) (string, error) { return name(s, rules{}) }

// Record is Domain for the names of DNS records, which may hold underscores and a leftmost "*".
func Record(s string) (string, error) { return name(s, rules{wildcard: true, underscore: true}) }

// IP parses an address, with or without brackets, and unmaps it. It reports false for anything
// else, including an address with a zone.
func IP(s string) (netip.Addr, bool) {
	s = Trim(s)
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		s = s[1 : len(s)-1]
	}
	// A failed parse allocates, so names and host:port are told apart first.
	colons := strings.Count(s, ":")
	if s == "" || colons == 1 || s[0] == '[' || colons == 0 && (s[0] > '9' || s[len(s)-1] > '9') {
		return netip.Addr{}, false
	}
	ip, err := netip.ParseAddr(s)
	return ip.Unmap(), err == nil && ip.Zone() == ""
}

// CIDR parses an address range, and drops its host bits as a route does.
func CIDR(cidr string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(Trim(cidr))
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.100q is not a CIDR such as 10.96.0.0/12 or fd00::/108", cidr)
	}
	if prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("CIDR %q is IPv4 written as IPv6: write it as IPv4", cidr)
	}
	return prefix.Masked(), nil
}

// Trim drops the spaces and byte order marks that come with pasted text.
func Trim(s string) string {
	if s == "" || visibleASCII(s[0]) && visibleASCII(s[len(s)-1]) {
		return s
	}
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

func visibleASCII(c byte) bool { return ' ' < c && c < utf8.RuneSelf }

// rules say what a kind of name may have beyond letters, digits and hyphens in labels of 63 characters.
type rules struct {
	wildcard, underscore bool
	numeric              bool // the last label is a number
	dottedNumbers        bool // all of three or more labels are numbers
	longLabels           bool
}

func host(s string, r rules) (string, error) {
	ip, ok := IP(s)
	if !ok {
		return name(s, r)
	}
	var buf [len("ffff:") * 8]byte
	if text := ip.AppendTo(buf[:0]); string(text) != s {
		return string(text), nil
	}
	return s, nil
}

func name(input string, r rules) (string, error) {
	if len(input) > maxInput {
		return "", fmt.Errorf("host %.40q... is longer than %d characters", input, maxName)
	}
	s := strings.TrimSuffix(input, ".")
	if check(s, r) == nil {
		return s, nil
	}
	s, err := toASCII(Trim(input))
	if err == nil {
		s = strings.TrimSuffix(s, ".")
		err = check(s, r)
	}
	if err != nil {
		return "", fmt.Errorf("host %q: %w", input, err)
	}
	return s, nil
}

func toASCII(s string) (string, error) {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(s), nil
	}
	if !utf8.ValidString(s) {
		return "", errEncoding // IDNA would encode the stray bytes as another name
	}
	// Characters and hyphens are left to check, which knows whether "*" and "_" are allowed.
	return idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(s)
}

var (
	errEmpty     = errors.New("is empty")
	errEncoding  = errors.New("is not UTF-8")
	errLong      = errors.New("is longer than 253 characters")
	errLabel     = errors.New("has a label that is empty or longer than 63 characters")
	errHyphen    = errors.New("has a label that starts or ends with a hyphen")
	errColon     = errors.New("must be a bare name or address, without scheme, port or zone")
	errWildcard  = errors.New(`has a "*" where none is allowed`)
	errCharacter = errors.New("may hold only letters, digits, hyphens and dots")
	errNumeric   = errors.New("ends in a number, so it is neither a DNS name nor, here, a valid IP address")
)

// check accepts only a name that is already in normal form.
func check(s string, r rules) error {
	switch {
	case s == "":
		return errEmpty
	case len(s) > maxName:
		return errLong
	case r.wildcard:
		s = strings.TrimPrefix(s, "*.")
	}
	start := 0
	for i := range len(s) {
		switch c := s[i]; {
		case c-'a' < 26, c-'0' < 10, c == '-':
		case c == '.':
			if err := checkLabel(s[start:i], r); err != nil {
				return err
			}
			start = i + 1
		case c == '_' && r.underscore:
		case c == ':':
			return errColon
		case c == '*':
			return errWildcard
		default:
			return errCharacter
		}
	}
	last := s[start:]
	if err := checkLabel(last, r); err != nil {
		return err
	}
	if endsInNumber := last[0] <= '9' && strings.Trim(last, "0123456789") == ""; !endsInNumber {
		return nil
	}
	likeAnAddress := strings.Count(s, ".") >= 2 && strings.Trim(s, "0123456789.") == ""
	if !r.numeric || likeAnAddress && !r.dottedNumbers {
		return errNumeric
	}
	return nil
}

func checkLabel(label string, r rules) error {
	switch {
	case label == "" || len(label) > maxLabel && !r.longLabels:
		return errLabel
	case label[0] == '-' || label[len(label)-1] == '-':
		return errHyphen
	}
	return nil
}
