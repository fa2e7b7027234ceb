package controlplane_test

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const aDay = 24 * time.Hour

func (n kubeadmNode) kubeconfig(t *testing.T, path string) *kubeconfig.Info {
	t.Helper()
	info, err := kubeconfig.Inspect(n.get(t, path))
	require.NoError(t, err)
	return info
}

// requireWorking requires that each certificate is valid under the bundle of its verifiers.
func (n kubeadmNode) requireWorking(t *testing.T, now time.Time) {
	t.Helper()
	for base, ca := range map[string]string{
		"pki/apiserver": "pki/ca", "pki/apiserver-kubelet-client": "pki/ca", "pki/front-proxy-client": "pki/front-proxy-ca",
		"pki/apiserver-etcd-client": "pki/etcd/ca", "pki/etcd/server": "pki/etcd/ca", "pki/etcd/peer": "pki/etcd/ca",
	} {
		cert, err := pki.LoadCertificate(n.get(t, base+".crt"), n.get(t, base+".key"))
		require.NoError(t, err, base)
		require.NoError(t, cert.Verify(n.get(t, ca+".crt"), now), "%s at %s", base, now)
		n.ca(t, ca)
	}
	server, err := pki.LoadCertificate(n.get(t, "pki/apiserver.crt"), n.get(t, "pki/apiserver.key"))
	require.NoError(t, err)
	for _, path := range []string{"admin.conf", "scheduler.conf", "controller-manager.conf"} {
		info := n.kubeconfig(t, path)
		require.NoError(t, info.Certificate.Verify(n.get(t, "pki/ca.crt"), now), "%s at %s", path, now)
		require.NoError(t, server.Verify(info.CA, now), "%s at %s", path, now)
	}
}

func TestRenewalsGoOnWhileTheStaticPodsHoldACABack(t *testing.T) {
	t.Parallel()
	original := runKubeadm(t, nodeOptions{})

	t.Run("through the clock's whole rotation", func(t *testing.T) {
		n := original.copy(t)
		s := n.adopt(t)
		s.clock.Step(2900 * aDay)
		n.write(t, s.generate(t))
		phases := map[secretsmanager.Phase]bool{}
		for range 7 {
			s.clock.Step(100 * aDay)
			result := s.generate(t)
			phases[result.Step(controlplane.CA).Phase] = true
			n.holdsBack(t, result, "pki/ca.crt pki/ca.key", signerFlag)
			n.requireWorking(t, s.clock.Now())
			require.Equal(t, result.Data(controlplane.EtcdCA)["bundle.crt"], n.get(t, "pki/etcd/ca.crt"), "the other CAs go on")
		}
		assert.ElementsMatch(t, allPhases[:2], slices.Collect(maps.Keys(phases)))
		n.addFlags(t, "kube-controller-manager", signerFlag)
		n.write(t, s.generate(t))
		n.requireWorking(t, s.clock.Now())
	})

	t.Run("but no leaf goes ahead of its CA", func(t *testing.T) {
		n := original.copy(t)
		n.put(t, "pki/kubelets.crt", n.get(t, "pki/ca.crt"))
		n.addFlags(t, "kube-apiserver", "--kubelet-certificate-authority=/etc/kubernetes/pki/kubelets.crt")
		s := n.adopt(t)
		n.write(t, s.generate(t))
		result, err := s.manager.Rotate(t.Context(), secretsmanager.Rotation{ID: "leak", Names: []string{controlplane.CA}, Immediate: true}, s.specs...)
		require.NoError(t, err)
		n.holdsBack(t, result, "pki/ca.crt pki/apiserver.crt admin.conf scheduler.conf")
		n.requireWorking(t, s.clock.Now())
	})
}

func TestAConfigByHandKeepsTheComponentsOnTheirOwnAPIServer(t *testing.T) {
	t.Parallel()
	n := runKubeadm(t, nodeOptions{cluster: "controlPlaneEndpoint: api.example.com:6443"})
	before := n.faces(t)
	require.Equal(t, "https://192.0.2.10:6443", before["scheduler.conf"].server)
	n.put(t, "kubelet.conf", []byte(strings.ReplaceAll(joinedKubelet, "api.example.com:8443", "192.0.2.10:6443")))
	config := controlplane.Config{Endpoint: "api.example.com:6443", NodeName: "node-1", Hosts: []string{"192.0.2.10"}, EtcdHosts: []string{"192.0.2.10"}}
	adoptions, err := controlplane.FromKubeadm(config, n.fs(), secretsmanager.Unencrypted())
	require.NoError(t, err)
	adoptAll(t, config, adoptions)

	s := newAdoptedSet(t, config, adoptions)
	for range 3 {
		n.write(t, s.generate(t))
		n.requireFaces(t, before)
		n.requireWorking(t, s.clock.Now())
		s.clock.Step(300 * aDay)
	}
	s.generate(t)
	var rotated *secretsmanager.Result
	for _, to := range allPhases {
		rotated = s.rotate(t, to, controlplane.CA)
	}
	assert.Contains(t, string(rotated.Data(controlplane.Scheduler)["kubeconfig"]), "https://192.0.2.10:6443")

	config.Endpoint = "new.example.com:6443"
	s.specs, err = controlplane.Specs(config)
	require.NoError(t, err)
	assert.Contains(t, string(s.generate(t).Data(controlplane.Scheduler)["kubeconfig"]), "https://new.example.com:6443")
}

