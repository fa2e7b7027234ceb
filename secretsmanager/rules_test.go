package secretsmanager_test

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func requireRootError(t testing.TB, err error, name string, reason sm.Reason) {
	t.Helper()
	root, ok := errors.AsType[*sm.RootError](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, name, root.Name)
	require.Equal(t, reason, root.Reason, "%v", err)
	require.ErrorContains(t, err, name)
}

func rootKeys() map[string]string {
	return map[string]string{"ca": "ca.key", "sub": "ca.key", "signing": "signing.key", "ssh": "ssh-privatekey", "encryption": "encryption-key.yaml"}
}

func TestLostRootIsAnErrorAndTheRestGoesOn(t *testing.T) {
	for name := range rootKeys() {
		r, _ := generated(t, append(everyKind(), sm.CASpec{Name: "other"}, sm.CertificateSpec{Name: "unrelated", CA: "other", CommonName: "u"})...)
		client := r.raw("client")
		r.remove(name)
		r.advance(300 * day)

		_, err := r.manager().Plan(t.Context(), r.specs...)
		requireRootError(t, err, name, sm.ReasonLost)
		res, err := r.try()
		requireRootError(t, err, name, sm.ReasonLost)
		assert.False(t, r.has(name))
		assert.Nil(t, res.Secret(name))
		requireStep(t, res, "unrelated", sm.ActionRenew, sm.ReasonDue)
		if name == "ca" || name == "sub" {
			requireStep(t, res, "client", sm.ActionFail, sm.ReasonBlocked)
			assert.Equal(t, client, r.raw("client"))
		}
	}
}

func TestDependantProvesLossWithoutTheLedger(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove("sub", "sub-bundle", "clients", ledgerName)
	r.specs = without(r.specs, "client") // it is stored all the same
	_, err := r.try()
	requireRootError(t, err, "sub", sm.ReasonLost)
}

func TestLedgerHeals(t *testing.T) {
	for _, harm := range []func(r *rig){
		func(r *rig) { r.remove(ledgerName) },
		func(r *rig) { r.set(ledgerName, stateKey, []byte("{")) },
		func(r *rig) { r.edit(ledgerName, func(s *corev1.Secret) { s.Labels = nil }) },
	} {
		r, _ := generated(t, everyKind()...)
		harm(r)
		assert.Empty(t, r.generate().Changed())
		assert.Equal(t, "default", r.raw(ledgerName).Labels[sm.IdentityLabel])
		r.remove("encryption")
		_, err := r.try()
		requireRootError(t, err, "encryption", sm.ReasonLost)
	}
}

func TestDamagedRootIsNeverRewritten(t *testing.T) {
	for name, key := range rootKeys() {
		for harm, change := range map[string]func(s *corev1.Secret){
			"empty":     func(s *corev1.Secret) { s.Data[key] = nil },
			"removed":   func(s *corev1.Secret) { delete(s.Data, key) },
			"truncated": func(s *corev1.Secret) { s.Data[key] = s.Data[key][:len(s.Data[key])/2] },
			"no data":   func(s *corev1.Secret) { s.Data = nil },
		} {
			t.Run(name+"/"+harm, func(t *testing.T) {
				r, _ := generated(t, everyKind()...)
				r.edit(name, change)
				_, err := r.try()
				requireRootError(t, err, name, sm.ReasonDamaged)
				assert.Zero(t, r.store.Calls(storetest.Writes))
			})
		}
	}
}

// One flipped bit makes another valid key of these, and peers would lose their trust in the true one.
func TestAlteredKeyIsDamage(t *testing.T) {
	_, other := generated(t, everyKind()...)
	for key, name := range map[string]string{
		"encryption-key.yaml": "encryption", "encryption-config.yaml": "encryption", "signing.key": "signing", "ssh-privatekey": "ssh",
	} {
		r, _ := generated(t, everyKind()...)
		r.set(name, key, other.Data(name)[key])
		_, err := r.try()
		requireRootError(t, err, name, sm.ReasonDamaged)
	}
}

func TestAnotherSetsRecordInARootsPlace(t *testing.T) {
	_, other := generated(t, everyKind()...)
	for name := range rootKeys() {
		r, first := generated(t, everyKind()...)
		r.edit(name, func(s *corev1.Secret) { s.Data = other.Secret(name).Data })
		_, err := r.try()
		requireRootError(t, err, name, sm.ReasonReplaced)
		r.adopt(adoptionsOf(first, name)...)
		res := r.generate()
		requireCompatible(t, res, res, epoch())
		assert.True(t, sm.Held(res.Secret(name), other.Data(name)[rootKeys()[name]]))
	}
}

