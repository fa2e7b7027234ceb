package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/internal/yamlfile"
)

func checkSize(size int) error {
	if size > yamlfile.MaxSize {
		return errors.New("the kubeconfig is over the limit of 1 MiB")
	}
	return nil
}

// load parses a kubeconfig. It opens no file and runs nothing.
func load(data []byte) (*clientcmdapi.Config, error) {
	if err := yamlfile.CheckSize(data); err != nil {
		return nil, fmt.Errorf("the kubeconfig %w", err)
	}
	config, err := clientcmd.Load(data)
	if err != nil {
		return nil, unreadable(err)
	}
	if len(config.Clusters) == 0 {
		return nil, errors.New("the kubeconfig is empty or has no clusters")
	}
	return config, nil
}

// unreadable replaces a parser's error, which can quote whole entries with their credentials.
func unreadable(err error) error {
	cause := yamlfile.Cause(err)
	if cause == "illegal base64 data" {
		cause += " in certificate-authority-data, client-certificate-data or client-key-data"
	}
	return fmt.Errorf("the kubeconfig cannot be read: %s", cause)
}

// current follows the current context as client-go does: the empty name is a name like any other,
// and a context or user that is not there is an empty one.
func current(config *clientcmdapi.Config) (*clientcmdapi.Context, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	name := config.CurrentContext
	if name != "" && config.Contexts[name] == nil {
		return nil, nil, nil, fmt.Errorf("kubeconfig: current-context %.100q does not exist", name)
	}
	context := cmp.Or(config.Contexts[name], &clientcmdapi.Context{})
	cluster := config.Clusters[context.Cluster]
	switch {
	case cluster == nil && config.Contexts[name] == nil:
		return nil, nil, nil, errors.New("the kubeconfig has no current-context")
	case cluster == nil || cluster.Server == "":
		return nil, nil, nil, fmt.Errorf("kubeconfig: cluster %.100q of context %.100q does not exist or has no server", context.Cluster, name)
	}
	return context, cluster, cmp.Or(config.AuthInfos[context.AuthInfo], &clientcmdapi.AuthInfo{}), nil
}

// checkUsable returns why client-go would make no client of a cluster and a user, whatever the files
// hold that they name.
func checkUsable(context *clientcmdapi.Context, cluster clientcmdapi.Cluster, user clientcmdapi.AuthInfo) error {
	// client-go would open the files, so it is shown their names as their content.
	embed := func(field string, file *string, data *[]byte) error {
		if *file != "" && len(*data) > 0 {
			return fmt.Errorf("%s and %[1]s-data are both set", field)
		}
		*file, *data = "", slices.Concat([]byte(*file), *data)
		return nil
	}
	err := errors.Join(
		embed("certificate-authority", &cluster.CertificateAuthority, &cluster.CertificateAuthorityData),
		embed("client-certificate", &user.ClientCertificate, &user.ClientCertificateData))
	if len(user.ClientCertificateData) > 0 {
		err = errors.Join(err, embed("client-key", &user.ClientKey, &user.ClientKeyData))
	}
	if err != nil {
		return err
	}
	server, _, err := rest.DefaultServerURL(cluster.Server, "", schema.GroupVersion{}, false)
	switch {
	case err != nil:
		return errors.New("the server is neither a URL nor host:port")
	case server.Scheme == "https" && cluster.InsecureSkipTLSVerify && len(cluster.CertificateAuthorityData) > 0:
		return errors.New("insecure-skip-tls-verify is set together with a certificate authority")
	}
	alone := clientcmdapi.Config{
		Contexts:  map[string]*clientcmdapi.Context{"": context},
		Clusters:  map[string]*clientcmdapi.Cluster{context.Cluster: &cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{context.AuthInfo: &user},
	}
	// Namespace validates the entries, and unlike ClientConfig reads no token file.
	_, _, err = clientcmd.NewDefaultClientConfig(alone, &clientcmd.ConfigOverrides{}).Namespace()
	if err != nil && strings.Contains(err.Error(), "proxy-url") {
		// The message would quote the URL with its password.
		return errors.New("proxy-url is not an http, https or socks5 URL")
	}
	return err
}
