package probe

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

const (
	httpsPort   = 443
	kubeletPort = 10250

	defaultTimeout     = 10 * time.Second
	defaultConcurrency = 64
)

// Cluster says where the parts of a cluster run. An address is host:port or an https URL, and a bare
// host gets the part's usual port. Give each server's own address, never a load balancer's.
type Cluster struct {
	// APIServers are all the API servers. The usual port is 6443.
	APIServers []string
	// Login names the secret of the set with which to log in at the API servers: a kubeconfig, a
	// client certificate or a token. It is required with APIServers.
	Login string
	// Etcd and EtcdPeers are where the members serve their clients (2379) and each other (2380).
	Etcd, EtcdPeers []string
	// Kubelets (10250) are dialled whether or not they have a Node.
	Kubelets []string
	// NodeRanges are the CIDRs in which the probe may dial the address that a Node reports. A Node
	// that is neither in them nor among Kubelets is listed as unseen.
	NodeRanges []string
	// Servers are any other TLS servers.
	Servers []Server
	// ForeignCAs are CAs that parts may accept besides their bundle. Any other
	// CA is taken for one that a rotation has dropped.
	ForeignCAs []*x509.Certificate

	// Vouch gives your word that what an Unseen finding describes runs on the present result. It is
	// called on the goroutine that runs the probe. If it is nil, nothing is vouched for.
	Vouch func(present *secretsmanager.Result, unseen Finding) bool `json:"-"`

	// Timeout limits each handshake and each request, and defaults to ten seconds.
	Timeout time.Duration
	// Concurrency is the number of servers that are asked at a time, and defaults to 64.
	Concurrency int
	// Dial replaces the TCP dialer, as for a tunnel to the nodes. It is called concurrently.
	Dial func(ctx context.Context, network, address string) (net.Conn, error) `json:"-"`
}

// Server is a TLS server that runs on secrets of the set, such as a webhook.
type Server struct {
	// Address has the usual port 443.
	Address string
	// Certificate names the secret that it presents.
	Certificate string
	// ClientCA optionally names the CA whose bundle it trusts for clients.
	ClientCA string
}

// Gate runs the probe, and returns nil if all that depends on the named secrets runs on the present
// result. If something does not, the error is a [*NotCurrentError]. Pass the method value, cluster.Gate,
// wherever a gate is wanted.
func (c Cluster) Gate(ctx context.Context, present *secretsmanager.Result, names []string) error {
	report, err := Run(ctx, present, c)
	if err != nil {
		return err
	}
	return report.Err(names...)
}

// Rewrite has package reencrypt rewrite the cluster's data under the named encryption key, through
// the API servers and the login of the cluster. The login needs the rights that reencrypt lists.
// Pass the method value, cluster.Rewrite, to package driver.
func (c Cluster) Rewrite(ctx context.Context, present *secretsmanager.Result, key string) error {
	p, err := newProber(present, c)
	if err != nil {
		return err
	}
	var servers []*rest.Config
	for _, address := range p.APIServers {
		config, closeConnections := p.restConfig(address)
		defer closeConnections()
		config.Timeout = 0 // reencrypt has its own, which suits writes
		servers = append(servers, config)
	}
	// The probe lists a server that cannot be asked as unseen, so the same word counts here.
	restarted := true
	for _, server := range servers {
		f := p.encryption(ctx, server)
		restarted = restarted && (f.State == Current || p.vouched(f))
	}
	_, err = reencrypt.Run(ctx, present.Secret(key), servers, reencrypt.Options{OldServersRestarted: restarted})
	return err
}

// normalize returns a copy with defaults filled in and each address as host:port, and the node ranges.
func (c Cluster) normalize() (Cluster, []netip.Prefix, error) {
	if c.Timeout < 0 || c.Concurrency < 0 {
		return c, nil, errors.New("fields Timeout and Concurrency: must not be negative")
	}
	if slices.Contains(c.ForeignCAs, nil) {
		return c, nil, errors.New("field ForeignCAs: has a nil entry")
	}
	c.Timeout, c.Concurrency = cmp.Or(c.Timeout, defaultTimeout), cmp.Or(c.Concurrency, defaultConcurrency)
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	c.Login = hostname.Trim(c.Login)
	err := errors.Join(
		readAddresses("APIServers", &c.APIServers, 6443),
		readAddresses("Etcd", &c.Etcd, 2379),
		readAddresses("EtcdPeers", &c.EtcdPeers, 2380),
		readAddresses("Kubelets", &c.Kubelets, kubeletPort),
	)
	if err != nil {
		return c, nil, err
	}
	c.Servers = slices.Clone(c.Servers)
	for i := range c.Servers {
		server := &c.Servers[i]
		server.Certificate, server.ClientCA = hostname.Trim(server.Certificate), hostname.Trim(server.ClientCA)
		if server.Address, err = readAddress(server.Address, httpsPort); err != nil {
			return c, nil, fmt.Errorf("field Servers[%d]: %w", i, err)
		}
	}
	ranges := make([]netip.Prefix, len(c.NodeRanges))
	for i, cidr := range c.NodeRanges {
		if ranges[i], err = hostname.CIDR(cidr); err != nil {
			return c, nil, fmt.Errorf("field NodeRanges[%d]: %w", i, err)
		}
	}
	if len(ranges) > 0 && len(c.APIServers) == 0 {
		return c, nil, errors.New("field NodeRanges: the Nodes can only be listed with APIServers")
	}
	return c, ranges, nil
}

func readAddresses(field string, addresses *[]string, usualPort int) error {
	read := make([]string, len(*addresses))
	for i, text := range *addresses {
		var err error
		if read[i], err = readAddress(text, usualPort); err != nil {
			return fmt.Errorf("field %s[%d]: %w", field, i, err)
		}
	}
	slices.Sort(read)
	*addresses = slices.Compact(read)
	return nil
}

func readAddress(text string, usualPort int) (string, error) {
	endpoint, err := hostname.ParseEndpoint(text)
	if err != nil {
		return "", err
	}
	if endpoint.Path != "" {
		return "", fmt.Errorf("%q has a path, which a server's own address has not", endpoint.URL())
	}
	if strings.Contains(text, "://") {
		usualPort = httpsPort
	}
	return net.JoinHostPort(endpoint.Host, strconv.Itoa(cmp.Or(endpoint.Port, usualPort))), nil
}
