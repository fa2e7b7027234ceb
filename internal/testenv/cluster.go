package testenv

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/pki"
)

// Options says what [StartCluster] runs.
type Options struct {
	// Version is "1.24" for that release, or empty for a current one.
	Version string
	// ControllerManager adds the controllers that sign approved CSRs with the cluster's CA, make
	// service accounts and their tokens, and collect garbage. Nothing approves CSRs.
	ControllerManager bool
	// APIServerFlags follow the usual flags.
	APIServerFlags []string
}

// Cluster is a kube-apiserver with RBAC, on loopback. Its etcd does not sync to disk.
type Cluster struct {
	// Config is an administrator's, with no rate limit. Client uses it.
	Config *rest.Config
	Client kubernetes.Interface
	// CA signs the serving certificate and is trusted for client certificates.
	CA *pki.CA

	host      string
	apiServer *Process
}

// StartCluster starts a cluster that lives until the test ends, and returns once it is ready.
func StartCluster(t testing.TB, opts Options) *Cluster {
	t.Helper()
	var release, controllerManager string
	if opts.Version != "" {
		release = "@" + opts.Version
	}
	apiServer := Program(t, "kube-apiserver"+release)
	if opts.ControllerManager {
		controllerManager = Program(t, "kube-controller-manager"+release)
	}
	etcdURL := startEtcd(t)

	ca, err := pki.NewCA(pki.CARequest{CommonName: "testenv"})
	require.NoError(t, err)
	port := FreePort(t)
	c := &Cluster{CA: ca, host: "https://" + loopback(port)}
	c.Config = c.ConfigFor(t, "admin", "system:masters")
	c.Client, err = kubernetes.NewForConfig(c.Config)
	require.NoError(t, err)

	dir := c.writeFiles(t)
	c.apiServer = Start(t, apiServer, append([]string{
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(port),
		"--etcd-servers=" + etcdURL,
		"--tls-cert-file=" + filepath.Join(dir, "tls.crt"),
		"--tls-private-key-file=" + filepath.Join(dir, "tls.key"),
		"--client-ca-file=" + filepath.Join(dir, "ca.crt"),
		"--service-account-issuer=" + c.host,
		"--service-account-key-file=" + filepath.Join(dir, "sa.pub"),
		"--service-account-signing-key-file=" + filepath.Join(dir, "sa.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--endpoint-reconciler-type=none",
		"--authorization-mode=RBAC",
		"--allow-privileged",
	}, opts.APIServerFlags...)...)
	c.awaitPath(t, c.apiServer, "/readyz")
	c.awaitPath(t, c.apiServer, "/api/v1/namespaces/kube-system")
	c.awaitPath(t, c.apiServer, "/api/v1/namespaces/default")

	if opts.ControllerManager {
		p := Start(t, controllerManager,
			"--kubeconfig="+filepath.Join(dir, "kubeconfig"),
			"--secure-port=0",
			"--leader-elect=false",
			"--kube-api-qps=1000",
			"--kube-api-burst=1000",
			"--controllers=csrsigning,serviceaccount,serviceaccount-token,garbagecollector",
			"--cluster-signing-cert-file="+filepath.Join(dir, "ca.crt"),
			"--cluster-signing-key-file="+filepath.Join(dir, "ca.key"),
			"--root-ca-file="+filepath.Join(dir, "ca.crt"),
			"--service-account-private-key-file="+filepath.Join(dir, "sa.key"),
		)
		c.awaitPath(t, p, "/api/v1/namespaces/default/serviceaccounts/default")
	}
	return c
}

// startEtcd returns the client URL. It does not wait, because kube-apiserver does.
func startEtcd(t testing.TB) string {
	t.Helper()
	path := Program(t, "etcd")
	client, peer := "http://"+loopback(FreePort(t)), "http://"+loopback(FreePort(t))
	Start(t, path,
		"--data-dir="+filepath.Join(t.TempDir(), "etcd"),
		"--listen-client-urls="+client,
		"--advertise-client-urls="+client,
		"--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer,
		"--initial-cluster=default="+peer,
		"--unsafe-no-fsync",
	)
	return client
}

// writeFiles returns a directory with the keys, certificates and kubeconfig of the servers.
func (c *Cluster) writeFiles(t testing.TB) string {
	t.Helper()
	must := func(data []byte, err error) []byte {
		require.NoError(t, err)
		return data
	}
	serving, err := c.CA.Issue(pki.Request{CommonName: "kube-apiserver", Hosts: []string{"127.0.0.1", "localhost"}})
	require.NoError(t, err)
	signingKey, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	admin := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"admin": {ClientCertificateData: c.Config.CertData, ClientKeyData: c.Config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "admin"}},
		CurrentContext: "test",
	}
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"ca.crt":     c.CA.CertPEM(),
		"ca.key":     must(c.CA.KeyPEM()),
		"tls.crt":    serving.CertPEM(),
		"tls.key":    must(serving.KeyPEM()),
		"sa.key":     must(pki.EncodePrivateKey(signingKey)),
		"sa.pub":     must(pki.EncodePublicKey(signingKey.Public())),
		"kubeconfig": must(clientcmd.Write(admin)),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func (c *Cluster) awaitPath(t testing.TB, p *Process, path string) {
	t.Helper()
	Await(t, p, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		return c.Client.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
	})
}
