package secretsmanager_test

import (
	"crypto"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func phases() []sm.Phase { return []sm.Phase{sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone} }

func phased() []string { return []string{"ca", "sub", "signing", "ssh", "encryption", "tokens"} }

// accepts returns, by root of everyKind, whether what one state presents works with what another
// trusts.
func accepts(t require.TestingT, verifier, presenter *sm.Result, now time.Time) map[string]error {
	holds := func(file, part []byte) error {
		if len(part) == 0 || !strings.Contains(string(file), string(part)) {
			return errors.New("not accepted")
		}
		return nil
	}
	admin, err := kubeconfig.Inspect(verifier.Data("admin")["kubeconfig"])
	require.NoError(t, err)
	signer, err := pki.ParsePrivateKey(presenter.Data("signing")["signing.key"])
	require.NoError(t, err)
	public, err := pki.EncodePublicKey(signer.Public())
	require.NoError(t, err)
	sshKey, err := pki.ParsePrivateKey(presenter.Data("ssh")["ssh-privatekey"])
	require.NoError(t, err)
	_, authorized, err := pki.EncodeSSHKey(sshKey)
	require.NoError(t, err)

	writer, err := encryptionconfig.Parse(presenter.Data("encryption")["encryption-config.yaml"])
	require.NoError(t, err)
	reader, err := encryptionconfig.Parse(verifier.Data("encryption")["encryption-config.yaml"])
	require.NoError(t, err)
	var unreadable error
	for _, resource := range []string{"secrets", "configmaps", "deployments.apps", "widgets.example.com"} {
		written := writer.ProvidersFor(resource)[0]
		if !slices.ContainsFunc(reader.ProvidersFor(resource), func(p encryptionconfig.Provider) bool { return assert.ObjectsAreEqual(p, written) }) {
			unreadable = errors.New(resource)
		}
	}
	return map[string]error{
		"ca": errors.Join(
			verifies(presenter.Data("server"), admin.CA, now), verifies(presenter.Data("admin"), verifier.Data("ca-bundle")["ca.crt"], now),
			verifies(presenter.Data("client"), verifier.Data("server")["ca.crt"], now)),
		"sub":        verifies(presenter.Data("client"), verifier.Data("sub-bundle")["ca.crt"], now),
		"signing":    holds(verifier.Data("signing")["signing.pub"], public),
		"ssh":        holds(verifier.Data("ssh")["authorized_keys"], authorized),
		"tokens":     holds(verifier.Data("tokens")["static_tokens.csv"], presenter.Data("probe")["token"]),
		"encryption": unreadable,
	}
}

func requireCompatible(t require.TestingT, a, b *sm.Result, now time.Time) {
	for _, pair := range [][2]*sm.Result{{a, b}, {b, a}, {b, b}} {
		for name, err := range accepts(t, pair[0], pair[1], now) {
			require.NoError(t, err, name)
		}
	}
}

func TestNeighbouringPhasesWorkTogether(t *testing.T) {
	keys := rapid.SampledFrom([]pki.KeyAlgorithm{"", pki.ECDSAP256, pki.Ed25519})
	resources := rapid.SliceOfN(rapid.SampledFrom([]string{"secrets", "configmaps", "*.", "*.apps", "*.*"}), 0, 2)
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t, without(everyKind(), "user", "password")...)
		last, err := r.try()
		require.NoError(rt, err)
		for round := range rapid.IntRange(1, 2).Draw(rt, "rotations") {
			r.specs = replacing(r.specs,
				sm.CASpec{Name: "ca", Key: keys.Draw(rt, "key")}, sm.SSHKeySpec{Name: "ssh", Key: keys.Draw(rt, "SSH key")},
				sm.EncryptionKeySpec{
					Name: "encryption", Provider: rapid.SampledFrom([]string{"", "aescbc"}).Draw(rt, "provider"), Resources: resources.Draw(rt, "resources"),
				})
			names := rapid.SliceOfNDistinct(rapid.SampledFrom(phased()), 1, 6, rapid.ID).Draw(rt, "names")
			path := rapid.SampledFrom([][]sm.Phase{phases(), phases(), {sm.PhaseTrust, sm.PhaseAborted}}).Draw(rt, "path")
			for _, phase := range path {
				res, err := r.tryRotate(sm.Rotation{ID: fmt.Sprint(round), Names: names, To: phase, Rewritten: true})
				require.NoError(rt, err)
				requireCompatible(rt, last, res, r.clock.Now())
				last = res
			}
		}
	})
}

