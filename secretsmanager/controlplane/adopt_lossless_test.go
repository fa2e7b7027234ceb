package controlplane_test

import (
	"encoding/base64"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const balancedCluster = `controlPlaneEndpoint: api.example.com:8443
clusterName: blue
networking: {serviceSubnet: 10.32.0.0/16, dnsDomain: blue.internal}
apiServer: {certSANs: [lb.example.com, 198.51.100.7]}
etcd: {local: {serverCertSANs: [etcd.example.com]}}`

// joinedKubelet is kubelet.conf as a kubelet leaves it after its TLS bootstrap.
const joinedKubelet = `{"apiVersion": "v1", "kind": "Config", "current-context": "default-context",
"clusters": [{"name": "default-cluster", "cluster": {"server": "https://api.example.com:8443"}}],
"contexts": [{"name": "default-context", "context": {"cluster": "default-cluster", "user": "default-auth"}}],
"users": [{"name": "default-auth", "user": {"client-certificate": "/var/lib/kubelet/pki/kubelet-client-current.pem",
"client-key": "/var/lib/kubelet/pki/kubelet-client-current.pem"}}]}`

func TestAdoptingKubeadmsFilesLosesNothing(t *testing.T) {
	t.Parallel()
	original := runKubeadm(t, nodeOptions{cluster: balancedCluster})

	t.Run("the directory gives its Config", func(t *testing.T) {
		config, err := controlplane.ConfigFromKubeadm(original.fs())
		require.NoError(t, err)
		assert.Equal(t, []string{"api.example.com:8443", "blue", "blue.internal", "node-1"}, []string{config.Endpoint, config.ClusterName, config.ClusterDomain, config.NodeName})
		assert.Equal(t, []string{"10.32.0.0/16"}, config.ServiceCIDRs)
		assert.ElementsMatch(t, []string{"etcd.example.com", "192.0.2.10"}, config.EtcdHosts)
		assert.Equal(t, controlplane.Role{Server: "https://192.0.2.10:6443"}, config.Roles[controlplane.Scheduler])
		assert.False(t, config.ExternalEtcd)
	})

	t.Run("also as Windows saves it", func(t *testing.T) {
		saved := adoptableFiles(t, string(original))
		for _, file := range saved {
			file.Data = []byte("\ufeff" + strings.ReplaceAll(string(file.Data), "\n", "\r\n"))
		}
		want, err := controlplane.ConfigFromKubeadm(original.fs())
		require.NoError(t, err)
		config, err := controlplane.ConfigFromKubeadm(saved)
		require.NoError(t, err)
		assert.Equal(t, want, config)
		_, err = controlplane.FromKubeadm(config, saved, secretsmanager.Unencrypted())
		assert.NoError(t, err)
	})

	t.Run("identities, hosts, addresses and keys stay", func(t *testing.T) {
		n := original.copy(t)
		n.write(t, n.adopt(t).generate(t))
		n.requireFaces(t, original.faces(t))
		assert.NotEqual(t, original.get(t, "pki/apiserver.crt"), n.get(t, "pki/apiserver.crt"))
		for _, base := range []string{"pki/ca", "pki/front-proxy-ca", "pki/etcd/ca", "pki/sa"} {
			assertAdoptedKey(t, original.get(t, base+".key"), n.get(t, base+".key"))
		}
		assert.Equal(t, original.get(t, "pki/sa.pub"), n.get(t, "pki/sa.pub"))
		admin, err := kubeconfig.Inspect(original.get(t, "admin.conf"))
		require.NoError(t, err)
		require.NoError(t, admin.Certificate.Verify(n.get(t, "pki/ca.crt"), time.Time{}))
		server, err := pki.LoadCertificate(n.get(t, "pki/apiserver.crt"), n.get(t, "pki/apiserver.key"))
		require.NoError(t, err)
		require.NoError(t, server.Verify(admin.CA, time.Time{}))
	})

	t.Run("a Config that would lose something is refused", func(t *testing.T) {
		_, err := controlplane.FromKubeadm(controlplane.Config{Endpoint: "api.example.com"}, original.fs(), secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "Config.NodeName", "lb.example.com", "10.32.0.1", "kubernetes.default.svc.blue.internal",
			`pki/etcd/peer.crt is for ["node-1" "192.0.2.10"]`,
			"admin.conf dials https://api.example.com:8443, and its successor would dial https://api.example.com:",
			`set Server in Config.Roles["kube-scheduler"]`)
	})

	t.Run("a kubelet that has joined does not name its node", func(t *testing.T) {
		n := original.copy(t)
		n.put(t, "kubelet.conf", []byte(joinedKubelet))
		assert.Equal(t, "node-1", n.adopt(t).config.NodeName)

		n.remove(t, "pki/etcd/server.crt")
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "kubelet.conf does not name its node", "node-1")
	})

	t.Run("a kubeconfig keeps the name that it expects", func(t *testing.T) {
		n := original.copy(t)
		n.replace(t, "scheduler.conf", "    server:", "    tls-server-name: lb.example.com\n    server:")
		n.write(t, n.adopt(t).generate(t))
		assert.Contains(t, string(n.get(t, "scheduler.conf")), "tls-server-name: lb.example.com")
	})

	t.Run("a kubeconfig that trusts another CA", func(t *testing.T) {
		n, encode := original.copy(t), base64.StdEncoding.EncodeToString
		ca := n.get(t, "pki/ca.crt")
		n.replace(t, "admin.conf", encode(ca), encode(slices.Concat(ca, pkitest.NewCA(t).CertPEM())))
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "admin.conf trusts", "append it to pki/ca.crt")
	})

	t.Run("a certificate from another CA", func(t *testing.T) {
		n := original.copy(t)
		cert, _ := pkitest.NewCA(t).Server("api.example.com").PEM()
		n.put(t, "pki/apiserver.crt", cert)
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "pki/apiserver.crt is issued by")
	})

	t.Run("a front proxy with a name of its own", func(t *testing.T) {
		n := original.copy(t)
		cert, err := n.ca(t, "pki/front-proxy-ca").Issue(pki.Request{CommonName: "aggregator", Usage: pki.ClientAuth})
		require.NoError(t, err)
		n.put(t, "pki/front-proxy-client.crt", cert.CertPEM())
		flags, err := controlplane.Flags(n.adopt(t).config, controlplane.Machine{})
		require.NoError(t, err)
		assert.Contains(t, flags.APIServer, "--requestheader-allowed-names=aggregator")
	})

	t.Run("external CA mode", func(t *testing.T) {
		n := original.copy(t)
		n.remove(t, "pki/ca.key", "pki/front-proxy-ca.key", "pki/etcd/ca.key")
		n.addFlags(t, "kube-controller-manager", "--cluster-signing-cert-file=", "--cluster-signing-key-file=")
		result := n.adopt(t).generate(t)
		assert.NotEmpty(t, result.Step(controlplane.APIServer).Pending, "kubeadm's has no localhost")
		n.write(t, result)
		for path, file := range adoptableFiles(t, string(original)) {
			if strings.HasSuffix(path, ".crt") {
				assert.Equal(t, file.Data, n.get(t, path), path)
			}
		}
		assert.NoFileExists(t, n.path("pki/ca.key"))
	})
}

