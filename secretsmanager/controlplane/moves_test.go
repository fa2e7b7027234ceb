package controlplane_test

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
	"github.com/planekeys/planekeys/secretsmanager/driver"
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
	nodes, err := controlplane.NodesOf(cp.Config, cp.Result)
	require.NoError(t, err)
	lines := filesOf(t, cp, machine.Name).Flags
	read := func(flags []string, names ...string) []byte {
		values := flagValues(flags)
		data, err := os.ReadFile(cmp.Or(values[names[0]], values[names[len(names)-1]]))
		require.NoError(t, err, names)
		return data
	}
	issued := func(signer, name string) map[string][]byte {
		ca, err := pki.LoadCA(read(lines.ControllerManager, "cluster-signing-"+signer+"-cert-file", "cluster-signing-cert-file"),
			read(lines.ControllerManager, "cluster-signing-"+signer+"-key-file", "cluster-signing-key-file"))
		require.NoError(t, err)
		assert.Equal(t, cp.Data(name)["ca.crt"], ca.CertPEM(), "nodes know who signs")
		cert, err := ca.Issue(pki.Request{CommonName: "system:node:w1", Now: cp.Clock.Now()})
		require.NoError(t, err)
		return map[string][]byte{signer: cert.CertPEM()}
	}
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
		signed: map[string]map[string][]byte{
			"clients": issued("kubelet-client", nodes.ClientSigner), "kubelets": issued("kubelet-serving", nodes.ServingSigner),
		},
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

// runningOn returns a set of one machine with a choice of CAs.
func runningOn(t *testing.T, choice controlplane.Config) *fixture {
	config := machinesConfig(1)
	config.Machines[0].Dir, config.VerifyKubelets = t.TempDir(), true
	config.Identities, config.ExtraCAs = choice.Identities, choice.ExtraCAs
	cp := controlplanetest.New(t, config)
	require.Empty(t, controlplane.Moving(cp.Result), "a new set has nothing to move")
	return cp
}

// checkChange takes a running set to another choice of CAs.
func checkChange(t *testing.T, cp *fixture, to controlplane.Config) {
	dir := cp.Config.Machines[0].Dir
	first, formerCAs := rollOutAll(t, cp), controlplane.CAs(cp.Specs)

	cp.Config.Identities, cp.Config.ExtraCAs = to.Identities, to.ExtraCAs
	ofPass := controlplane.RolloutOf(cp.Generate())
	ofFiles := write(t, cp, "cp1", dir).Restart
	if cp.Secret("kubelet.cp1") == nil {
		ofFiles = slices.DeleteFunc(ofFiles, func(component string) bool { return component == "kubelet" }) // its kubeconfig has only left the set
	}
	assert.Subset(t, ofPass.Restart, ofFiles)
	last := rollOutAll(t, cp)
	assert.Empty(t, last.refused(t, first.presents), "in trust")
	assert.Empty(t, last.refused(t, first.signed), "in trust")
	for name := range last.presents["clients"] {
		if first.presents["clients"][name] == nil {
			delete(last.presents["clients"], name) // nobody has it yet
		}
	}
	assert.Empty(t, first.refused(t, last.presents), "before trust")
	assert.Empty(t, first.refused(t, last.signed), "before trust")

	id := "to-" + strings.ToLower(string(to.Identities))
	for _, next := range []secretsmanager.Phase{"switch", "done"} {
		if names := controlplane.Moving(cp.Result); len(names) > 0 {
			ofPass = controlplane.RolloutOf(cp.Rotate(secretsmanager.Rotation{ID: id, To: next, Names: names}))
			if slices.Contains(write(t, cp, "cp1", dir).Restart, controlplane.ControllerManager) {
				assert.Contains(t, ofPass.Restart, controlplane.ControllerManager, next)
			}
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
	for _, ca := range gone {
		for _, suffix := range []string{".crt", ".key", "-signer.crt"} {
			require.NoError(t, os.RemoveAll(filepath.Join(dir, "pki", ca+suffix)))
		}
	}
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
			checkChange(t, runningOn(t, controlplane.Config{ExtraCAs: change[0]}), controlplane.Config{ExtraCAs: change[1]})
		})
	}
}

func TestChangingIdentitiesCutsNobodyOff(t *testing.T) {
	t.Parallel()
	all := []controlplane.Config{
		{Identities: controlplane.Kubeadm},
		{Identities: controlplane.Kubeadm, ExtraCAs: []string{"client-ca"}},
		{Identities: controlplane.Kubeadm, ExtraCAs: []string{"kubelet-ca"}},
		{Identities: controlplane.Gardener},
		{Identities: controlplane.OpenShift},
	}
	hasKubeletCA := func(c controlplane.Config) bool {
		return c.Identities != controlplane.Kubeadm || slices.Contains(c.ExtraCAs, "kubelet-ca")
	}
	for _, from := range all {
		for _, to := range all {
			if from.Identities == to.Identities {
				continue
			}
			t.Run(fmt.Sprint(from.Identities, from.ExtraCAs, " to ", to.Identities, to.ExtraCAs), func(t *testing.T) {
				t.Parallel()
				cp := runningOn(t, from)
				withOpenShift := from.Identities == controlplane.OpenShift || to.Identities == controlplane.OpenShift
				if withOpenShift && hasKubeletCA(from) && hasKubeletCA(to) {
					checkRefused(t, cp, to, `change to Kubeadm without "kubelet-ca"`)
					checkChange(t, cp, all[0])
				}
				checkChange(t, cp, to)
			})
		}
	}
}