func TestRolledBackSecrets(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"signing", "tokens"}, Immediate: true})
	for _, name := range []string{"signing", "tokens"} {
		r.edit(name, func(s *corev1.Secret) { s.Data = first.Secret(name).Data })
	}
	res, err := r.try()
	requireRootError(t, err, "signing", sm.ReasonRolledBack)
	requireStep(t, res, "tokens", sm.ActionRenew, sm.ReasonRolledBack)
	assert.NotEqual(t, first.Data("probe")["token"], res.Data("probe")["token"], "a revoked token came back")
}

func TestRootWithoutItsState(t *testing.T) {
	for name, key := range rootKeys() {
		r, first := generated(t, everyKind()...)
		r.set(name, stateKey, []byte("garbage"))
		res := r.generate()
		assert.Equal(t, first.Data(name)[key], res.Data(name)[key])
		assert.Empty(t, slices.DeleteFunc(res.Changed(), func(n string) bool { return n == name }))

		r.phase("one", sm.PhaseTrust, name) // now only the state tells the two keys apart
		r.set(name, stateKey, []byte("garbage"))
		_, err := r.try()
		requireRootError(t, err, name, sm.ReasonDamaged)
	}
}

func TestChangedRootSpecIsPending(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.specs = replacing(r.specs,
		sm.CASpec{Name: "ca", CommonName: "renamed", Key: pki.ECDSAP384, Validity: year},
		sm.CASpec{Name: "sub", MaxPathLen: new(0), PermittedNames: []string{"example.com"}},
		sm.EncryptionKeySpec{Name: "encryption", Provider: "AESCBC", Resources: []string{"secrets", "configmaps"}},
		sm.SSHKeySpec{Name: "ssh", Key: pki.ECDSAP256})
	plan, err := r.manager().Plan(t.Context(), r.specs...)
	require.NoError(t, err)
	assert.Contains(t, plan.String(), "pending until its next rotation: CommonName, Key ecdsa-p384, Validity")

	res := r.generate()
	assert.Empty(t, res.Changed())
	assert.Equal(t, "MaxPathLen, PermittedNames, Parent", res.Step("sub").Pending)
	assert.Equal(t, "Provider aescbc, Resources", res.Step("encryption").Pending)
	assert.Equal(t, "Key ecdsa-p256", r.generate().Step("ssh").Pending)

	for _, phase := range phases() {
		res = r.phase("one", phase, "ca", "sub", "encryption", "ssh")
	}
	assert.NotContains(t, res.String(), "pending")
	assert.Equal(t, pki.ECDSAP384, pki.AlgorithmOf(certsOf(t, res.Data("ca")["ca.crt"])[0].PublicKey))
}

func TestRootCannotBecomeAnotherKind(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "root"})
	for _, spec := range []sm.Spec{sm.TLSAuthSpec{Name: "root"}, sm.SSHKeySpec{Name: "root"}} {
		r.specs = []sm.Spec{spec}
		_, err := r.try()
		require.ErrorIs(t, err, sm.ErrRefused)
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}
}

// Whatever happens to one key of a secret that is not a root's own, a pass makes the set whole.
func TestEverythingElseHeals(t *testing.T) {
	_, foreign := generated(t, everyKind()...)
	for _, step := range foreign.Steps {
		for key := range foreign.Secret(step.Name).Data {
			if _, root := rootKeys()[step.Name]; root && !slices.Contains([]string{"bundle.crt", "ancestors.crt", "signing.pub", "authorized_keys", "ssh-publickey"}, key) {
				continue
			}
			for harm, value := range map[string][]byte{"empty": nil, "garbage": []byte("\x00\xff"), "foreign": foreign.Secret(step.Name).Data[key]} {
				t.Run(step.Name+"/"+key+"/"+harm, func(t *testing.T) {
					t.Parallel()
					r, first := generated(t, everyKind()...)
					r.set(step.Name, key, value)
					res := r.generate()
					for name, own := range rootKeys() {
						require.Equal(t, first.Data(name), res.Data(name), own)
					}
					requireWhole(t, res, r)
				})
			}
		}
	}
}