func TestAdoptingWhatKubeadmWritesForOtherClusters(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]nodeOptions{
		"IPv6":             {address: "2001:db8::10", cluster: "controlPlaneEndpoint: '[2001:db8::1]:443'\nnetworking: {serviceSubnet: 'fd00:10:96::/112'}"},
		"dual stack":       {cluster: "networking: {serviceSubnet: 'fd00:10:96::/112,10.96.0.0/16'}"},
		"RSA and odd SANs": {name: "666", rsa: true, cluster: "apiServer: {certSANs: ['*.apps.example.com', '10', 0.0.0.0]}\netcd: {local: {peerCertSANs: [rack1.07]}}"},
		"1.24":             {old: true, rsa: true, cluster: strings.ReplaceAll(balancedCluster, "10.32.0.0/16", "10.32.0.0/20")},
		"further flags": {cluster: `apiServer: {extraArgs: [{name: audit-log-path, value: /var/log/audit.log}, {name: service-account-issuer, value: "https://id.example.com"},
  {name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}, {name: oidc-ca-file, value: /etc/ssl/certs/id.pem}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := runKubeadm(t, o)
			before, s := n.faces(t), n.adopt(t)
			n.write(t, s.generate(t))
			n.requireFaces(t, before)
			n.requireWorking(t, s.clock.Now())
			out, err := exec.CommandContext(t.Context(), testenv.Program(t, "openssl"), "verify", "-CAfile", n.path("pki/ca.crt"), n.path("pki/apiserver.crt")).CombinedOutput()
			require.NoError(t, err, "%s", out)

			again := n.adopt(t)
			n.write(t, again.generate(t))
			n.requireFaces(t, before)
		})
	}
}

func TestAdoptingMachinesWithExternalEtcd(t *testing.T) {
	t.Parallel()
	const cluster = `controlPlaneEndpoint: api.example.com
apiServer: {certSANs: [lb.example.com]}
etcd: {external: {endpoints: ["https://192.0.2.21:2379", "https://etcd-2.example.com:2379"], caFile: /etc/kubernetes/pki/etcd/ca.crt,
  certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt, keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key}}`
	etcd := runKubeadm(t, nodeOptions{name: "etcd-1", address: "192.0.2.21"})
	etcd.remove(t, "pki/etcd/ca.key")
	var nodes []kubeadmNode
	var dirs []fs.FS
	for _, o := range []nodeOptions{{name: "cp1", address: "192.0.2.11"}, {name: "cp2", address: "192.0.2.12"}} {
		o.cluster, o.rootsOf = cluster, etcd
		n := runKubeadm(t, o)
		for _, path := range []string{"pki/apiserver-etcd-client.crt", "pki/apiserver-etcd-client.key"} {
			n.put(t, path, etcd.get(t, path))
		}
		nodes, dirs = append(nodes, n), append(dirs, n.fs())
	}
	nodes[1].put(t, "kubelet.conf", []byte(joinedKubelet))

	config, err := controlplane.ConfigFromKubeadm(dirs...)
	require.NoError(t, err)
	adoptions, err := controlplane.FromKubeadmMachines(config, dirs, secretsmanager.Unencrypted())
	require.NoError(t, err)
	result := adoptAll(t, config, adoptions)
	for i, n := range nodes {
		before := n.faces(t)
		files, err := controlplane.FilesOf(config, result, config.Machines[i].Name)
		require.NoError(t, err)
		_, err = files.Write(string(n))
		require.NoError(t, err)
		n.requireFaces(t, before)
		assert.Contains(t, files.Flags.APIServer, "--etcd-servers=https://192.0.2.21:2379,https://etcd-2.example.com:2379")
		assert.Equal(t, etcd.get(t, "pki/apiserver-etcd-client.crt"), n.get(t, "pki/apiserver-etcd-client.crt"))
	}
	assert.Equal(t, "cp2", config.Machines[1].Name)

	nameless := nodes[1].copy(t)
	nameless.put(t, "kubelet.conf", []byte(joinedKubelet))
	nameless.issue(t, "pki/apiserver", pki.Request{CommonName: "kube-apiserver", Hosts: []string{"cp2", "spare"}})
	_, err = controlplane.ConfigFromKubeadm(dirs[0], nameless.fs())
	require.ErrorContains(t, err, "directory 2: no file names its node")
	nameless.put(t, "kubelet.conf", []byte(strings.ReplaceAll(joinedKubelet, "default-auth", "system:node:cp2")))
	config, err = controlplane.ConfigFromKubeadm(dirs[0], nameless.fs())
	require.NoError(t, err)
	assert.Equal(t, "cp2", config.Machines[1].Name)
}

func TestAdoptingFilesThatPointElsewhere(t *testing.T) {
	t.Parallel()
	original := runKubeadm(t, nodeOptions{cluster: balancedCluster})

	t.Run("with an external CA, what nothing can issue stays out of the set", func(t *testing.T) {
		n := original.copy(t)
		n.remove(t, "pki/ca.key", "super-admin.conf")
		n.put(t, "kubelet.conf", []byte(joinedKubelet))
		n.addFlags(t, "kube-controller-manager", "--cluster-signing-cert-file=", "--cluster-signing-key-file=")
		before := n.faces(t)
		n.write(t, n.adopt(t).generate(t))
		n.requireFaces(t, before)
		assert.Equal(t, joinedKubelet, string(n.get(t, "kubelet.conf")))
	})

	t.Run("a broken link makes no CA keyless", func(t *testing.T) {
		n := original.copy(t)
		n.remove(t, "pki/ca.key")
		require.NoError(t, os.Symlink("../vault/ca.key", n.path("pki/ca.key")))
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "pki/ca.key is a symbolic link to ../vault/ca.key")
	})

	t.Run("a damaged leaf drops no name unseen", func(t *testing.T) {
		n := original.copy(t)
		n.put(t, "pki/apiserver.crt", n.get(t, "pki/apiserver.crt")[:200])
		n.replace(t, "scheduler.conf", "kind: Config", "kind: CONFIG")
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "pki/apiserver.crt is unreadable", "scheduler.conf is unreadable")
	})

	t.Run("a kubeconfig whose user is out of sight", func(t *testing.T) {
		n := original.copy(t)
		n.put(t, "admin.conf", []byte(joinedKubelet))
		config, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "admin.conf embeds no certificate")
		config.Roles[controlplane.Admin] = controlplane.Role{User: "jo", Groups: []string{"admins"}}
		_, err = controlplane.FromKubeadm(config, n.fs(), secretsmanager.Unencrypted())
		assert.NoError(t, err)
	})
}

func TestAdoptedMachinesKeepTheirFilesCurrent(t *testing.T) {
	t.Parallel()
	nodes := []kubeadmNode{runKubeadm(t, nodeOptions{name: "cp1", address: "2001:db8::11", cluster: "controlPlaneEndpoint: api.example.com\nnetworking: {serviceSubnet: 'fd00::/112'}"})}
	nodes = append(nodes, runKubeadm(t, nodeOptions{name: "cp2", address: "2001:db8::12", cluster: "controlPlaneEndpoint: api.example.com\nnetworking: {serviceSubnet: 'fd00::/112'}", rootsOf: nodes[0]}))
	nodes[1].remove(t, "super-admin.conf") // as on a machine that has joined
	dirs := []fs.FS{nodes[0].fs(), nodes[1].fs()}
	config, err := controlplane.ConfigFromKubeadm(dirs...)
	require.NoError(t, err)
	adoptions, err := controlplane.FromKubeadmMachines(config, dirs, secretsmanager.Unencrypted())
	require.NoError(t, err)

	other := nodes[1].copy(t)
	other.replace(t, "admin.conf", "api.example.com", "[2001:db8::12]")
	_, err = controlplane.FromKubeadmMachines(config, []fs.FS{dirs[0], other.fs()}, secretsmanager.Unencrypted())
	requireAdoptionRefused(t, err, "directory 2: admin.conf has another user, group or address")

	s := newAdoptedSet(t, config, adoptions)
	s.clock.Step(400 * aDay)
	result := s.generate(t)
	for _, to := range allPhases {
		result = s.rotate(t, to, controlplane.EtcdCA)
	}
	for i, n := range nodes {
		before := n.faces(t)
		files, err := controlplane.FilesOf(config, result, config.Machines[i].Name)
		require.NoError(t, err)
		_, err = files.Write(string(n))
		require.NoError(t, err)
		n.requireFaces(t, before)
		n.requireWorking(t, s.clock.Now())
	}
	assert.NoFileExists(t, nodes[1].path("super-admin.conf"))
}

func TestCAValidityLeavesShortLivedSignersShort(t *testing.T) {
	t.Parallel()
	h := newHyperShift(t)
	config, adoptions := h.read(t)
	config.CAValidity = 5 * 365 * aDay
	s := newAdoptedSet(t, config, adoptions)
	s.generate(t)
	s.clock.Step(8 * aDay)
	ca := certificatesOf(t, s.generate(t).Data(breakGlassSigners[0])["ca.crt"])[0]
	assert.NotEqual(t, h.cas[breakGlassSigners[0]].X509().PublicKey, ca.PublicKey)
	assert.WithinDuration(t, ca.NotBefore.Add(breakGlassLife), ca.NotAfter, time.Hour)

	delete(config.Roles, breakGlassSigners[0])
	_, err := controlplane.FromHyperShift(config, h.list(), h.configMaps(), nil)
	requireAdoptionRefused(t, err, `set Validity in Config.Roles["customer-system-admin-signer"]`)
}