// checkRefused tries a change that must be refused, and takes it back.
func checkRefused(t *testing.T, cp *fixture, to controlplane.Config, advice string) {
	from, before := cp.Config, rollOutAll(t, cp)
	cp.Config.Identities, cp.Config.ExtraCAs = to.Identities, to.ExtraCAs
	_, filesErr := controlplane.FilesOf(cp.Config, cp.Generate(), "cp1")
	_, nodesErr := controlplane.NodesOf(cp.Config, cp.Result)
	for _, err := range []error{filesErr, nodesErr} {
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
		assert.ErrorContains(t, err, advice)
	}

	cp.Config = from
	require.Empty(t, controlplane.Moving(cp.Generate()))
	after := rollOutAll(t, cp)
	for _, pair := range [][2]rolledOut{{before, after}, {after, before}} {
		assert.Empty(t, pair[0].refused(t, pair[1].presents), "taken back")
		assert.Empty(t, pair[0].refused(t, pair[1].signed), "taken back")
	}
}

func TestWriteKubeadmRefusesTheKubeletCAOfOtherIdentities(t *testing.T) {
	t.Parallel()
	for from, to := range map[controlplane.Identities]controlplane.Identities{
		controlplane.Gardener: controlplane.OpenShift, controlplane.OpenShift: controlplane.Gardener,
	} {
		cp := controlplanetest.New(t, controlplane.Config{Identities: from})
		cp.Config.Identities = to
		assert.ErrorContains(t, controlplane.WriteKubeadm(t.TempDir(), cp.Generate()), "was made for other Identities")
	}
}

func TestAKubeletCAOfYourOwnSuitsAnyIdentities(t *testing.T) {
	t.Parallel()
	own, err := pki.NewCA(pki.CARequest{CommonName: "example-nodes"})
	require.NoError(t, err)
	key, err := own.KeyPEM()
	require.NoError(t, err)
	for _, config := range []controlplane.Config{openShiftConfig(), gardenerConfig()} {
		result := adoptAll(t, config, []secretsmanager.Adoption{{
			Spec: secretsmanager.CASpec{Name: "kubelet-ca"}, Data: secretsmanager.Material{"ca.crt": own.CertPEM(), "ca.key": key},
		}})
		_, err := controlplane.NodesOf(config, result)
		assert.NoError(t, err, config.Identities)
	}
}

func TestAnExtraCAComesBackOnlyAfterCleanup(t *testing.T) {
	t.Parallel()
	for _, ca := range []string{"client-ca", "kubelet-ca", "etcd-peer-ca"} {
		with := controlplane.Config{ExtraCAs: []string{ca}}
		cp := runningOn(t, with)
		cp.Config.ExtraCAs = nil
		names := controlplane.Moving(cp.Generate())
		cp.Rotate(phase("switch", names...))
		cp.Rotate(phase("done", names...))

		checkRefused(t, cp, with, "name it to Cleanup")
		_, err := cp.Manager.Cleanup(t.Context(), cp.Specs, ca)
		require.NoError(t, err)
		checkChange(t, cp, with)
	}
}

func TestTheDriverFinishesWhatIsMoving(t *testing.T) {
	t.Parallel()
	for _, asked := range []bool{false, true} {
		cp := runningOn(t, controlplane.Config{ExtraCAs: []string{"client-ca"}})
		last := rollOutAll(t, cp)
		cp.Config.ExtraCAs = []string{"kubelet-ca", "etcd-peer-ca"}
		moving := controlplane.Moving(cp.Generate())
		require.Subset(t, moving, []string{"kubelet.cp1", "kubelet-ca", "etcd-peer-ca"})
		var request driver.Request
		if asked {
			request = driver.Request{ID: "move", Names: moving}
		}
		objection := errors.New("the machine is behind")
		gate := func(context.Context, *secretsmanager.Result, []string) error { return objection }
		d, err := driver.New(cp.Store, driver.Options{Gate: gate, Clock: cp.Clock})
		require.NoError(t, err)

		for _, want := range []secretsmanager.Phase{"trust", "switch", ""} {
			outcome, err := d.Step(t.Context(), request, cp.Specs...)
			require.NoError(t, err)
			cp.Result, objection = outcome.Result, nil
			for _, name := range moving {
				assert.Equal(t, want, cp.Step(name).Phase, "%s, asked: %v", name, asked)
			}
			now := rollOutAll(t, cp)
			for _, pair := range [][2]rolledOut{{last, now}, {now, last}} {
				assert.Empty(t, pair[0].refused(t, pair[1].presents), want)
				assert.Empty(t, pair[0].refused(t, pair[1].signed), want)
			}
			last = now
		}
		assert.Empty(t, controlplane.Moving(cp.Result))
	}
}
