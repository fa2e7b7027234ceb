package controlplane_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

// machinesConfig has the machines cp1 at 10.0.0.1, and so on.
func machinesConfig(n int) controlplane.Config {
	config := controlplane.Config{Endpoint: "api.example.com:6443"}
	for i := 1; i <= n; i++ {
		config.Machines = append(config.Machines, controlplane.Machine{Name: fmt.Sprint("cp", i), Address: fmt.Sprint("10.0.0.", i)})
	}
	return config
}

func secretsOfMachine(machine string) (names []string) {
	for role := range strings.FieldsSeq(`kube-apiserver kube-apiserver-kubelet-client kube-apiserver-etcd-client front-proxy-client
		etcd-server etcd-peer etcd-healthcheck-client kube-controller-manager kube-scheduler kubelet`) {
		names = append(names, controlplane.MachineSecret(role, machine))
	}
	return names
}

func TestEachMachineHasCredentialsOfItsOwn(t *testing.T) {
	t.Parallel()
	config := machinesConfig(3)
	config.Hosts, config.Machines[1].Hosts, config.Machines[1].Port = []string{"all.example.com"}, []string{"fd00::2"}, 7443
	cp := controlplanetest.New(t, config)
	checkLeaves(t, cp,
		leafRow{"kube-apiserver.cp2", "kube-apiserver", "", forServer, "ca", "cp2 10.0.0.2 fd00::2 api.example.com all.example.com 10.96.0.1 127.0.0.1"},
		leafRow{"etcd-server.cp2", "cp2", "", forBoth, "etcd-ca", "cp2 10.0.0.2 fd00::2 127.0.0.1"},
		leafRow{"etcd-peer.cp3", "cp3", "", forBoth, "etcd-ca", "cp3 10.0.0.3"},
		leafRow{"kubelet.cp2", "system:node:cp2", "system:nodes", forClient, "ca", "https://api.example.com:6443"},
		leafRow{"kube-scheduler.cp2", "system:kube-scheduler", "", forClient, "ca", "https://10.0.0.2:7443"},
		leafRow{"kube-controller-manager.cp1", "system:kube-controller-manager", "", forClient, "ca", "https://10.0.0.1:6443"},
		leafRow{"admin", "kubernetes-admin", "kubeadm:cluster-admins", forClient, "ca", "https://api.example.com:6443"},
	)
	for _, name := range []string{"kube-apiserver.cp1", "etcd-server.cp1", "etcd-peer.cp1"} {
		for _, foreign := range []string{"cp2", "10.0.0.2", "fd00::2", "control-plane"} {
			assert.NotContains(t, hostsOf(leafOf(t, cp, name).X509()), foreign, name)
		}
	}
	keys := map[string]bool{}
	for _, name := range slices.Concat(secretsOfMachine("cp1"), secretsOfMachine("cp2"), secretsOfMachine("cp3")) {
		keys[string(cp.Data(name)["tls.key"])] = true
	}
	assert.Len(t, keys, 30)
	assert.Equal(t, "admin", controlplane.MachineSecret(controlplane.Admin, "cp1"))
	assert.Empty(t, cp.Generate().Changed())
}

func TestAddingOrRemovingAMachineTouchesNoOther(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, machinesConfig(3))
	before := filesOf(t, cp, "cp2").Checksums

	cp.Config = machinesConfig(4)
	cp.Config.Machines[3].Joins = true
	assert.ElementsMatch(t, secretsOfMachine("cp4"), cp.Generate().Changed())

	cp.Config.Machines = cp.Config.Machines[1:]
	slices.Reverse(cp.Config.Machines)
	assert.Empty(t, cp.Generate().Changed())
	deleted, err := cp.Manager.Cleanup(t.Context(), cp.Specs)
	require.NoError(t, err)
	assert.ElementsMatch(t, secretsOfMachine("cp1"), deletedNames(deleted))
	assert.Equal(t, before, filesOf(t, cp, "cp2").Checksums)
}

func deletedNames(plan *secretsmanager.Plan) (names []string) {
	for _, step := range plan.Steps {
		if step.Action == secretsmanager.ActionDelete {
			names = append(names, step.Name)
		}
	}
	return names
}

