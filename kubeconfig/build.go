package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

// Config describes a kubeconfig for one user of one cluster.
type Config struct {
	// Name is the cluster's name, and defaults to "kubernetes".
	Name string
	// Servers are the cluster's addresses. Each gets a context, and the first is the current one.
	Servers []Server
	// CA is the PEM bundle that verifies the servers. It is required. Its file may also hold a key, so
	// it is left out when a Config is printed or encoded as JSON.
	CA   []byte `json:"-"`
	User User
	// ContextName names the first server's context. Contexts default to <user name>@<server name>.
	ContextName string
	// Namespace is the default namespace of every context.
	Namespace string
}

// Format prints the Config without its credentials, and without CA, whose file may also hold a key.
func (c Config) Format(f fmt.State, verb rune) {
	type config Config
	c.CA = nil
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), config(c))
}

// Server is one address of a cluster.
type Server struct {
	// Name names the cluster entry. It defaults to the Config's Name for the first server, and to
	// that name with "-2", "-3" and so on for the others.
	Name string
	// Address is anything that [ServerURL] takes.
	Address string
	// TLSServerName is the name to expect in the server's certificate, if not that of Address.
	TLSServerName string
}

// ServerURL returns the https URL, in normal form, of an address that is given as a host,
// host:port, an IPv6 address with or without brackets, or a URL. It adds no port.
func ServerURL(address string) (string, error) {
	endpoint, err := hostname.ParseEndpoint(address)
	if err != nil {
		return "", err
	}
	return endpoint.URL(), nil
}

// Build validates c and writes it as a kubeconfig with everything embedded. The same Config always
// gives the same bytes. PEM is written anew, so a key that shared a file with the CA is left out.
func Build(c Config) ([]byte, error) {
	config, err := c.assemble()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	data, err := clientcmd.Write(*config)
	if err != nil {
		return nil, fmt.Errorf("encode kubeconfig: %w", err)
	}
	if err := checkSize(len(data)); err != nil {
		return nil, err
	}
	return data, nil
}

// Normalize validates the names and servers of c, and returns a copy with them in normal form and
// the servers' names filled in. It does not look at CA or User, so it can run before they exist.
func (c Config) Normalize() (Config, error) {
	if len(c.Servers) == 0 {
		return Config{}, errors.New("field Servers: needs at least one server")
	}
	if err := errors.Join(cleanText("Name", &c.Name), cleanText("ContextName", &c.ContextName)); err != nil {
		return Config{}, err
	}
	namespace := strings.ToLower(hostname.Trim(c.Namespace))
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return Config{}, fmt.Errorf("field Namespace: %.100q is not a DNS label of up to 63 letters, digits and hyphens", c.Namespace)
	}
	c.Name, c.Namespace, c.Servers = cmp.Or(c.Name, "kubernetes"), namespace, slices.Clone(c.Servers)
	taken := map[string]bool{}
	for i := range c.Servers {
		server := &c.Servers[i]
		if err := server.normalize(c.Name, i); err != nil {
			return Config{}, err
		}
		if taken[server.Name] {
			return Config{}, fmt.Errorf("field Servers[%d].Name: an earlier server has the name %q", i, server.Name)
		}
		taken[server.Name] = true
	}
	return c, nil
}

func (s *Server) normalize(cluster string, index int) error {
	field := "Servers[" + strconv.Itoa(index) + "]"
	err := cleanText(field+".Name", &s.Name)
	if err != nil {
		return err
	}
	if s.Address, err = ServerURL(s.Address); err != nil {
		return fmt.Errorf("field %s.Address: %w", field, err)
	}
	if s.TLSServerName = hostname.Trim(s.TLSServerName); s.TLSServerName != "" {
		if s.TLSServerName, err = hostname.Host(s.TLSServerName); err != nil {
			return fmt.Errorf("field %s.TLSServerName: %w", field, err)
		}
	}
	if index > 0 {
		cluster += "-" + strconv.Itoa(index+1)
	}
	s.Name = cmp.Or(s.Name, cluster)
	return nil
}

func (c Config) assemble() (*clientcmdapi.Config, error) {
	// Each server repeats the bundle.
	if err := checkSize(len(c.Servers)*len(c.CA) + len(c.User.Token) + len(c.User.Password)); err != nil {
		return nil, err
	}
	c, err := c.Normalize()
	if err != nil {
		return nil, err
	}
	roots, err := pki.ParseCertificates(c.CA)
	if err != nil {
		return nil, fmt.Errorf("field CA: %w", err)
	}
	ca := pki.EncodeCertificates(roots...)
	user, entries, err := c.User.entries()
	if err != nil {
		return nil, err
	}

	config := clientcmdapi.NewConfig()
	for _, e := range entries {
		config.AuthInfos[e.name] = e.auth
	}
	for i, server := range c.Servers {
		context := user + "@" + server.Name
		if i == 0 {
			context = cmp.Or(c.ContextName, context)
			config.CurrentContext = context
		}
		if config.Contexts[context] != nil {
			return nil, fmt.Errorf("field Servers[%d].Name: an earlier server has the context %q", i, context)
		}
		config.Clusters[server.Name] = &clientcmdapi.Cluster{Server: server.Address, TLSServerName: server.TLSServerName, CertificateAuthorityData: ca}
		config.Contexts[context] = &clientcmdapi.Context{Cluster: server.Name, AuthInfo: entries[0].name, Namespace: c.Namespace}
	}
	return config, nil
}
