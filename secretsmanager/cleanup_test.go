package secretsmanager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func (r *rig) cleanup(roots ...string) (deleted []string, err error) {
	r.store.Reset()
	plan, err := r.manager().Cleanup(r.t.Context(), r.specs, roots...)
	if err != nil {
		require.Zero(r.t, r.store.Calls(storetest.Writes))
		return nil, err
	}
	for _, step := range plan.Steps {
		if require.Equal(r.t, step.Action == sm.ActionDelete, !r.has(step.Name), step.Name); step.Action == sm.ActionDelete {
			deleted = append(deleted, step.Name)
		}
	}
	return deleted, nil
}

func TestCleanupDeletesRootsOnlyByName(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	deleted, err := r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)
	assert.Equal(t, 1, r.store.Calls(storetest.All))

	r.specs = without(r.specs, "sub", "client", "clients", "encryption", "tlsauth")
	deleted, err = r.cleanup()
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"tlsauth"}, deleted)

	deleted, err = r.cleanup("sub", "never-existed")
	require.NoError(t, err)
	assert.Equal(t, []string{"client", "clients", "sub-bundle", "sub"}, deleted)
	assert.True(t, r.has("encryption"))

	r.specs = everyKind()
	requireStep(t, r.generate(), "sub", sm.ActionCreate, sm.ReasonMissing)
}

func TestCleanupKeepsWhatIsInUse(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	_, err := r.cleanup("ca")
	require.ErrorIs(t, err, sm.ErrRefused)

	r.specs = without(r.specs, "sub", "tokens", "password") // their dependants still name them
	deleted, err := r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)

	r.specs = []sm.Spec{sm.TLSAuthSpec{Name: "tlsauth"}}
	_, err = r.cleanup("ca")
	require.ErrorContains(t, err, `"sub" is made from it`)

	// The stored kubeconfig embeds the password until a pass has rebuilt it.
	r.specs = replacing(without(everyKind(), "password"), sm.KubeconfigSpec{Name: "user", CA: "ca", Server: "localhost", Tokens: "tokens", TokenUser: "user"})
	deleted, err = r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)
	assert.NotContains(t, r.generate().Data("user"), "password")
	deleted, err = r.cleanup()
	require.NoError(t, err)
	assert.Equal(t, []string{"password"}, deleted)
}

func TestCleanupNeedsSpecsAndACompletePass(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.specs = nil
	_, err := r.cleanup()
	require.ErrorIs(t, err, sm.ErrRefused)

	r.specs = append(without(everyKind(), "tlsauth"), sm.TLSAuthSpec{Name: "renamed"})
	_, err = r.cleanup()
	require.ErrorIs(t, err, sm.ErrLagging)
}

func TestCleanupForgetsALostRoot(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove("sub", "ssh")
	r.specs = without(r.specs, "sub", "client", "clients", "ssh")
	deleted, err := r.cleanup("sub", "ssh")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"sub", "sub-bundle", "client", "clients", "ssh"}, deleted)
	r.specs = everyKind()
	requireWhole(t, r.generate(), r)
}

func TestSetsShareAStore(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.opts, r.specs = []sm.Option{sm.WithIdentity("other")}, []sm.Spec{sm.CASpec{Name: "other-ca"}}
	r.generate()
	deleted, err := r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)
	_, err = r.cleanup("ca")
	require.ErrorIs(t, err, sm.ErrRefused)
}

func TestStaleListDoesNotBringBackWhatAManagerDeleted(t *testing.T) {
	r := newRig(t, sm.CASpec{Name: "ca"}, sm.TLSAuthSpec{Name: "tlsauth"})
	m := r.manager()
	_, err := m.Generate(t.Context(), r.specs...)
	require.NoError(t, err)
	require.NoError(t, r.store.Freeze(t.Context(), sm.DefaultIdentity))
	_, err = m.Cleanup(t.Context(), r.specs[:1])
	require.NoError(t, err)

	res, err := m.Generate(t.Context(), r.specs...)
	require.NoError(t, err)
	requireStep(t, res, "tlsauth", sm.ActionCreate, sm.ReasonMissing)
}

func TestCleanupSparesAnotherProgramsSecrets(t *testing.T) {
	theirs := []sm.Spec{sm.CASpec{Name: "their-ca"}, sm.CertificateSpec{Name: "their-leaf", CA: "their-ca", CommonName: "a"}}
	r, _ := generated(t, theirs...)
	r.specs = []sm.Spec{sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "guest", CA: "their-ca", CommonName: "b"}}
	r.generate()
	deleted, err := r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)
}

func TestCleanupKeepsANamedRootThatAnUnreadableRecordMayHangOn(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "a"}, sm.TLSAuthSpec{Name: "tlsauth"})
	r.set("leaf", stateKey, []byte(`{"format":99}`))
	r.specs = r.specs[2:]
	_, err := r.cleanup("ca")
	require.ErrorContains(t, err, `"leaf" cannot be read, and may be made from it`)
}

func TestCleanupKeepsARecordThatMayBeARoot(t *testing.T) {
	r, _ := generated(t, sm.SSHKeySpec{Name: "ssh"}, sm.TLSAuthSpec{Name: "tlsauth"})
	r.set("ssh", stateKey, []byte("garbage"))
	r.remove(ledgerName)
	r.specs = r.specs[1:]
	deleted, err := r.cleanup()
	require.NoError(t, err)
	assert.Empty(t, deleted)
}