// requireWhole checks that the parts of everyKind fit together.
func requireWhole(t testing.TB, res *sm.Result, r *rig) {
	t.Helper()
	bundle := res.Data("ca")["bundle.crt"]
	for _, name := range []string{"server", "admin", "client"} {
		require.NoError(t, verifies(res.Data(name), bundle, r.clock.Now()), name)
	}
	for _, name := range []string{"ca-bundle", "server", "admin", "user", "probe"} {
		require.Equal(t, bundle, res.Data(name)["ca.crt"], name)
	}
	for _, name := range []string{"user", "probe"} {
		require.Contains(t, string(res.Data("tokens")["static_tokens.csv"]), string(res.Data(name)["token"])+","+name)
	}
	require.Contains(t, string(res.Data("user")["kubeconfig"]), string(res.Data("user")["token"]))
	require.Contains(t, string(res.Data("user")["kubeconfig"]), string(res.Data("password")["password"]))
	require.Contains(t, string(res.Data("admin")["kubeconfig"]), "client-key-data")
	require.NoError(t, pki.CheckTLSAuthKey(res.Data("tlsauth")["vpn.tlsauth"]))
}

func TestHealingKeepsWhatIsRight(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.set("admin", "kubeconfig", nil)
	r.set("password", "auth", nil)
	r.set("tokens", "static_tokens.csv", nil)
	r.set("encryption", "encryption-config.yaml", nil)
	r.edit("server", func(s *corev1.Secret) {
		s.Data["tls.crt"] = bytes.ReplaceAll(s.Data["tls.crt"], []byte("\n"), []byte("\r\n"))
	})
	res := r.generate()
	for _, name := range []string{"admin", "tokens", "encryption", "server"} {
		requireStep(t, res, name, sm.ActionRepair, sm.ReasonDamaged)
		assert.Equal(t, first.Data(name), res.Data(name))
	}
	assert.Equal(t, first.Data("password")["password"], res.Data("password")["password"])
}

func TestForeignLeafAndSwappedCA(t *testing.T) {
	_, foreign := generated(t, everyKind()...)
	r, _ := generated(t, everyKind()...)
	r.edit("server", func(s *corev1.Secret) { s.Data = foreign.Secret("server").Data })
	requireStep(t, r.generate(), "server", sm.ActionRenew, sm.ReasonWrongIssuer)

	cert, key := pkitest.NewCA(t, pkitest.WithTime(epoch())).PEM()
	r.edit("ca", func(s *corev1.Secret) { s.Data["ca.crt"], s.Data["ca.key"] = cert, key })
	_, err := r.try()
	requireRootError(t, err, "ca", sm.ReasonDamaged)
	r.adopt(sm.Adoption{Spec: sm.CASpec{Name: "ca"}, Data: sm.Material{"ca.crt": cert, "ca.key": key}})
	res := r.generate()
	assert.Equal(t, cert, res.Data("ca-bundle")["ca.crt"])
	requireStep(t, res, "admin", sm.ActionRenew, sm.ReasonWrongIssuer)
	requireWhole(t, res, r)
}

func TestLostCredentialsAreMadeAnewAndReported(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.remove("tokens", "password", "tlsauth", "server", "ca-bundle")
	res := r.generate()
	requireStep(t, res, "tokens", sm.ActionCreate, sm.ReasonLost)
	requireStep(t, res, "password", sm.ActionCreate, sm.ReasonLost)
	assert.ElementsMatch(t, []string{"tokens", "password", "tlsauth", "server", "ca-bundle", "user", "probe"}, res.Changed())
	assert.NotEqual(t, first.Data("probe")["token"], res.Data("probe")["token"])
	requireWhole(t, res, r)
}

func TestForeignSecretIsNeverOverwritten(t *testing.T) {
	for _, labels := range []map[string]string{nil, {sm.IdentityLabel: "other"}} {
		for _, name := range []string{"ca", "ca-bundle", "server", ledgerName} {
			r := newRig(t, everyKind()...)
			r.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Data: map[string][]byte{"mine": {1}}})
			before := r.raw(name)
			_, err := r.manager().Plan(t.Context(), r.specs...)
			require.ErrorIs(t, err, sm.ErrNotOwned)
			_, err = r.try()
			require.ErrorIs(t, err, sm.ErrNotOwned)
			_, _ = r.manager().Cleanup(t.Context(), []sm.Spec{sm.TLSAuthSpec{Name: "tlsauth"}}, "ca")
			assert.Equal(t, before, r.raw(name))
		}
	}
}

