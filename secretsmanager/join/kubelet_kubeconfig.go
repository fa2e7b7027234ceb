package join

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/kubeconfig"
)

// kubeconfigFile is one of a kubelet's two kubeconfigs. Changes to cluster and user change config.
type kubeconfigFile struct {
	path    string
	config  *clientcmdapi.Config
	cluster *clientcmdapi.Cluster
	user    *clientcmdapi.AuthInfo
}

// readKubeconfig returns nil for a file that does not exist.
func readKubeconfig(path string) (*kubeconfigFile, error) {
	data, err := readIfPresent(path)
	if data == nil {
		return nil, err
	}
	// Plugins are allowed, because they are only written back and never run.
	config, err := kubeconfig.Vet(data, kubeconfig.AllowFiles, kubeconfig.AllowProxy, kubeconfig.AllowExec, kubeconfig.AllowAuthProvider)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	f := &kubeconfigFile{path: path, config: config}
	if context := config.Contexts[config.CurrentContext]; context != nil {
		f.cluster, f.user = config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	}
	if f.cluster == nil || f.user == nil {
		return nil, fmt.Errorf("read %s: its current context has no cluster or no user", path)
	}
	return f, nil
}

// hasOtherCredential reports whether the user logs in by something else than a certificate.
func (f *kubeconfigFile) hasOtherCredential() bool {
	return f.user.Exec != nil || f.user.AuthProvider != nil || f.user.Token != "" || f.user.TokenFile != ""
}

// resolve returns the absolute path of a file that the kubeconfig refers to.
func (f *kubeconfigFile) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(f.path), path)
}

// content returns what a kubeconfig embeds, or else what is in the file that it names.
func (f *kubeconfigFile) content(embedded []byte, path string) ([]byte, error) {
	if len(embedded) > 0 || path == "" {
		return embedded, nil
	}
	return readIfPresent(f.resolve(path))
}

func (u *update) save(f *kubeconfigFile) error {
	data, err := clientcmd.Write(*f.config)
	if err != nil {
		return fmt.Errorf("encode %s: %w", f.path, err)
	}
	return u.writeIfChanged(f.path, data, 0o600)
}

// connect calls use with a client for the kubelet's own way to the API server, which may be a local
// proxy. The client trusts the cluster's present CAs, and has the credential of config.
func (u *update) connect(server *clientcmdapi.Cluster, config rest.Config, use func(kubernetes.Interface) error) error {
	config.Host, config.ServerName, config.CAData = server.Server, server.TLSServerName, u.cluster.CAs.pem()
	// With a Proxy of its own, the transport stays out of client-go's global cache.
	config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	if server.ProxyURL != "" {
		proxy, err := url.Parse(server.ProxyURL)
		if err != nil {
			return fmt.Errorf("the proxy-url for %s is not a URL", server.Server) // it may hold a password
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	httpClient, err := rest.HTTPClientFor(&config)
	if err != nil {
		return err
	}
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	client, err := kubernetes.NewForConfigAndClient(&config, httpClient)
	if err != nil {
		return err
	}
	return use(client)
}
