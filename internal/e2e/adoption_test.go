package e2e_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// readyToRotate is the addition to kubeadm's ClusterConfiguration that docs/adoption.md asks for.
const readyToRotate = `controllerManager:
  extraArgs:
  - {name: cluster-signing-cert-file, value: /etc/kubernetes/pki/ca-signer.crt}
apiServer:
  extraArgs:
  - {name: encryption-provider-config, value: /etc/kubernetes/encryption-config.yaml}
  - {name: encryption-provider-config-automatic-reload, value: "true"}
  - {name: token-auth-file, value: /etc/kubernetes/static-tokens.csv}
  extraVolumes:
  - {name: planekeys, hostPath: /etc/kubernetes, mountPath: /etc/kubernetes, readOnly: true}
`

// clients returns what the directory has for talking to the API server or a kubelet, by file.
func (m *kubeadmMachine) clients(t *testing.T) map[string]*rest.Config {
	const kubeletClient = "pki/apiserver-kubelet-client"
	configs := map[string]*rest.Config{kubeletClient: m.withPair(t, readFile(t, m.file(kubeletClient+".crt")), readFile(t, m.file(kubeletClient+".key")))}
	for file := range kubeadmIdentities {
		configs[file] = restConfig(t, readFile(t, m.file(file)))
	}
	return configs
}

// rights is who a client is, and which of some requests it may make.
type rights struct {
	user            string
	groups, allowed []string
}

func (m *kubeadmMachine) rightsOf(t *testing.T, configs map[string]*rest.Config) map[string]rights {
	all := map[string]rights{}
	for file, config := range configs {
		review, err := m.review(t, config)
		require.NoError(t, err, file)
		r := rights{user: review.Status.UserInfo.Username, groups: review.Status.UserInfo.Groups}
		for _, request := range []authorizationv1.ResourceAttributes{
			{Verb: "delete", Resource: "namespaces"},
			{Verb: "get", Resource: "nodes", Subresource: "proxy"},
			{Verb: "list", Resource: "secrets"},
			{Verb: "create", Resource: "pods", Subresource: "binding"},
			{Verb: "create", Resource: "nodes"},
		} {
			access, err := m.client(t, config).AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(),
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &request}}, metav1.CreateOptions{})
			require.NoError(t, err, file)
			if access.Status.Allowed {
				r.allowed = append(r.allowed, request.Verb+" "+request.Resource)
			}
		}
		require.NotEmpty(t, r.allowed, file)
		all[file] = r
	}
	return all
}

func (m *kubeadmMachine) adopt(t *testing.T, dir string) error {
	adoptions, err := controlplane.FromKubeadm(m.config, os.DirFS(dir), secretsmanager.Unencrypted())
	if err == nil {
		_, err = m.Adopt(t.Context(), adoptions...)
	}
	return err
}

func TestAdoptKubeadmClusterAndRotateEveryRoot(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t) {
		return
	}
	require.Contains(t, string(readFile(t, "../../docs/adoption.md")), readyToRotate)
	m := newKubeadmMachine(t)
	m.restartPods(t)
	oldClients := m.clients(t)
	m.makeAdmins(t, "kubeadm:cluster-admins", oldClients["admin.conf"]) // as "kubeadm init" does
	oldClients["token"], oldClients["CSR"] = m.accountToken(t), m.throughCSR(t, identity{"jo"})
	wanted := m.rightsOf(t, m.clients(t))
	m.createSecret(t, "early", "from before")

	var err error
	m.config, err = controlplane.ConfigFromKubeadm(os.DirFS(m.dir))
	require.NoError(t, err)
	store, original := storetest.Wrap(secretsmanager.NewMemoryStore()), t.TempDir()
	m.set = newSet(t, store, m.config)
	require.NoError(t, os.CopyFS(original, os.DirFS(m.dir)))
	require.NoError(t, m.adopt(t, m.dir))
	adopted := m.generate(t)
	store.Reset()
	require.NoError(t, m.adopt(t, original))
	assert.Equal(t, checksums(adopted), checksums(m.generate(t)))
	assert.Zero(t, store.Calls(storetest.Writes), "adopting twice")

	rollOut := func(result *secretsmanager.Result) {
		m.component.write(t, result)
		m.restartPods(t)
		require.Equal(t, wanted, m.rightsOf(t, m.clients(t)))
		m.sees(t, m.throughCSR(t, identity{"jo"}), identity{"jo"})
		m.sees(t, m.accountToken(t), defaultAccount)
		secret, err := m.admin(t).CoreV1().Secrets("default").Get(t.Context(), "early", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "from before", string(secret.Data["value"]))
	}
	oldClientsWork := func() {
		for name, config := range oldClients {
			_, err := m.review(t, config)
			require.NoError(t, err, name)
		}
	}
	rollOut(adopted)
	oldClientsWork()

	// On kubeadm's own manifests the first phase is held back, until kubeadm has written new ones.
	roots := append([]string{controlplane.SSHKeyPair}, rotating...)
	trust := m.rotate(t, "1", secretsmanager.PhaseTrust, roots...)
	require.ErrorIs(t, controlplane.WriteKubeadm(m.dir, trust), secretsmanager.ErrRefused)
	require.ErrorIs(t, controlplane.CheckManifests(m.dir), secretsmanager.ErrRefused)
	m.runPhase(t, "control-plane all", readyToRotate)
	require.NoError(t, controlplane.CheckManifests(m.dir))
	rollOut(trust)
	oldClientsWork()
	for _, config := range oldClients {
		config.CAData = m.anonymous(t).CAData // clients get the bundle in phase trust
	}

	switched := m.rotate(t, "1", secretsmanager.PhaseSwitch, roots...)
	rollOut(switched)
	oldClientsWork()
	_, err = m.reencrypt(t, switched)
	require.NoError(t, err)

	done := m.rotate(t, "1", secretsmanager.PhaseDone, roots...)
	rollOut(done)
	for name, config := range oldClients {
		m.refuses(t, config, "the old "+name)
	}
	for _, key := range []string{"pki/ca.key", "pki/front-proxy-ca.key", "pki/etcd/ca.key", "pki/sa.key"} {
		assert.False(t, sameKey(t, readFile(t, original+"/"+key), readFile(t, m.file(key))), key)
	}
	m.requireEncrypted(t, done)
	token, err := controlplane.HealthCheckToken(done)
	require.NoError(t, err)
	m.sees(t, m.withToken(t, token), identity{"kube-apiserver-health-check"})
	booted{m.plane, m.apiServer, done}.checkExpiration(t)
}

func sameKey(t *testing.T, one, other []byte) bool {
	a, err := pki.ParsePublicKeys(one)
	require.NoError(t, err)
	b, err := pki.ParsePublicKeys(other)
	require.NoError(t, err)
	return assert.ObjectsAreEqual(a, b)
}
