package join

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
)

// Info returns the ConfigMap kube-public/cluster-info, signed with each token. Anyone may read it,
// and a node with a token learns the server and the CAs from it. [Apply] stores it.
func (c Cluster) Info(tokens ...Token) (*corev1.ConfigMap, error) {
	c, err := c.normalize()
	if err != nil {
		return nil, err
	}
	// kubeadm expects one cluster with no name, and no user.
	config, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"": {Server: c.Server, CertificateAuthorityData: c.CAs.pem()}},
	})
	if err != nil {
		return nil, fmt.Errorf("encode cluster-info: %w", err)
	}
	data := map[string]string{bootstrapapi.KubeConfigKey: string(config)}
	for _, token := range tokens {
		if token.isZero() {
			return nil, errZeroToken
		}
		signature, err := jws.ComputeDetachedSignature(string(config), token.id, token.secret())
		if err != nil {
			return nil, fmt.Errorf("sign cluster-info with token %s: %w", token.id, err)
		}
		data[bootstrapapi.JWSSignatureKeyPrefix+token.id] = signature
	}
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: ownMeta(metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo),
		Data:       data,
	}, nil
}

// BootstrapKubeconfig returns the file for a kubelet's --bootstrap-kubeconfig. It holds the token.
func (c Cluster) BootstrapKubeconfig(token Token) ([]byte, error) {
	c, err := c.normalize()
	if err := cmp.Or(err, token.usable()); err != nil {
		return nil, err
	}
	return kubeconfig.Build(kubeconfig.Config{
		Servers: []kubeconfig.Server{{Address: c.Server}},
		CA:      c.CAs.pem(),
		User:    kubeconfig.User{Name: "kubelet-bootstrap", Token: token.Reveal()},
	})
}

// KubeadmJoin returns the shell command with which a worker joins. It holds the token.
func (c Cluster) KubeadmJoin(token Token) (string, error) {
	c, err := c.normalize()
	if err := cmp.Or(err, token.usable()); err != nil {
		return "", err
	}
	server, err := hostname.ParseEndpoint(c.Server)
	if err != nil {
		return "", err
	}
	if server.Path != "" {
		return "", fmt.Errorf("kubeadm cannot join %s, since that has a path: use the bootstrap kubeconfig", c.Server)
	}
	address := net.JoinHostPort(server.Host, strconv.Itoa(cmp.Or(server.Port, 443)))
	if strings.HasPrefix(address, "[") {
		address = "'" + address + "'" // a shell takes brackets for a pattern
	}
	words := []string{"kubeadm", "join", address, "--token", token.Reveal()}
	for _, pin := range c.Pins() {
		words = append(words, "--discovery-token-ca-cert-hash", pin)
	}
	return strings.Join(words, " "), nil
}