func TestIdentitiesOfAnOldKubeadmKeepTheirGroups(t *testing.T) {
	t.Parallel()
	n := runKubeadm(t, nodeOptions{old: true})
	before := n.faces(t)
	for _, path := range []string{"admin.conf", "pki/apiserver-kubelet-client.crt"} {
		require.Equal(t, []string{"system:masters"}, before[path].groups)
	}
	byHand := controlplane.Config{Endpoint: "192.0.2.10:6443", NodeName: "node-1", EtcdHosts: []string{"192.0.2.10"}}
	_, err := controlplane.FromKubeadm(byHand, n.fs(), secretsmanager.Unencrypted())
	requireAdoptionRefused(t, err, `admin.conf is the user "kubernetes-admin" in the groups ["system:masters"]`, `Config.Roles["kube-apiserver-kubelet-client"]`)

	n.write(t, n.adopt(t).generate(t))
	n.requireFaces(t, before)
}

func TestAKubeletClientInNoGroupGainsNone(t *testing.T) {
	t.Parallel()
	files, _ := adoptableDir(t, controlplane.Config{Endpoint: "api.example.com", Key: pki.ECDSAP256})
	n := kubeadmNode(t.TempDir())
	require.NoError(t, os.CopyFS(string(n), files))
	n.remove(t, "encryption-config.yaml", ".planekeys-versions.json")
	n.issue(t, "pki/apiserver-kubelet-client", pki.Request{CommonName: "kube-apiserver-kubelet-client", Usage: pki.ClientAuth})
	before := n.faces(t)
	require.Empty(t, before["pki/apiserver-kubelet-client.crt"].groups)
	n.write(t, n.adopt(t).generate(t))
	n.requireFaces(t, before)
}