func TestMachinesAsTypedGiveTheSameSet(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{Machines: []controlplane.Machine{{Name: "cp1", Address: "10.0.0.1"}, {Name: "ca", Address: "fd00::2"}}})
	typed := []controlplane.Machine{{Name: " CP1. ", Address: " ::ffff:10.0.0.1\r\n"}, {Name: "\ufeffCa", Address: "[FD00:0::2]"}}
	cp.Config.Machines = slices.Clone(typed)
	assert.Empty(t, cp.Generate().Changed())
	assert.Equal(t, typed, cp.Config.Machines, "the caller's slice is left alone")
	assert.NotEmpty(t, filesOf(t, cp, " CP1").Files)

	machines, err := controlplane.MachinesOf(cp.Config)
	require.NoError(t, err)
	assert.Equal(t, controlplane.Machine{
		Name: "ca", Address: "fd00::2", Dir: "/etc/kubernetes", Etcd: "[fd00::2]:2379", EtcdPeer: "[fd00::2]:2380", Port: 6443,
	}, machines[1])
	cp.Config.Machines = machines
	assert.Empty(t, cp.Generate().Changed())

	machines, err = controlplane.MachinesOf(controlplane.Config{Endpoint: "api.example.com"})
	require.NoError(t, err)
	assert.Equal(t, []controlplane.Machine{{Dir: "/etc/kubernetes", Etcd: "127.0.0.1:2379", EtcdPeer: "127.0.0.1:2380", Port: 443}}, machines)
}

func TestBadMachinesAreNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		machine controlplane.Machine
		want    string
	}{
		{controlplane.Machine{Address: "10.0.0.9"}, "Name: is required"},
		{controlplane.Machine{Name: "CP1 ", Address: "10.0.0.9"}, `"cp1" is also the name of Machines[0]`},
		{controlplane.Machine{Name: "../cp9", Address: "10.0.0.9"}, `("../cp9"): field Name: not the name of a Node`},
		{controlplane.Machine{Name: "cp_9", Address: "10.0.0.9"}, `("cp_9"): field Name: not the name of a Node`},
		{controlplane.Machine{Name: "a,b=c", Address: "10.0.0.9"}, `("a,b=c"): field Name: not the name of a Node`},
		{controlplane.Machine{Name: strings.Repeat("a.", 101) + "a", Address: "10.0.0.9"}, "200"},
		{controlplane.Machine{Name: "cp9"}, `("cp9"): field Address: is required`},
		{controlplane.Machine{Name: "cp9", Address: "::ffff:10.0.0.2"}, `10.0.0.2 is also the address of "cp2"`},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.999"}, `"10.0.0.999" is not an IP address`},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.9:6443"}, `"10.0.0.9:6443" is not an IP address`},
		{controlplane.Machine{Name: "cp9", Address: "0.0.0.0"}, "0.0.0.0 is not an address"},
		{controlplane.Machine{Name: "cp9", Address: "224.0.0.1"}, "224.0.0.1 is not an address"},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.9", Hosts: []string{"a b"}}, "field Hosts"},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.9", Etcd: "10.0.0.1"}, `does not cover "10.0.0.1"`},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.9", Hosts: []string{"10.0.0.1"}, EtcdPeer: "10.0.0.1"}, `where the member "cp1" listens`},
		{controlplane.Machine{Name: "cp9", Address: "10.0.0.9", Port: 70000}, "70000 is not a port"},
	} {
		config := machinesConfig(2)
		config.Machines = append(config.Machines, c.machine)
		specs, err := controlplane.Specs(config)
		assert.ErrorContains(t, err, "Machines[2]")
		assert.ErrorContains(t, err, c.want)
		assert.Nil(t, specs)
	}
	_, err := controlplane.Specs(machinesConfig(101))
	assert.ErrorContains(t, err, "limit of 100")
	hosted := machinesConfig(1)
	hosted.Namespace = "tenant"
	_, err = controlplane.Specs(hosted)
	assert.ErrorContains(t, err, "Machines and Namespace")
}

func TestAnyNameOfANodeIsTaken(t *testing.T) {
	t.Parallel()
	for name, isHost := range map[string]bool{"666": true, "rack1.07": true, "1.2.3": false, strings.Repeat("n", 200): false} {
		several := controlplane.Config{Machines: []controlplane.Machine{{Name: name, Address: "10.0.0.1"}}}
		for machine, config := range map[string]controlplane.Config{"": {NodeName: name}, name: several} {
			cp, dir := controlplanetest.New(t, config), t.TempDir()
			assert.Equal(t, "system:node:"+name, leafOf(t, cp, controlplane.MachineSecret("kubelet", machine)).X509().Subject.CommonName)
			hosts := hostsOf(leafOf(t, cp, controlplane.MachineSecret(controlplane.APIServer, machine)).X509())
			assert.Equal(t, isHost, slices.Contains(hosts, name), name)
			rollOut(t, cp, machine, dir)
			assert.Zero(t, write(t, cp, machine, dir))
		}
	}
}

func flagsOf(t *testing.T, config controlplane.Config, machine controlplane.Machine) controlplane.CommandLines {
	t.Helper()
	lines, err := controlplane.Flags(config, machine)
	require.NoError(t, err)
	return lines
}

