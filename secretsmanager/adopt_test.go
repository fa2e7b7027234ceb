package secretsmanager_test

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func (r *rig) tryAdopt(adoptions ...sm.Adoption) error {
	r.store.Reset()
	_, err := r.manager().Adopt(r.t.Context(), adoptions...)
	return err
}

// adopt also checks that adopting twice writes nothing.
func (r *rig) adopt(adoptions ...sm.Adoption) {
	r.t.Helper()
	require.NoError(r.t, r.tryAdopt(adoptions...))
	require.NoError(r.t, r.tryAdopt(adoptions...))
	require.Zero(r.t, r.store.Calls(storetest.Writes))
}

func adoptionsOf(source *sm.Result, names ...string) (adoptions []sm.Adoption) {
	for _, spec := range everyKind() {
		if slices.Contains(names, spec.SecretName()) {
			adoptions = append(adoptions, sm.Adoption{Spec: spec, Data: source.Data(spec.SecretName())})
		}
	}
	return adoptions
}

func TestAdoptionKeepsEveryKey(t *testing.T) {
	_, source := generated(t, everyKind()...)
	adoptions := adoptionsOf(source, append(phased(), "server", "client", "admin", "password", "tlsauth")...)
	for _, adoption := range adoptions[:len(adoptions)-1] { // as an editor on Windows saves them
		for key, value := range adoption.Data {
			if key != "password" {
				adoption.Data[key] = append([]byte("\ufeff"), bytes.ReplaceAll(value, []byte("\n"), []byte("\r\n"))...)
			}
		}
	}
	r := newRig(t, everyKind()...)
	r.adopt(adoptions...)
	res := r.generate()
	for _, step := range res.Steps {
		want, got := source.Data(step.Name), res.Data(step.Name)
		for _, salted := range []string{"auth", "ssh-privatekey"} {
			delete(want, salted)
			delete(got, salted)
		}
		assert.Equal(t, want, got, step.Name)
		assert.Empty(t, step.Pending, step.Name)
	}

	for _, phase := range phases() {
		next := r.phase("one", phase, phased()...)
		requireCompatible(t, res, next, epoch())
		res = next
	}
	require.NoError(t, r.tryAdopt(adoptions...))
	assert.Zero(t, r.store.Calls(storetest.Writes), "an old key came back")
	assert.True(t, sm.Held(res.Secret("ca"), source.Data("ca")["ca.key"]))
	assert.False(t, sm.Held(res.Secret("ca"), source.Data("sub")["ca.key"]))
	assert.False(t, sm.Held(res.Secret("ca"), []byte("garbage")))
}

func TestAdoptedCASignsWhateverItsKeyFormat(t *testing.T) {
	key, err := pki.GenerateKey(pki.RSA2048)
	require.NoError(t, err)
	ca, err := pki.NewCA(pki.CARequest{CommonName: "old", Signer: key, Now: epoch()})
	require.NoError(t, err)
	pkcs8, err := ca.KeyPEM()
	require.NoError(t, err)
	pkcs1 := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key.(*rsa.PrivateKey))})
	for _, data := range []sm.Material{{"ca.crt": ca.CertPEM(), "ca.key": pkcs8}, {"tls.crt": ca.CertPEM(), "tls.key": pkcs1}} {
		r := newRig(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"})
		r.adopt(sm.Adoption{Spec: r.specs[0], Data: data})
		require.NoError(t, verifies(r.generate().Data("leaf"), ca.CertPEM(), epoch()))
		r.advance(8 * year)
		assert.Equal(t, sm.PhaseTrust, r.generate().Step("ca").Phase, "an adopted CA rotates before it expires too")
	}
}

