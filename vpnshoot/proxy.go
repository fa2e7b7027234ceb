package vpnshoot

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/planekeys/planekeys/internal/hostname"
)

const (
	seedServer = "vpn-seed-server"

	classicPort, classicHeaderName = 8132, "Reversed-VPN"
	vpn2Port, vpn2HeaderName       = 8443, "X-Gardener-Destination"

	// OpenVPN refuses a configuration line of 256 bytes, and the image writes these into one.
	maxEndpoint, maxHeaderName, maxHeader = 230, 50, 160
)

var (
	// headerPattern leaves out all that has a meaning in OpenVPN's configuration, and the "$" with
	// which the kubelet expands variables.
	headerPattern = regexp.MustCompile(`^[\w|.:/@=+,\[\]-]+$`)
	finalDot      = regexp.MustCompile(`\.(:[0-9]+)?/*$`)
)

func (c *config) checkProxy(p *problems) {
	root := field.NewPath("proxy")
	c.checkEndpoint(p, root.Child("endpoint"))

	proxy := &c.Proxy
	name := hostname.Trim(proxy.HeaderName)
	classic := c.Contract == Reversed || strings.EqualFold(name, classicHeaderName) || name == "" && proxy.Port == classicPort
	if classic {
		proxy.Port, proxy.HeaderName = cmp.Or(proxy.Port, classicPort), classicHeaderName
	} else {
		proxy.Port, proxy.HeaderName = cmp.Or(proxy.Port, vpn2Port), cmp.Or(name, vpn2HeaderName)
	}
	if validation.IsValidPortNum(proxy.Port) != nil {
		p.add(field.Invalid(root.Child("port"), proxy.Port, "must be from 1 to 65535"))
	}
	switch path := root.Child("headerName"); {
	case classic && name != "" && !strings.EqualFold(name, classicHeaderName):
		p.invalid(path, name, "an image of the reversed contract always sends %s", classicHeaderName)
	case len(name) > maxHeaderName:
		p.add(field.TooLong(path, "", maxHeaderName))
	case validation.IsHTTPHeaderName(proxy.HeaderName) != nil:
		p.invalid(path, name, "must consist of letters, digits and hyphens")
	}

	proxy.Header = hostname.Trim(proxy.Header)
	switch path := root.Child("header"); {
	case proxy.Header == "":
		p.add(field.Required(path, "it tells the proxy which server to connect to; see GardenerHeader"))
	case len(proxy.Header) > maxHeader:
		p.add(field.TooLong(path, "", maxHeader))
	case !headerPattern.MatchString(proxy.Header):
		p.invalid(path, proxy.Header, "goes into OpenVPN's configuration, so it may hold only letters, digits and _|.:/@=+,[]-")
	case c.HighAvailability != nil && !strings.Contains(proxy.Header, seedServer):
		p.invalid(path, proxy.Header, "must contain %q, after which each server's number is put", seedServer)
	}
}

// checkEndpoint leaves the host alone in Endpoint, and moves a port to Port.
func (c *config) checkEndpoint(p *problems, path *field.Path) {
	typed := hostname.Trim(c.Proxy.Endpoint)
	if typed == "" {
		p.add(field.Required(path, "the host of the proxy in front of the control plane"))
		return
	}
	endpoint, err := hostname.ParseEndpoint(typed)
	if err != nil {
		p.reject(path, err)
		return
	}
	ip, isIP := hostname.IP(endpoint.Host)
	switch {
	case endpoint.Path != "":
		p.invalid(path, typed, "must not have a path")
	case len(endpoint.Host) > maxEndpoint:
		p.add(field.TooLong(path, "", maxEndpoint))
	case endpoint.Port != 0 && c.Proxy.Port != 0 && endpoint.Port != c.Proxy.Port:
		p.invalid(path, typed, "names another port than proxy.port, which is %d", c.Proxy.Port)
	case isIP && len(c.IPFamilies) == 1 && c.IPFamilies[0] != familyOf(ip):
		p.invalid(path, typed, "is %s, but the client would connect over %s alone; with vpn2, put both in ipFamilies", familyOf(ip), c.IPFamilies[0])
	}
	c.Proxy.Endpoint, c.Proxy.Port = endpoint.Host, cmp.Or(c.Proxy.Port, endpoint.Port)
	if !isIP && finalDot.MatchString(typed) {
		c.Proxy.Endpoint += "."
	}
}

// headerFor returns the header that leads to one of several servers.
func (p Proxy) headerFor(server int) string {
	return strings.Replace(p.Header, seedServer, seedServer+"-"+strconv.Itoa(server), 1)
}