func TestForeignMetadataSurvives(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "theirs", UID: "1"}
	for _, name := range []string{"ca", "server"} {
		r.edit(name, func(s *corev1.Secret) {
			s.Labels["team"], s.Annotations, s.Data["note"] = "a", map[string]string{"x": "y"}, []byte("z")
			s.OwnerReferences, s.Type = []metav1.OwnerReference{owner}, "legacy"
		})
	}
	r.requireSettled()
	res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	for _, name := range []string{"ca", "server"} {
		s := r.raw(name)
		assert.Equal(t, "a y z legacy", strings.Join([]string{s.Labels["team"], s.Annotations["x"], string(s.Data["note"]), string(s.Type)}, " "))
		assert.Equal(t, []metav1.OwnerReference{owner}, s.OwnerReferences)
		assert.NotContains(t, res.Data(name), "note")
	}
}

func TestLabelsOwnersAndARestoreWithoutThem(t *testing.T) {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "cluster", UID: "1"}
	r := newRig(t, replacing(everyKind(), sm.TLSAuthSpec{Name: "tlsauth", Labels: map[string]string{"app": "vpn", "scope": "x"}})...)
	r.opts = []sm.Option{sm.WithOwner(owner), sm.WithLabels(map[string]string{"app": "plane"})}
	first := r.generate()
	for _, name := range append(slices.Collect(maps.Keys(rootKeys())), ledgerName) {
		assert.Empty(t, r.raw(name).OwnerReferences, name)
	}
	assert.Equal(t, "vpn", r.raw("tlsauth").Labels["app"])

	for _, name := range append(first.Changed(), ledgerName) {
		r.edit(name, func(s *corev1.Secret) { s.Labels, s.OwnerReferences = nil, nil })
	}
	res := r.generate()
	assert.Empty(t, res.Changed())
	requireStep(t, res, "ca", sm.ActionUpdate, sm.ReasonMetadata)
	assert.Equal(t, first.Secret("server").Labels, r.raw("server").Labels)
	assert.Equal(t, []metav1.OwnerReference{owner}, r.raw("server").OwnerReferences)

	owner.UID = "2"
	r.opts, r.specs = []sm.Option{sm.WithOwner(owner), sm.WithRootOwner(owner)}, everyKind()
	assert.Empty(t, r.generate().Changed())
	for _, name := range []string{"tlsauth", "ca", ledgerName} {
		assert.Equal(t, []metav1.OwnerReference{owner}, r.raw(name).OwnerReferences, name)
		assert.Len(t, r.raw(name).Labels, 2, name)
	}
}

func TestLaterReleasesRecordsAreLeftAlone(t *testing.T) {
	for _, change := range [][2]string{{`"format":1`, `"format":3`}, {`"kind":"certificate"`, `"kind":"hologram"`}} {
		r, _ := generated(t, everyKind()...)
		r.set("server", stateKey, bytes.Replace(r.raw("server").Data[stateKey], []byte(change[0]), []byte(change[1]), 1))
		before := r.raw("server")
		r.advance(year)
		res, err := r.try()
		require.ErrorIs(t, err, sm.ErrNewerFormat)
		requireStep(t, res, "admin", sm.ActionRenew, sm.ReasonExpired)

		plan, err := r.manager().Cleanup(t.Context(), without(r.specs, "server"))
		require.NoError(t, err)
		requireStep(t, plan, "server", sm.ActionSkip, sm.ReasonNewer)
		assert.Equal(t, before, r.raw("server"))
	}
}

func TestLowerRevisionNeitherRevertsNorCleansUp(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.opts = []sm.Option{sm.WithRevision(2)}
	r.specs = replacing(r.specs, sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"new.example.com"}}, sm.TLSAuthSpec{Name: "added"})
	later := r.generate()

	r.opts, r.specs = []sm.Option{sm.WithRevision(1)}, everyKind()
	res := r.generate()
	requireStep(t, res, "server", sm.ActionSkip, sm.ReasonNewer)
	assert.Equal(t, later.Secret("server"), res.Secret("server"))
	_, err := r.manager().Cleanup(t.Context(), r.specs)
	require.NoError(t, err)
	assert.True(t, r.has("added"))
}

func TestOneManagerNeverGoesBackToAStaleList(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	m := r.manager()
	require.NoError(t, r.store.Freeze(t.Context(), sm.DefaultIdentity))
	rotated, err := m.Rotate(t.Context(), sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true}, r.specs...)
	require.NoError(t, err)
	res, err := m.Generate(t.Context(), r.specs...)
	require.NoError(t, err)
	assert.Equal(t, rotated.Data("server"), res.Data("server"))
	assert.Empty(t, res.Changed())
}
