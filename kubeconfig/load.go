package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const maxSize = 1 << 20

func checkSize(size int) error {
	if size > maxSize {
		return errors.New("the kubeconfig is over the limit of 1 MiB")
	}
	return nil
}

// load parses a kubeconfig. It opens no file and runs nothing.
func load(data []byte) (*clientcmdapi.Config, error) {
	if err := checkSize(len(data)); err != nil {
		return nil, err
	}
	if err := checkAliases(data); err != nil {
		return nil, err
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

// checkAliases holds a document to the size limit as it will be once its YAML aliases are expanded.
func checkAliases(data []byte) error {
	if !bytes.Contains(data, []byte("&")) || !bytes.Contains(data, []byte("*")) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return unreadable(err)
	}
	size := 0
	for pending := []*yaml.Node{&document}; len(pending) > 0; {
		node := pending[len(pending)-1]
		pending = append(pending[:len(pending)-1], node.Content...)
		if node.Alias != nil {
			pending = append(pending, node.Alias)
		}
		size += len(node.Value) + len(node.Content)
		if err := checkSize(size); err != nil {
			return fmt.Errorf("with its YAML aliases expanded, %w", err)
		}
	}
	return nil
}

// safeCause matches the parts of the parsers' errors that hold no values from the input.
var safeCause = regexp.MustCompile(`yaml: line \d+: [a-zA-Z ',:<>%\]}-]+$|^yaml: [a-zA-Z0-9 -]+$|illegal base64 data|` +
	`duplicate name "[^"]{0,100}"|cannot unmarshal \w+ into Go struct field [\w.-]+|no kind "[^"]{0,40}" is registered for version "[^"]{0,60}"`)

// unreadable replaces a parser's error, which can quote whole entries with their credentials.
func unreadable(err error) error {
	cause := safeCause.FindString(err.Error())
	if cause == "illegal base64 data" {
		cause += " in certificate-authority-data, client-certificate-data or client-key-data"
	}
	if cause != "" {
		return fmt.Errorf("the kubeconfig cannot be read: %s", cause)
	}
	return errors.New("the kubeconfig cannot be read: it is not a YAML or JSON object of kind Config; if it is base64, decode it first")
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