func TestAdoptionInMidRotation(t *testing.T) {
	source, before := generated(t, everyKind()...)
	names := []string{"ca", "signing", "ssh", "encryption", "tokens"}
	source.phase("theirs", sm.PhaseTrust, names...)
	switched := source.phase("theirs", sm.PhaseSwitch, names...)
	after := source.phase("theirs", sm.PhaseDone, names...)

	for _, phase := range phases()[:2] {
		adoptions := adoptionsOf(before, names...)
		for i, adoption := range adoptions {
			if adoptions[i].Next = after.Data(adoption.Spec.SecretName()); phase == sm.PhaseSwitch {
				adoptions[i] = sm.Adoption{Spec: adoption.Spec, Data: adoptions[i].Next, Previous: []sm.Material{adoption.Data}}
			}
		}
		r := newRig(t, everyKind()...)
		r.adopt(append(adoptions, adoptionsOf(before, "sub")...)...)
		res := r.generate()
		requireCompatible(t, switched, res, epoch())
		for _, name := range names {
			assert.Equal(t, phase, res.Step(name).Phase)
		}
		r.phase("mine", sm.PhaseSwitch, names...)
		res = r.phase("mine", sm.PhaseDone, names...)
		assert.Equal(t, after.Data("ca"), res.Data("ca"))
		assert.Equal(t, after.Data("encryption"), res.Data("encryption"))
	}
}

func TestFurtherTrustedKeysStayAccepted(t *testing.T) {
	_, a := generated(t, everyKind()...)
	_, b := generated(t, everyKind()...)
	adoptions := adoptionsOf(a, "ca", "signing", "ssh")
	files := map[string][2]string{"ca": {"ca.crt", "bundle.crt"}, "signing": {"signing.pub", "signing.pub"}, "ssh": {"authorized_keys", "authorized_keys"}}
	for _, adoption := range adoptions {
		key := files[adoption.Spec.SecretName()][0]
		adoption.Data[key] = slices.Concat(b.Data(adoption.Spec.SecretName())[key], adoption.Data[key])
	}
	r := newRig(t, everyKind()...)
	r.adopt(adoptions...)
	res := r.generate()
	for name, keys := range files {
		assert.Equal(t, slices.Concat(a.Data(name)[keys[1]], b.Data(name)[keys[1]]), res.Data(name)[keys[1]])
	}
}

func TestBadAdoptionWritesNothing(t *testing.T) {
	_, a := generated(t, everyKind()...)
	_, b := generated(t, everyKind()...)
	for text, bad := range map[string]sm.Adoption{
		"does not match":       {Spec: sm.CASpec{Name: "bad"}, Data: sm.Material{"ca.crt": a.Data("ca")["ca.crt"], "ca.key": b.Data("ca")["ca.key"]}},
		"is not a CA":          {Spec: sm.CASpec{Name: "bad"}, Data: a.Data("server")},
		"needs one of":         {Spec: sm.SSHKeySpec{Name: "bad"}, Data: a.Data("ca")},
		"none of the public":   {Spec: sm.SigningKeySpec{Name: "bad"}, Data: sm.Material{"signing.key": a.Data("signing")["signing.key"], "signing.pub": b.Data("signing")["signing.pub"]}},
		"Ed25519":              {Spec: sm.SigningKeySpec{Name: "bad"}, Data: sm.Material{"signing.key": a.Data("ssh")["ssh-privatekey"]}},
		"YAML":                 {Spec: sm.EncryptionKeySpec{Name: "bad"}, Data: sm.Material{"encryption-config.yaml": []byte("[")}},
		"is not in the spec":   {Spec: sm.StaticTokensSpec{Name: "bad", Users: []sm.TokenUser{{Name: "user"}}}, Data: a.Data("tokens")},
		"only one generation":  {Spec: sm.TLSAuthSpec{Name: "bad"}, Data: a.Data("tlsauth"), Next: b.Data("tlsauth")},
		"no credential of its": {Spec: sm.TokenSpec{Name: "bad", Tokens: "tokens", User: "user"}, Data: a.Data("probe")},
	} {
		r := newRig(t)
		err := r.tryAdopt(append(adoptionsOf(a, "ca"), bad)...)
		require.ErrorContains(t, err, text)
		require.ErrorContains(t, err, `"bad"`)
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}
}

func TestAdoptionNeverDisplacesASoundRoot(t *testing.T) {
	_, other := generated(t, everyKind()...)
	r, _ := generated(t, everyKind()...)
	for name := range rootKeys() {
		err := r.tryAdopt(append(adoptionsOf(other, name), sm.Adoption{Spec: sm.CASpec{Name: "new"}, Data: other.Data("ca")})...)
		require.ErrorIs(t, err, sm.ErrRefused)
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}
}