func TestPhasesThatAreNotNeighboursDoNot(t *testing.T) {
	r, before := generated(t, everyKind()...)
	states := []*sm.Result{before}
	for _, phase := range phases() {
		states = append(states, r.phase("one", phase, phased()...))
	}
	for _, pair := range [][2]int{{0, 2}, {3, 1}, {3, 0}} {
		for name, err := range accepts(t, states[pair[0]], states[pair[1]], r.clock.Now()) {
			crossSigned := pair[1] == 2 && (name == "ca" || name == "sub")
			require.Equal(t, crossSigned, err == nil, "%s: state %d accepts state %d", name, pair[0], pair[1])
		}
	}
	bundle := certsOf(t, states[1].Data("ca-bundle")["ca.crt"])
	require.Len(t, bundle, 2)
	assert.NotEqual(t, bundle[0].RawSubject, bundle[1].RawSubject)
	assert.Equal(t, states[2].Data("ca")["ca.crt"], pki.EncodeCertificates(certsOf(t, states[2].Data("ca-bundle")["ca.crt"])[0]), "the signer comes first")
	assert.Equal(t, []string{"tokens.json"}, states[2].Step("tokens").ChangedKeys, "the switch needs no restart")
	for key := range r.raw("ca").Data {
		assert.NotContains(t, key, "gen-", "the old key is gone")
	}
}

func TestOrdinaryPassKeepsThePhase(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	for _, phase := range phases()[:2] {
		rotated := r.phase("one", phase, "ca")
		r.advance(300 * day)
		res := r.generate()
		requireStep(t, res, "server", sm.ActionRenew, sm.ReasonDue)
		assert.Equal(t, phase, res.Step("ca").Phase)
		require.NoError(t, verifies(res.Data("server"), rotated.Data("ca")["ca.crt"], r.clock.Now()))
	}
}

func TestRefusedRequests(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	ask := func(id string, to sm.Phase, names ...string) sm.Rotation {
		return sm.Rotation{ID: id, To: to, Names: names}
	}
	r.refused(ask("", sm.PhaseTrust, "ca"), sm.ErrRefused, "field ID")
	r.refused(ask("one", "finish", "ca"), sm.ErrRefused, "field To")
	r.refused(ask("one", sm.PhaseTrust), sm.ErrRefused, "field Names")
	r.refused(ask("one", sm.PhaseTrust, "ca", "nowhere"), sm.ErrRefused, "nowhere")
	r.refused(ask("one", sm.PhaseDone, "probe"), sm.ErrRefused, "no credential of its own")
	r.refused(ask("one", sm.PhaseSwitch, "ca"), sm.ErrRefused, "has not started")

	r.phase(" one ", " Trust", "ca", "encryption")
	r.refused(ask("two", sm.PhaseTrust, "ssh", "ca"), sm.ErrRefused, `rotation "one" is in phase trust`)
	r.refused(ask("one", sm.PhaseDone, "ca"), sm.ErrRefused, "cannot be skipped")

	r.phase("one", sm.PhaseSwitch, "ca", "encryption")
	r.refused(ask("one", sm.PhaseAborted, "ca"), sm.ErrRefused, "can only go on")
	r.refused(ask("one", sm.PhaseDone, "ca", "encryption"), sm.ErrRefused, "Rewritten")
	assert.Empty(t, r.phase("one", sm.PhaseTrust, "ca").Changed())

	r.phase("one", sm.PhaseDone, "ca", "encryption")
	r.phase("two", sm.PhaseTrust, "ca")
	r.phase("two", sm.PhaseAborted, "ca")
	for _, id := range []string{"one", "two"} {
		assert.Empty(t, r.phase(id, sm.PhaseTrust, "ca").Changed(), "an old ID started a rotation")
	}
	r.refused(ask("two", sm.PhaseSwitch, "ca"), sm.ErrRefused, "was aborted")
	r.refused(sm.Rotation{ID: "one", Names: []string{"ca"}, Immediate: true}, sm.ErrRefused, "choose a new one")
}

func TestPhaseWaitsForStoredDependants(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.specs = without(everyKind(), "client") // two steps below the root
	r.phase("one", sm.PhaseTrust, "ca")
	r.refused(sm.Rotation{ID: "one", To: sm.PhaseSwitch, Names: []string{"ca"}}, sm.ErrLagging, "client")

	r.specs = everyKind()
	r.refused(sm.Rotation{ID: "one", To: sm.PhaseSwitch, Names: []string{"ca"}}, sm.ErrLagging, "client")
	r.generate()
	r.phase("one", sm.PhaseSwitch, "ca")
}

