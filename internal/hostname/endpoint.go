package hostname

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const maxEndpoint = 2048

// Endpoint is where an API server answers.
type Endpoint struct {
	Host string // in normal form
	Port int    // 0 if none was given
	Path string // escaped, with no final slash; only a URL has one
}

// ParseEndpoint reads a host, host:port, an IPv6 address with or without brackets, or an https URL.
func ParseEndpoint(s string) (Endpoint, error) {
	// These errors do not quote the input, which may hold a password or a token.
	switch {
	case len(s) > maxEndpoint:
		return Endpoint{}, fmt.Errorf("endpoint has %d bytes, over the limit of %d", len(s), maxEndpoint)
	case strings.Contains(s, "@"):
		return Endpoint{}, errors.New(`endpoint must not hold a user name or password ("@")`)
	case strings.ContainsAny(s, "?#"):
		return Endpoint{}, errors.New(`endpoint must not have a query or fragment ("?" or "#")`)
	}
	e, err := parseEndpoint(Trim(s))
	if err != nil {
		return Endpoint{}, fmt.Errorf("endpoint %.300q: %w", s, err)
	}
	return e, nil
}

func parseEndpoint(s string) (Endpoint, error) {
	if ip, ok := IP(s); ok {
		return Endpoint{Host: ip.String()}, nil
	}
	_, rest, isURL := strings.Cut(s, "://")
	if !isURL {
		rest, s = s, "https://"+s
	}
	authority, path, _ := strings.Cut(rest, "/")
	switch {
	case path != "" && !isURL:
		return Endpoint{}, errors.New("has a path, so it must start with https://")
	case strings.Count(authority, ":") > 1 && authority[0] != '[':
		return Endpoint{}, errors.New("has several colons; an IPv6 address needs brackets here")
	}
	u, err := url.Parse(s)
	switch {
	case err != nil:
		return Endpoint{}, errors.Unwrap(err)
	case u.Scheme != "https":
		return Endpoint{}, errors.New("the scheme must be https")
	case strings.TrimPrefix(u.EscapedPath(), "/") != path:
		return Endpoint{}, errors.New("the path holds a character that must be percent-encoded")
	}
	e := Endpoint{Path: strings.TrimRight(u.EscapedPath(), "/")}
	if e.Host, err = Host(u.Hostname()); err != nil {
		return Endpoint{}, err
	}
	if u.Port() != "" || strings.HasSuffix(u.Host, ":") {
		if e.Port, err = strconv.Atoi(u.Port()); err != nil || e.Port < 1 || e.Port > 65535 {
			return Endpoint{}, errors.New("the port must be from 1 to 65535")
		}
	}
	return e, nil
}

// URL returns the endpoint as an https URL.
func (e Endpoint) URL() string {
	host := e.Host
	if e.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(e.Port))
	} else if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return "https://" + host + e.Path
}