func TestAdoptionRestoresARoot(t *testing.T) {
	for name, key := range rootKeys() {
		for _, lost := range []bool{true, false} {
			r, first := generated(t, everyKind()...)
			if r.set(name, key, []byte("half a key")); lost {
				r.remove(name)
			}
			r.adopt(adoptionsOf(first, name)...)
			res := r.generate()
			requireCompatible(t, first, res, epoch())
			assert.Equal(t, first.Data("client"), res.Data("client"))
			retired, err := sm.Retired(res.Secret(name))
			require.NoError(t, err)
			if !lost {
				assert.Equal(t, "half a key", string(retired[0][key]))
			}
		}
	}
}

func TestAdoptionInPlace(t *testing.T) {
	_, a := generated(t, sm.CASpec{Name: "ca"})
	_, b := generated(t, sm.CASpec{Name: "ca"})
	pair := func(res *sm.Result) sm.Material {
		return sm.Material{"tls.crt": res.Data("ca")["ca.crt"], "tls.key": res.Data("ca")["ca.key"]}
	}
	try := func(source *corev1.Secret) (*rig, error) {
		r := newRig(t, sm.CASpec{Name: "ca"})
		source.Name = "ca"
		r.put(source)
		return r, r.tryAdopt(sm.Adoption{Spec: r.specs[0], Data: pair(a)})
	}
	for _, source := range []*corev1.Secret{
		{Data: pair(b)}, {Data: pair(a), Immutable: new(true)},
		{Data: pair(a), ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{sm.IdentityLabel: "other"}}},
	} {
		r, err := try(source)
		require.ErrorIs(t, err, sm.ErrNotOwned)
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}
	r, err := try(&corev1.Secret{Data: pair(a), Type: corev1.SecretTypeTLS})
	require.NoError(t, err)
	res := r.generate()
	assert.Equal(t, a.Data("ca"), res.Data("ca"))
	assert.Equal(t, corev1.SecretTypeTLS, res.Secret("ca").Type)
	assert.Equal(t, pair(a)["tls.key"], res.Secret("ca").Data["tls.key"])
}

func TestCAWithoutItsKey(t *testing.T) {
	_, source := generated(t, everyKind()...)
	adoptions := adoptionsOf(source, "ca", "server")
	delete(adoptions[0].Data, "ca.key")
	r := newRig(t, adoptions[0].Spec, adoptions[1].Spec)
	r.adopt(adoptions...)
	assert.Equal(t, source.Data("server"), r.generate().Data("server"))

	r.advance(300 * day)
	_, err := r.try()
	require.ErrorContains(t, err, "WithSigners")

	key, err := pki.ParsePrivateKey(source.Data("ca")["ca.key"])
	require.NoError(t, err)
	r.opts = []sm.Option{sm.WithSigners(key)}
	requireStep(t, r.generate(), "server", sm.ActionRenew, sm.ReasonDue)
	r.advance(8 * year)
	assert.Equal(t, []string{"server"}, r.generate().Changed(), "an external key is not ours to replace")
}

func TestAdoptionCompletesAStoredCA(t *testing.T) {
	root, err := pki.NewCA(pki.CARequest{CommonName: "corporate", Now: epoch()})
	require.NoError(t, err)
	issued, err := root.NewIntermediate(pki.CARequest{CommonName: "issued", Now: epoch(), Validity: day})
	require.NoError(t, err)
	renewed, err := root.Resign(issued, year, epoch())
	require.NoError(t, err)
	key, err := issued.KeyPEM()
	require.NoError(t, err)
	withKey, alone := sm.Material{"ca.crt": issued.ChainPEM(), "ca.key": key}, sm.Material{"ca.crt": renewed.ChainPEM()}
	for _, order := range [][]sm.Material{{withKey, alone}, {alone, withKey}} {
		r := newRig(t, sm.CASpec{Name: "ca"})
		for _, data := range order {
			r.adopt(sm.Adoption{Spec: r.specs[0], Data: data})
		}
		data := r.generate().Data("ca")
		assert.Equal(t, string(renewed.CertPEM()), string(data["ca.crt"]))
		assert.Equal(t, key, data["ca.key"])
	}
}