func TestAbortRestoresTheOldState(t *testing.T) {
	r, before := generated(t, everyKind()...)
	r.phase("one", sm.PhaseTrust, append(phased(), "password", "server")...)
	res := r.phase("one", sm.PhaseAborted, append(phased(), "password", "server")...)
	for _, step := range res.Steps {
		assert.Equal(t, before.Checksum(step.Name), res.Checksum(step.Name), step.Name)
	}
}

func TestImmediateRotationFromAnyPhase(t *testing.T) {
	for reached := range 3 {
		r, res := generated(t, everyKind()...)
		earlier := []*sm.Result{res}
		for _, phase := range phases()[:reached] {
			earlier = append(earlier, r.phase("planned", phase, phased()...))
		}
		res = r.rotate(sm.Rotation{ID: "leak", Names: phased(), Immediate: true})
		requireWhole(t, res, r)
		for _, old := range earlier {
			for name, err := range accepts(t, res, old, r.clock.Now()) {
				assert.Equal(t, name == "encryption", err == nil, name)
			}
			for name, err := range accepts(t, old, res, r.clock.Now()) {
				require.Error(t, err, "%s: a key that may have leaked is in use", name)
			}
		}
		assert.Equal(t, sm.PhaseSwitch, res.Step("encryption").Phase)
		assert.Equal(t, []string{"encryption"}, r.phase("leak", sm.PhaseDone, phased()...).Changed())
	}
}

func TestOldEncryptionKeysStayUntilPurged(t *testing.T) {
	r, res := generated(t, sm.EncryptionKeySpec{Name: "encryption"})
	original := res.Data("encryption")["encryption-key.yaml"]
	r.phase("one", sm.PhaseTrust, "encryption")
	switched := r.phase("one", sm.PhaseSwitch, "encryption")
	r.advance(100 * year)
	assert.Equal(t, switched.Data("encryption"), r.generate().Data("encryption"), "a timer moved it")

	done := r.phase("one", sm.PhaseDone, "encryption")
	retired, err := sm.Retired(done.Secret("encryption"))
	require.NoError(t, err)
	assert.Equal(t, []sm.Material{{"encryption-key.yaml": original}}, retired)
	r.refused(sm.Rotation{ID: "two", To: sm.PhaseTrust, Names: []string{"encryption"}, Successors: map[string]sm.Material{"encryption": retired[0]}},
		sm.ErrRefused, "reuses the key name")

	require.NoError(t, r.manager().Purge(t.Context(), "encryption"))
	assert.NotContains(t, r.raw("encryption").Data, "planekeys.gen-1.encryption-key.yaml")
	assert.Equal(t, done.Data("encryption"), r.generate().Data("encryption"))
	assert.True(t, sm.Held(r.raw("encryption"), original))
}

func TestEncryptingAnUnencryptedCluster(t *testing.T) {
	r := newRig(t, sm.EncryptionKeySpec{Name: "encryption"})
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Unencrypted()})
	providers := func(res *sm.Result) (types []string) {
		config, err := encryptionconfig.Parse(res.Data("encryption")["encryption-config.yaml"])
		require.NoError(t, err)
		for _, provider := range config.ProvidersFor("secrets") {
			name, _ := provider.Type()
			types = append(types, name)
		}
		return types
	}
	res := r.generate()
	assert.Equal(t, "encryption itself", res.Step("encryption").Pending)
	assert.Equal(t, []string{"identity"}, providers(res))
	assert.Equal(t, []string{"identity", "secretbox"}, providers(r.phase("one", sm.PhaseTrust, "encryption")))
	assert.Equal(t, []string{"secretbox", "identity"}, providers(r.phase("one", sm.PhaseSwitch, "encryption")))
	assert.Equal(t, []string{"secretbox"}, providers(r.phase("one", sm.PhaseDone, "encryption")))
}

func TestKMSIsNotGivenUpUnasked(t *testing.T) {
	r := newRig(t, sm.EncryptionKeySpec{Name: "encryption"})
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{"encryption-config.yaml": []byte(`
kind: EncryptionConfiguration
apiVersion: apiserver.config.k8s.io/v1
resources: [{resources: [secrets], providers: [{kms: {apiVersion: v2, name: vault, endpoint: "unix:///kms.sock"}}]}]`)}})
	assert.Contains(t, string(r.generate().Data("encryption")["encryption-config.yaml"]), "endpoint: unix:///kms.sock")
	r.refused(sm.Rotation{ID: "one", To: sm.PhaseTrust, Names: []string{"encryption"}}, sm.ErrRefused, "KMS")
}

