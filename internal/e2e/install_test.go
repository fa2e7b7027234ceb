package e2e_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

func TestInstallWholeCluster(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	// With five minutes of backdating, a kubelet renews such a certificate within a minute.
	c, result := startCluster(t, clusterOptions{controllerFlags: []string{"--cluster-signing-duration=90s"}})
	worker := c.addWorker(t, result, "w1", 21)
	firstClient, firstServed, firstProcess := worker.client(t), worker.served(t), worker.process

	members := func(t *testing.T) []string {
		ids, _ := c.etcdMembers(t)
		return slices.Sorted(maps.Keys(ids))
	}
	// shareData has each API server write a Secret that the next one reads, through its own etcd member.
	shareData := func(t *testing.T, name string) {
		servers := c.servers()
		for i, server := range servers {
			name := name + "-" + strings.ReplaceAll(server.address, ":", "-")
			server.createSecret(t, name, name)
			secret, err := servers[(i+1)%len(servers)].admin(t).CoreV1().Secrets("default").Get(t.Context(), name, metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, name, string(secret.Data["value"]))
		}
	}

	t.Run("three members and two API servers start from one store", func(t *testing.T) {
		assert.Equal(t, []string{"cp1", "cp2", "cp3"}, members(t))
		require.Len(t, c.servers(), 2)
		shareData(t, "first")
	})

	t.Run("a bad machine is named and nothing is written", func(t *testing.T) {
		before := c.storedVersions(t)
		for named, bad := range map[string]controlplane.Machine{
			"cp1":          {Name: "cp1", Address: "10.250.0.19"},
			"10.250.0.12":  {Name: "cp9", Address: "10.250.0.12"},
			"cp_9":         {Name: "cp_9", Address: "10.250.0.19"},
			"10.250.0.300": {Name: "cp9", Address: "10.250.0.300"},
		} {
			config := c.config
			config.Machines = append(slices.Clone(config.Machines), bad)
			_, err := generateSecrets(t.Context(), c.manager, config)
			assert.ErrorContains(t, err, named)
		}
		assert.Equal(t, before, c.storedVersions(t))
	})

	t.Run("a machine is added and one removed", func(t *testing.T) {
		before, first := checksums(result), c.machines[0].components
		c.addMachine(t, "cp4", 14)
		assert.Equal(t, []string{"cp1", "cp2", "cp3", "cp4"}, members(t))
		shareData(t, "grown")

		result = c.removeMachine(t, c.machines[1])
		assert.Equal(t, []string{"cp1", "cp3", "cp4"}, members(t))
		shareData(t, "shrunk")
		stored := c.storedVersions(t)
		for name, checksum := range before {
			if strings.HasSuffix(name, ".cp2") {
				assert.NotContains(t, stored, name)
			} else {
				assert.Equal(t, checksum, result.Checksum(name), name)
			}
		}
		for program, part := range first {
			assert.Equal(t, 1, part.starts, program)
		}
	})

	t.Run("kubeadm join passes discovery", func(t *testing.T) {
		token, err := join.NewToken(time.Hour)
		require.NoError(t, err)
		cluster, host := c.joinCluster(t, result), testenv.NewHost(t, 22)
		require.NoError(t, join.Apply(t.Context(), c.admin(), cluster, token))
		// kubeadm's next step shows that the token has logged in. The ConfigMap is an installer's to make.
		awaitOutput(t, kubeadmJoin(t, host, cluster, token), `(?s)validates against pinned roots.*Reading configuration from the "kubeadm-config"`)

		cluster.CAs = join.Certificates{pkitest.NewCA(t).X509()}
		awaitOutput(t, kubeadmJoin(t, host, cluster, token), "none of the public keys .* are pinned")
	})

	t.Run("API servers verify kubelets", func(t *testing.T) {
		c.awaitNode(t, worker)
		selfSigned := &clusterNode{host: testenv.NewHost(t, 23), owner: t}
		selfSigned.Kubelet = testenv.Kubelet{Name: "self-signed", Dir: c.newDir(), Flags: []string{"--rotate-server-certificates=false"}}
		var err error
		selfSigned.token, err = join.NewToken(time.Hour)
		require.NoError(t, err)
		require.NoError(t, deployNodes(t.Context(), c.admin(), c.config, result, selfSigned.files()))
		testenv.Await(t, selfSigned.process, func() error {
			err := c.admin().CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes/self-signed/proxy/healthz").Do(t.Context()).Error()
			require.Error(t, err)
			if strings.Contains(err.Error(), "failed to verify certificate") {
				return nil
			}
			return err
		})
	})

	t.Run("the kubelet renews both certificates through csrapprove", func(t *testing.T) {
		testenv.Await(t, worker.process, func() error {
			if worker.client(t).Equal(firstClient) || worker.served(t).Equal(firstServed) {
				return errors.New("the kubelet still has one of its first certificates")
			}
			return nil
		})
		c.awaitNode(t, worker)
		c.watchLeases(t).requireUnbroken(t)
		requests, err := c.admin().CertificatesV1().CertificateSigningRequests().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(requests.Items), 4)
		for _, request := range requests.Items {
			for _, condition := range request.Status.Conditions {
				assert.Regexp(t, "approved by the rule kubelet-(client|serving)", condition.Message, "another approver")
			}
		}
		assert.Same(t, firstProcess, worker.process, "the kubelet did not renew by itself")
	})
}

// kubeadmJoin runs the library's line, with an empty directory for the machine's files.
func kubeadmJoin(t *testing.T, host *testenv.Host, cluster join.Cluster, token join.Token) *testenv.Process {
	line, err := cluster.KubeadmJoin(token)
	require.NoError(t, err)
	root, words := t.TempDir(), strings.Fields(line)
	require.NoError(t, os.Mkdir(filepath.Join(root, "etc"), 0o700))
	return host.Start(t, testenv.Program(t, words[0]), append(words[1:],
		"--rootfs="+root, "--node-name=by-kubeadm", "--cri-socket=unix:///nonexistent", "--skip-phases=preflight", "--v=1")...)
}

// storedVersions returns the version of each Secret in the store.
func (c *wholeCluster) storedVersions(t testing.TB) map[string]string {
	secrets, err := c.store.List(t.Context(), secretsmanager.DefaultIdentity)
	require.NoError(t, err)
	require.NotEmpty(t, secrets)
	versions := map[string]string{}
	for _, secret := range secrets {
		versions[secret.Name] = secret.ResourceVersion
	}
	return versions
}