func TestAdoptSeveralMachines(t *testing.T) {
	t.Parallel()
	nodes := []kubeadmNode{runKubeadm(t, nodeOptions{name: "cp1", address: "192.0.2.11", cluster: balancedCluster})}
	nodes = append(nodes,
		runKubeadm(t, nodeOptions{name: "cp2", address: "192.0.2.12", cluster: balancedCluster, rootsOf: nodes[0]}),
		runKubeadm(t, nodeOptions{name: "cp3.example.com", address: "192.0.2.13", cluster: balancedCluster, rootsOf: nodes[0]}))
	var dirs []fs.FS
	for _, n := range nodes {
		n.issue(t, "pki/apiserver-kubelet-client", pki.Request{CommonName: "kube-apiserver-kubelet-client", Organizations: []string{"system:masters"}, Usage: pki.ClientAuth})
		dirs = append(dirs, n.fs())
	}
	nodes[1].put(t, "kubelet.conf", []byte(joinedKubelet))
	nodes[0].remove(t, "pki/etcd/ca.key") // one machine with the key is enough

	config, err := controlplane.ConfigFromKubeadm(dirs...)
	require.NoError(t, err)
	require.Len(t, config.Machines, 3)
	assert.Equal(t, controlplane.Machine{Name: "cp2", Address: "192.0.2.12", Port: 6443, Etcd: "192.0.2.12:2379", EtcdPeer: "192.0.2.12:2380"}, config.Machines[1])
	assert.Equal(t, []string{"system:masters"}, config.Roles["kube-apiserver-kubelet-client"].Groups, "for a fourth machine too")
	assert.Contains(t, config.Hosts, "lb.example.com")
	assert.NotContains(t, config.Hosts, "192.0.2.11")

	t.Run("refusals", func(t *testing.T) {
		from := func(config controlplane.Config, dirs ...fs.FS) error {
			_, err := controlplane.FromKubeadmMachines(config, dirs, secretsmanager.Unencrypted())
			return err
		}
		requireAdoptionRefused(t, from(config, dirs[0], dirs[1]), `the machine "cp3.example.com" runs on`)
		requireAdoptionRefused(t, from(config, dirs[0], dirs[1], dirs[2], dirs[1]), `directory 4: the machine "cp2" has another directory`)
		requireAdoptionRefused(t, from(controlplane.Config{Endpoint: config.Endpoint}, dirs...), "list them in Config.Machines")
		stranger := runKubeadm(t, nodeOptions{name: "cp2", address: "192.0.2.12", cluster: balancedCluster})
		requireAdoptionRefused(t, from(config, dirs[0], stranger.fs(), dirs[2]), "directory 2: pki/ca.crt with pki/ca.key differs from directory 1", "directory 2: pki/sa.key")

		pinned := config
		pinned.Roles = map[string]controlplane.Role{controlplane.Scheduler: {Server: "192.0.2.11:6443"}}
		assert.ErrorContains(t, from(pinned, dirs...), `every machine would depend on "cp1"`)
	})

	adoptions, err := controlplane.FromKubeadmMachines(config, []fs.FS{dirs[2], dirs[0], dirs[1]}, secretsmanager.Unencrypted())
	require.NoError(t, err)
	result := adoptAll(t, config, adoptions)
	assertAdoptedKey(t, nodes[1].get(t, "pki/etcd/ca.key"), result.Data(controlplane.EtcdCA)["ca.key"])
	for i, n := range nodes {
		before, serving := n.faces(t), n.get(t, "pki/apiserver.crt")
		files, err := controlplane.FilesOf(config, result, config.Machines[i].Name)
		require.NoError(t, err)
		_, err = files.Write(string(n))
		require.NoError(t, err)
		n.requireFaces(t, before)
		assert.NotEqual(t, serving, n.get(t, "pki/apiserver.crt"))
	}
}