func TestAdoptionDoesNotPassOverAFurtherKey(t *testing.T) {
	_, other := generated(t, everyKind()...)
	r, first := generated(t, everyKind()...)
	for name := range rootKeys() {
		adoption := adoptionsOf(first, name)[0]
		adoption.Previous = []sm.Material{other.Data(name)}
		assert.ErrorIs(t, r.tryAdopt(adoption), sm.ErrRefused, name)
	}
}

func encryptionFile(entries ...string) sm.Material {
	file := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- " + strings.Join(entries, "\n- ")
	return sm.Material{"encryption-config.yaml": []byte(file)}
}

func encryptionEntry(resources string, names ...string) string {
	var keys []string
	for _, name := range names {
		keys = append(keys, fmt.Sprintf("{name: %s, secret: %sA=}", name, strings.Repeat("B", 42)))
	}
	return fmt.Sprintf("{resources: [%s], providers: [{aescbc: {keys: [%s]}}]}", resources, strings.Join(keys, ", "))
}

func TestAdoptedEncryptionKeysAllStayReadable(t *testing.T) {
	spec, one := sm.EncryptionKeySpec{Name: "encryption"}, encryptionEntry("secrets", "one")
	for name, adoption := range map[string]sm.Adoption{
		// The API server joins the providers of all entries that name a resource.
		"in a second entry": {Data: encryptionFile(one, encryptionEntry("secrets", "two"))},
		"behind the first":  {Data: encryptionFile(one), Previous: []sm.Material{encryptionFile(encryptionEntry("secrets", "one", "two"))}},
	} {
		r := newRig(t, spec)
		adoption.Spec = spec
		r.adopt(adoption)
		res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"encryption"}, Immediate: true})
		assert.Contains(t, string(res.Data("encryption")["encryption-config.yaml"]), "name: two", name)
	}
}

func TestAdoptedTextAsSaved(t *testing.T) {
	_, source := generated(t, everyKind()...)
	for name, key := range map[string]string{"password": "password", "tlsauth": "vpn.tlsauth"} {
		adoption := adoptionsOf(source, name)[0]
		saved := "\ufeff" + strings.ReplaceAll(strings.TrimSpace(string(adoption.Data[key]))+"\n", "\n", "\r\n")
		adoption.Data[key] = []byte(saved)
		r := newRig(t, adoption.Spec)
		if assert.NoError(t, r.tryAdopt(adoption)) {
			assert.Equal(t, string(source.Data(name)[key]), string(r.generate().Data(name)[key]))
		}
	}
}

func TestAdoptionRefusesWhatItWouldAlterOrCannotHold(t *testing.T) {
	_, source := generated(t, everyKind()...)
	fido := ssh.Marshal(struct{ Type, Key, Application string }{ssh.KeyAlgoSKED25519, strings.Repeat("k", 32), "ssh:"})
	withFIDO := source.Data("ssh")
	withFIDO["authorized_keys"] = fmt.Appendf(withFIDO["authorized_keys"], "%s %s\n", ssh.KeyAlgoSKED25519, base64.StdEncoding.EncodeToString(fido))
	var many []string
	for i := range 3000 {
		many = append(many, fmt.Sprint("n", i))
	}
	tokens := sm.StaticTokensSpec{Name: "bad", Users: []sm.TokenUser{{Name: "user"}}}
	for text, bad := range map[string]sm.Adoption{
		"line 2":         {Spec: sm.SSHKeySpec{Name: "bad"}, Data: withFIDO},
		"set Username":   {Spec: sm.BasicAuthSpec{Name: "bad"}, Data: sm.Material{"username": []byte("monitor"), "password": []byte("long enough")}},
		"limit of 1 MiB": {Spec: tokens, Data: sm.Material{"static_tokens.csv": []byte("long-enough,user,user" + strings.Repeat("\n", 1<<20))}},
		"3000 resources": {Spec: sm.EncryptionKeySpec{Name: "bad"}, Data: encryptionFile(encryptionEntry(strings.Join(many, ", "), "one"))},
		"3000 keys":      {Spec: sm.EncryptionKeySpec{Name: "bad"}, Data: encryptionFile(encryptionEntry("secrets", many...))},
	} {
		assert.ErrorContains(t, newRig(t).tryAdopt(bad), text)
	}
}
