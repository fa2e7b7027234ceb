package controlplane_test

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

// rolledOut is what the consumers of one state trust and present, by the verifier's name.
type rolledOut struct {
	trusts map[string][]byte
	// presents has the chains of stored leaves, and signed those that the controller manager issues.
	presents, signed map[string]map[string][]byte
}

// rollOutAll writes the first machine's files, and reads them back by its flags.
func rollOutAll(t *testing.T, cp *fixture) rolledOut {
	t.Helper()
	machine := cp.Config.Machines[0]
	rollOut(t, cp, machine.Name, machine.Dir)
	lines := filesOf(t, cp, machine.Name).Flags
	read := func(flags []string, names ...string) []byte {
		values := flagValues(flags)
		data, err := os.ReadFile(cmp.Or(values[names[0]], values[names[len(names)-1]]))
		require.NoError(t, err, names)
		return data
	}
	issued := func(signer string) map[string][]byte {
		ca, err := pki.LoadCA(read(lines.ControllerManager, "cluster-signing-"+signer+"-cert-file", "cluster-signing-cert-file"),
			read(lines.ControllerManager, "cluster-signing-"+signer+"-key-file", "cluster-signing-key-file"))
		require.NoError(t, err)
		cert, err := ca.Issue(pki.Request{CommonName: "system:node:w1", Now: cp.Clock.Now()})
		require.NoError(t, err)
		return map[string][]byte{signer: cert.CertPEM()}
	}
	nodes, err := controlplane.NodesOf(cp.Config)
	require.NoError(t, err)
	clients := map[string][]byte{}
	for _, spec := range cp.Specs {
		if _, ok := spec.(secretsmanager.KubeconfigSpec); ok {
			clients[spec.SecretName()] = cp.Data(spec.SecretName())["tls.crt"]
		}
	}
	return rolledOut{
		trusts: map[string][]byte{
			"clients": read(lines.APIServer, "client-ca-file"), "kubelets": read(lines.APIServer, "kubelet-certificate-authority"),
			"callers": bundleOf(cp, nodes.Callers), "peers": read(lines.Etcd, "peer-trusted-ca-file"),
		},
		presents: map[string]map[string][]byte{
			"clients": clients,
			"callers": {"API server": read(lines.APIServer, "kubelet-client-certificate")},
			"peers":   {"member": read(lines.Etcd, "peer-cert-file")},
		},
		signed: map[string]map[string][]byte{"clients": issued("kubelet-client"), "kubelets": issued("kubelet-serving")},
	}
}

// refused returns those of the chains that the state's verifiers refuse. Cross certificates do not count.
func (r rolledOut) refused(t *testing.T, chains map[string]map[string][]byte) (names []string) {
	for verifier, byName := range chains {
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM(r.trusts[verifier]))
		for name, chain := range byName {
			certs, err := pki.ParseCertificates(chain)
			require.NoError(t, err)
			if _, err := certs[0].Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil {
				names = append(names, name+" among "+verifier)
			}
		}
	}
	return names
}

// checkChange takes a running set from one choice of CAs to another.
func checkChange(t *testing.T, from, to controlplane.Config) {
	base := machinesConfig(1)
	base.Machines[0].Dir, base.VerifyKubelets, base.Key = t.TempDir(), true, pki.ECDSAP256
	base.Identities, base.ExtraCAs = from.Identities, from.ExtraCAs
	cp := controlplanetest.New(t, base)
	require.Empty(t, controlplane.Moving(cp.Result), "a new set has nothing to move")
	first, formerCAs := rollOutAll(t, cp), controlplane.CAs(cp.Specs)
	if from.Identities != to.Identities && !slices.Contains([]controlplane.Identities{from.Identities, to.Identities}, controlplane.Kubeadm) {
		// Gardener and OpenShift sign these with different CAs that both have, so there is no overlap.
		delete(first.signed, "kubelets")
	}

	cp.Config.Identities, cp.Config.ExtraCAs = to.Identities, to.ExtraCAs
	ofPass := controlplane.RolloutOf(cp.Generate())
	assert.Subset(t, ofPass.Restart, write(t, cp, "cp1", base.Machines[0].Dir).Restart)
	last := rollOutAll(t, cp)
	assert.Empty(t, last.refused(t, first.presents), "in trust")
	assert.Empty(t, last.refused(t, first.signed), "in trust")
	for name := range last.presents["clients"] {
		if first.presents["clients"][name] == nil {
			delete(last.presents["clients"], name) // nobody has it yet
		}
	}
	assert.Empty(t, first.refused(t, last.presents), "before trust")
	if len(from.ExtraCAs) == 0 && cmp.Or(from.Identities, controlplane.Kubeadm) == controlplane.Kubeadm {
		assert.Empty(t, first.refused(t, last.signed), "a new CA signs with the old key until the switch")
	}

	for _, next := range []secretsmanager.Phase{"switch", "done"} {
		if names := controlplane.Moving(cp.Result); len(names) > 0 {
			cp.Rotate(phase(next, names...))
		}
		now := rollOutAll(t, cp)
		for _, pair := range [][2]rolledOut{{last, now}, {now, last}, {now, now}} {
			assert.Empty(t, pair[0].refused(t, pair[1].presents), next)
			assert.Empty(t, pair[0].refused(t, pair[1].signed), next)
		}
		if next == "switch" {
			assert.Empty(t, now.refused(t, first.signed), "kubelets have until done")
		}
		last = now
	}

	assert.Empty(t, controlplane.Moving(cp.Result))
	for _, ca := range controlplane.CAs(cp.Specs) {
		assert.Equal(t, cp.Data(ca)["ca.crt"], bundleOf(cp, ca), "%s trusts itself alone", ca)
	}
	gone := slices.DeleteFunc(formerCAs, func(ca string) bool { return slices.Contains(controlplane.CAs(cp.Specs), ca) })
	_, err := cp.Manager.Cleanup(t.Context(), cp.Specs, gone...)
	require.NoError(t, err)
	assert.Empty(t, cp.Generate().Changed())
}

func TestChangingExtraCAsCutsNobodyOff(t *testing.T) {
	t.Parallel()
	all := []string{"client-ca", "control-plane-ca", "admin-ca", "kubelet-ca", "etcd-peer-ca"}
	changes := [][2][]string{{nil, all}, {all, nil}, {{"client-ca"}, {"kubelet-ca"}}, {{"kubelet-ca"}, {"client-ca"}}}
	for _, ca := range all {
		changes = append(changes, [2][]string{nil, {ca}}, [2][]string{{ca}, nil})
	}
	random := rand.New(rand.NewPCG(3, 4))
	some := func() []string {
		return slices.DeleteFunc(slices.Clone(all), func(string) bool { return random.IntN(2) == 0 })
	}
	for range 10 {
		changes = append(changes, [2][]string{some(), some()})
	}
	for _, change := range changes {
		t.Run(fmt.Sprint(change), func(t *testing.T) {
			t.Parallel()
			checkChange(t, controlplane.Config{ExtraCAs: change[0]}, controlplane.Config{ExtraCAs: change[1]})
		})
	}
}

func TestChangingIdentitiesCutsNobodyOff(t *testing.T) {
	t.Parallel()
	all := []controlplane.Identities{controlplane.Kubeadm, controlplane.Gardener, controlplane.OpenShift}
	for _, from := range all {
		for _, to := range all {
			t.Run(fmt.Sprint(from, " to ", to), func(t *testing.T) {
				t.Parallel()
				checkChange(t, controlplane.Config{Identities: from}, controlplane.Config{Identities: to})
			})
		}
	}
}