func TestOneStepKinds(t *testing.T) {
	names := []string{"server", "admin", "password", "tlsauth"}
	r, _ := generated(t, everyKind()...)
	assert.Empty(t, r.phase("one", sm.PhaseTrust, names...).Changed())

	plan, err := r.manager().PlanRotation(t.Context(), sm.Rotation{ID: "one", To: sm.PhaseSwitch, Names: names}, r.specs...)
	require.NoError(t, err)
	assert.Equal(t, "is replaced in one step", plan.Step("password").Detail)
	assert.Zero(t, r.store.Calls(storetest.Writes))

	assert.ElementsMatch(t, append(names, "user"), r.phase("one", sm.PhaseSwitch, names...).Changed())
	assert.Empty(t, r.phase("one", sm.PhaseDone, names...).Changed())

	r.advance(300 * day)
	requireStep(t, r.generate(), "server", sm.ActionRenew, sm.ReasonDue)
	assert.Empty(t, r.phase("one", sm.PhaseDone, names...).Changed(), "the renewal forgot the ID")
}

func TestIntermediateFollowsItsRoot(t *testing.T) {
	r, before := generated(t, replacing(everyKind(), sm.CASpec{Name: "sub", Parent: "ca", IncludeAncestors: true})...)
	assert.Len(t, certsOf(t, r.phase("one", sm.PhaseTrust, "ca").Data("sub-bundle")["ca.crt"]), 3)
	res := r.phase("one", sm.PhaseSwitch, "ca")
	was, is := certsOf(t, before.Data("sub")["ca.crt"])[0], certsOf(t, res.Data("sub")["ca.crt"])[0]
	assert.Equal(t, before.Data("sub")["ca.key"], res.Data("sub")["ca.key"])
	assert.Equal(t, was.RawSubject, is.RawSubject)
	require.NoError(t, is.CheckSignatureFrom(certsOf(t, res.Data("ca")["ca.crt"])[0]))
	assert.Len(t, certsOf(t, r.phase("one", sm.PhaseDone, "ca").Data("sub-bundle")["ca.crt"]), 2)
}

func TestSuccessorCA(t *testing.T) {
	external := func(name string, validity time.Duration) (sm.Material, crypto.Signer) {
		key, err := pki.GenerateKey("")
		require.NoError(t, err)
		ca, err := pki.NewCA(pki.CARequest{CommonName: name, Signer: key, Now: epoch().Add(-day), Validity: validity})
		require.NoError(t, err)
		return sm.Material{"ca.crt": ca.CertPEM()}, key
	}
	to := func(successor sm.Material) sm.Rotation {
		return sm.Rotation{ID: "move", To: sm.PhaseTrust, Names: []string{"ca"}, Successors: map[string]sm.Material{"ca": successor}}
	}
	r, last := generated(t, everyKind()...)
	successor, key := external("hsm", 0)
	expired, _ := external("old", time.Hour)
	r.refused(to(successor), sm.ErrRefused, "WithSigners")
	r.refused(to(expired), sm.ErrRefused, "not now")
	r.refused(to(last.Data("ca")), sm.ErrRefused, "in use already")
	r.refused(to(sm.Material{"ca.crt": successor["ca.crt"], "ca.key": last.Data("sub")["ca.key"]}), pki.ErrKeyMismatch, "successor")

	r.opts = []sm.Option{sm.WithSigners(key)}
	for _, phase := range phases() {
		rotation := to(successor)
		rotation.To = phase
		res := r.rotate(rotation)
		requireCompatible(t, last, res, r.clock.Now())
		last = res
	}
	assert.Equal(t, sm.Material{"ca.crt": successor["ca.crt"], "bundle.crt": successor["ca.crt"]}, last.Data("ca"))
	r.refused(sm.Rotation{ID: "next", To: sm.PhaseTrust, Names: []string{"ca"}}, sm.ErrRefused, "needs a successor")
}

func TestCostOfAGroupIsLinear(t *testing.T) {
	allocations := func(size int) float64 {
		r, rotation := newRig(t), sm.Rotation{ID: "all", To: sm.PhaseTrust}
		for i := range size {
			name := fmt.Sprint("ca-", i)
			r.specs, rotation.Names = append(r.specs, sm.CASpec{Name: name}), append(rotation.Names, name)
		}
		_, err := r.try()
		require.NoError(t, err)
		_, err = r.tryRotate(rotation)
		require.NoError(t, err)
		rotation.To = sm.PhaseSwitch
		return testing.AllocsPerRun(1, func() {
			_, err := r.manager().PlanRotation(t.Context(), rotation, r.specs...)
			require.NoError(t, err)
		}) / float64(size)
	}
	assert.Less(t, allocations(300), 1.1*allocations(30))
}
