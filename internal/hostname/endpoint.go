package hostname

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// Endpoint is where an API server answers.
type Endpoint struct {
	Host string // in normal form
	Port int    // 0 if none was given
	Path string // escaped, with no final slash; only a URL has one
}

// ParseEndpoint reads a host, host:port, an IPv6 address with or without brackets, or an https URL.
func ParseEndpoint(s string) (Endpoint, error) {
	if strings.Contains(s, "@") {
		// The input is not quoted: what stands before the "@" may be a password.
		return Endpoint{}, errors.New(`endpoint must not hold a user name or password ("@")`)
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
	if !strings.Contains(s, "://") {
		s = "https://" + s
	}
	u, err := url.Parse(s)
	if err != nil {
		return Endpoint{}, errors.Unwrap(err)
	}
	switch {
	case u.Scheme != "https":
		return Endpoint{}, errors.New("the scheme must be https")
	case u.RawQuery != "" || u.Fragment != "":
		return Endpoint{}, errors.New("must not have a query or fragment")
	case strings.Count(u.Host, ":") > 1 && u.Host[0] != '[':
		return Endpoint{}, errors.New("an IPv6 address needs brackets here")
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
