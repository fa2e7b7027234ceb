package kubeconfig

import (
	"errors"
	"fmt"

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

// current follows the current context. A context that names no user gets an empty one.
func current(config *clientcmdapi.Config) (*clientcmdapi.Context, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	name := config.CurrentContext
	context := config.Contexts[name]
	switch {
	case name == "":
		return nil, nil, nil, errors.New("the kubeconfig has no current-context")
	case context == nil:
		return nil, nil, nil, fmt.Errorf("kubeconfig: current-context %.100q does not exist", name)
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	switch {
	case cluster == nil || cluster.Server == "":
		return nil, nil, nil, fmt.Errorf("kubeconfig: cluster %.100q of context %.100q does not exist or has no server", context.Cluster, name)
	case user == nil && context.AuthInfo != "":
		return nil, nil, nil, fmt.Errorf("kubeconfig: user %.100q of context %.100q does not exist", context.AuthInfo, name)
	case user == nil:
		user = &clientcmdapi.AuthInfo{}
	}
	return context, cluster, user, nil
}