func TestFlagsOfAnEtcdCluster(t *testing.T) {
	t.Parallel()
	config := machinesConfig(4)
	config.Machines[2].Joins, config.Machines[3].Joins = true, true
	const founders = "--initial-cluster=cp1=https://10.0.0.1:2380,cp2=https://10.0.0.2:2380"

	lines := flagsOf(t, config, controlplane.Machine{Name: "cp2", Dir: "/srv"})
	assert.Subset(t, lines.Etcd, []string{
		"--name=cp2", founders, "--listen-client-urls=https://127.0.0.1:2379,https://10.0.0.2:2379",
		"--advertise-client-urls=https://10.0.0.2:2379", "--listen-peer-urls=https://10.0.0.2:2380", "--cert-file=/srv/pki/etcd/server.crt",
	})
	assert.NotContains(t, flagValues(lines.Etcd), "initial-cluster-state")
	assert.Subset(t, lines.APIServer, []string{"--advertise-address=10.0.0.2", "--etcd-servers=https://127.0.0.1:2379"})
	assert.NotContains(t, flagValues(lines.APIServer), "bind-address")

	const existing, third = "--initial-cluster-state=existing", founders + ",cp3=https://10.0.0.3:2380"
	assert.Subset(t, flagsOf(t, config, config.Machines[2]).Etcd, []string{existing, third})
	assert.Subset(t, flagsOf(t, config, config.Machines[3]).Etcd, []string{existing, third + ",cp4=https://10.0.0.4:2380"})
	assert.Subset(t, flagsOf(t, machinesConfig(3), controlplane.Machine{Name: "cp3", Joins: true}).Etcd, []string{existing, third})

	config.Machines[0].Address = "127.0.0.2"
	lines = flagsOf(t, config, config.Machines[0])
	assert.Contains(t, lines.Etcd, "--listen-client-urls=https://127.0.0.2:2379")
	assert.Subset(t, lines.APIServer, []string{"--bind-address=127.0.0.2", "--etcd-servers=https://127.0.0.2:2379"})

	config.ExternalEtcd, config.Machines[0].Etcd = true, "a.example.com, https://b.example.com:9"
	assert.Contains(t, flagsOf(t, config, config.Machines[0]).APIServer, "--etcd-servers=https://a.example.com:2379,https://b.example.com:9")
}

func TestFlagsRefuseAMachineThatTheSetLacks(t *testing.T) {
	t.Parallel()
	for want, machine := range map[string]controlplane.Machine{
		`which has ["cp1" "cp2"]`: {}, `"cp3" is not among`: {Name: "cp3"},
		"other addresses": {Name: "cp1", Address: "10.0.0.2"}, "set them there": {Name: "cp1", Port: 443},
	} {
		_, err := controlplane.Flags(machinesConfig(2), machine)
		assert.ErrorContains(t, err, want)
	}
	for _, machine := range []controlplane.Machine{{Name: "cp1"}, {Address: "10.0.0.1"}, {Joins: true}} {
		_, err := controlplane.Flags(machinesConfig(0), machine)
		assert.ErrorContains(t, err, "Config.Machines, which is empty")
	}
}

func TestFlagsServeNodes(t *testing.T) {
	t.Parallel()
	for _, config := range []controlplane.Config{machinesConfig(0), machinesConfig(1)} {
		machines, err := controlplane.MachinesOf(config)
		require.NoError(t, err)
		flags := flagsOf(t, config, machines[0]).APIServer
		assert.Subset(t, flags, []string{"--allow-privileged=true", "--enable-bootstrap-token-auth=true"})
		assert.NotContains(t, flagValues(flags), "kubelet-certificate-authority", "kubelets sign their own certificates by default")
		config.VerifyKubelets = true
		assert.Contains(t, flagsOf(t, config, machines[0]).APIServer, "--kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt")
	}
}

// BenchmarkUnchangedPassByMachines reports the time of Specs and Generate for each secret.
func BenchmarkUnchangedPassByMachines(b *testing.B) {
	for _, n := range []int{1, 9} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			cp := controlplanetest.New(b, machinesConfig(n))
			for b.Loop() {
				cp.Generate()
			}
			require.Empty(b, cp.Changed())
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(cp.Steps)), "ns/secret")
		})
	}
}

func TestNodesOf(t *testing.T) {
	t.Parallel()
	for want, config := range map[controlplane.Nodes]controlplane.Config{
		{Server: "https://api.example.com:6443", ClientSigner: "ca", ServingSigner: "ca", Callers: "ca"}:                                 machinesConfig(1),
		{Server: "https://api.demo.internal.example.com", ClientSigner: "ca", ServingSigner: "kubelet-ca", Callers: "kubelet-ca"}:        gardenerConfig(),
		{Server: "https://api.demo.hypershift.local:6443", ClientSigner: "client-ca", ServingSigner: "client-ca", Callers: "kubelet-ca"}: openShiftConfig(),
	} {
		nodes, err := controlplane.NodesOf(config, nil)
		require.NoError(t, err)
		assert.Equal(t, want, nodes)
	}
}
