package secretsmanager_test

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestBadSpecFailsBeforeAnyWrite(t *testing.T) {
	server := func(hosts ...string) sm.Spec {
		return sm.CertificateSpec{Name: "bad", CA: "ca", Hosts: hosts, Usage: pki.ServerAuth}
	}
	config := func(change func(*sm.KubeconfigSpec)) sm.Spec {
		spec := sm.KubeconfigSpec{Name: "bad", CA: "ca", Server: "localhost", CommonName: "user"}
		change(&spec)
		return spec
	}
	users := func(users ...sm.TokenUser) sm.Spec { return sm.StaticTokensSpec{Name: "bad", Users: users} }
	for i, test := range []struct {
		field string
		spec  sm.Spec
	}{
		{"Name", sm.CASpec{}},
		{"Name", sm.CASpec{Name: strings.Repeat("c", 250)}},
		{"Name", sm.TLSAuthSpec{Name: "../bad"}},
		{"Name", sm.TLSAuthSpec{Name: "server"}},
		{"Name", sm.TLSAuthSpec{Name: "ca-bundle"}},
		{"Name", sm.TLSAuthSpec{Name: ledgerName}},
		{"Labels", sm.TLSAuthSpec{Name: "bad", Labels: map[string]string{"a b": "c"}}},
		{"Labels", sm.TLSAuthSpec{Name: "bad", Labels: map[string]string{sm.IdentityLabel: "c"}}},
		{"Parent", sm.CASpec{Name: "bad", Parent: "bad"}},
		{"Key", sm.CASpec{Name: "bad", Key: "dsa"}},
		{"Validity", sm.CASpec{Name: "bad", Validity: -time.Hour}},
		{"CAs", sm.BundleSpec{Name: "bad"}},
		{"CAs", sm.BundleSpec{Name: "bad", CAs: []string{"ca", ""}}},
		{"Hosts", server()},
		{"Hosts", server("")},
		{"Hosts", server("a b")},
		{"Hosts", server("api.example.com:6443")},
		{"Hosts", server(make([]string, 1001)...)},
		{"CA", sm.CertificateSpec{Name: "bad", CommonName: "c"}},
		{"CA", sm.CertificateSpec{Name: "bad", CA: "nowhere", CommonName: "c"}},
		{"CA", sm.CertificateSpec{Name: "bad", CA: "tokens", CommonName: "c"}},
		{"Server", config(func(s *sm.KubeconfigSpec) { s.Server = "" })},
		{"Server", config(func(s *sm.KubeconfigSpec) { s.Server = "http://localhost" })},
		{"Servers", config(func(s *sm.KubeconfigSpec) { s.Servers = []kubeconfig.Server{{Address: "a", TLSServerName: "b c"}} })},
		{"Namespace", config(func(s *sm.KubeconfigSpec) { s.Namespace = "a/b" })},
		{"ClusterName", config(func(s *sm.KubeconfigSpec) { s.ClusterName = "a\nb" })},
		{"CommonName", config(func(s *sm.KubeconfigSpec) { s.CommonName = "" })},
		{"DataKey", config(func(s *sm.KubeconfigSpec) { s.DataKey = "tls.key" })},
		{"DataKey", config(func(s *sm.KubeconfigSpec) { s.DataKey = stateKey })},
		{"Tokens", config(func(s *sm.KubeconfigSpec) { s.Tokens = "tokens" })},
		{"Tokens", sm.TokenSpec{Name: "bad", Tokens: "tokens", User: "nobody"}},
		{"Users", users()},
		{"Users", users(make([]sm.TokenUser, 1001)...)},
		{"Users", users(sm.TokenUser{Name: "a"}, sm.TokenUser{Name: " a"})},
		{"Users", users(sm.TokenUser{Name: "a\nb,c,d"})},
		{"Groups", users(sm.TokenUser{Name: "a", Groups: []string{"b,system:masters"}})},
		{"Key", sm.SigningKeySpec{Name: "bad", Key: pki.Ed25519}},
		{"Provider", sm.EncryptionKeySpec{Name: "bad", Provider: "identity"}},
		{"Resources", sm.EncryptionKeySpec{Name: "bad", Resources: []string{"*"}}},
		{"Username", sm.BasicAuthSpec{Name: "bad", Username: "a:b"}},
		{"Username", sm.BasicAuthSpec{Name: "bad", Username: "#a"}},
		{"Needs", sm.CustomSpec{Name: "bad", Needs: slices.Repeat([]string{"ca"}, 1001), Generate: cookieSpec().Generate}},
		{"Generate", sm.CustomSpec{Name: "bad"}},
	} {
		t.Run(fmt.Sprint(i, test.field), func(t *testing.T) {
			r := newRig(t, append(everyKind(), test.spec)...)
			res, err := r.try()
			bad, ok := errors.AsType[*sm.SpecError](err)
			require.True(t, ok, "%v", err)
			assert.Equal(t, test.spec.SecretName(), bad.Name)
			assert.Regexp(t, "fields? "+test.field, err.Error())
			assert.Nil(t, res)
			assert.Zero(t, r.store.Calls(storetest.Writes))
		})
	}
}

func TestLimitsOfACall(t *testing.T) {
	r := newRig(t, make([]sm.Spec, 10_001)...)
	_, err := r.try()
	require.ErrorContains(t, err, "over the limit of 10000")

	r.specs = []sm.Spec{nil}
	_, err = r.try()
	require.ErrorContains(t, err, "spec 0 is nil")

	r.specs = []sm.Spec{sm.CASpec{Name: "ca-0"}}
	for i := range 20 {
		r.specs = append(r.specs, sm.CASpec{Name: fmt.Sprint("ca-", i+1), Parent: fmt.Sprint("ca-", i)})
	}
	_, err = r.try()
	require.ErrorContains(t, err, "over the limit of 16")
	assert.Zero(t, r.store.Calls(storetest.All))
}

func TestBadOptions(t *testing.T) {
	for text, option := range map[string]sm.Option{
		"identity": sm.WithIdentity("a.b"), "revision": sm.WithRevision(-1), "labels": sm.WithLabels(map[string]string{"": ""}),
		"UID": sm.WithOwner(metav1.OwnerReference{Name: "a"}), "clock": sm.WithClock(nil), "signer": sm.WithSigners(nil),
	} {
		_, err := sm.New(sm.NewMemoryStore(), option)
		require.ErrorContains(t, err, text)
	}
	_, err := sm.New(nil)
	require.ErrorContains(t, err, "store")
}

func TestTokenUsersAreReadBackAsTypedOrRefused(t *testing.T) {
	text := rapid.OneOf(rapid.SampledFrom([]string{"u,1,admins", `a"b`, "a\nb", "#a", `\.`}), rapid.StringN(1, 8, -1), rapid.StringMatching(`[a", ]{1,6}`))
	rapid.Check(t, func(rt *rapid.T) {
		user := sm.TokenUser{Name: text.Draw(rt, "name"), UID: "uid", Groups: []string{text.Draw(rt, "group")}}
		res, err := newRig(t, sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{user}}).try()
		if err != nil {
			require.ErrorAs(rt, err, new(*sm.SpecError))
			return
		}
		rows, err := csv.NewReader(bytes.NewReader(res.Data("tokens")["static_tokens.csv"])).ReadAll()
		require.NoError(rt, err)
		require.Len(rt, rows, 1)
		require.Len(rt, rows[0], 4)
		for typed, read := range map[string]string{user.Name: rows[0][1], user.Groups[0]: strings.Split(rows[0][3], ",")[0]} {
			require.Contains(rt, typed, read)
			require.Empty(rt, strings.TrimSpace(strings.ReplaceAll(strings.Replace(typed, read, "", 1), "\ufeff", "")))
		}
	})
}

func TestNilPointerIsNoSpec(t *testing.T) {
	spec := (*sm.CertificateSpec)(nil)
	r := newRig(t, spec)
	_, err := r.try()
	require.ErrorContains(t, err, "spec 0 is nil")
	require.ErrorContains(t, r.tryAdopt(sm.Adoption{Spec: spec}), "no spec")
	_, err = sm.Apply(&corev1.Secret{}, spec, epoch())
	require.ErrorContains(t, err, "nil")
}

func TestSpecThatItsDeclaredCAForbids(t *testing.T) {
	leaf := sm.CertificateSpec{Name: "bad", CA: "sub", Hosts: []string{"api.example.org"}}
	sub := sm.CASpec{Name: "sub", Parent: "ca"}
	deep := []sm.Spec{sm.CASpec{Name: "ca-0"}, sm.CASpec{Name: "bad", Parent: "ca-9"}}
	for i := range 9 {
		deep = append(deep, sm.CASpec{Name: fmt.Sprint("ca-", i+1), Parent: fmt.Sprint("ca-", i)})
	}
	for text, specs := range map[string][]sm.Spec{
		"field Hosts":      {sm.CASpec{Name: "ca", PermittedNames: []string{"example.com"}}, sub, leaf},
		"field CommonName": {sm.CASpec{Name: "ca", ExcludedNames: []string{"example.org"}}, sm.KubeconfigSpec{Name: "bad", CA: "ca", Server: "localhost", CommonName: "a.example.org"}},
		"path length":      {sm.CASpec{Name: "ca", MaxPathLen: new(1)}, sub, sm.CASpec{Name: "bad", Parent: "sub"}},
		"limit of 10":      deep,
	} {
		r := newRig(t, specs...)
		_, planned := r.manager().Plan(t.Context(), specs...)
		_, err := r.try()
		require.ErrorContains(t, err, `spec "bad": field`)
		require.ErrorContains(t, err, text)
		require.EqualError(t, planned, err.Error())
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}

	// Otherwise the CA's next rotation, which the clock may start, would strand the leaf.
	r, _ := generated(t, sm.CASpec{Name: "ca", PermittedNames: []string{"example.org"}, MaxPathLen: new(1)}, sub, leaf)
	r.specs[0] = sm.CASpec{Name: "ca", PermittedNames: []string{"example.com"}}
	_, err := r.try()
	require.ErrorAs(t, err, new(*sm.SpecError))
}

func TestUserThatStoredTokensLack(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.specs = []sm.Spec{sm.TLSAuthSpec{Name: "new"}, sm.TokenSpec{Name: "bad", Tokens: "tokens", User: "nobody"}}
	_, err := r.try()
	require.ErrorContains(t, err, `spec "bad": field Tokens`)
	assert.Zero(t, r.store.Calls(storetest.Writes))
}

func TestSpecsTooLargeToStore(t *testing.T) {
	// These tokens would fit once, but not twice, as a rotation needs them.
	tokens, bundle := sm.StaticTokensSpec{Name: "tokens"}, sm.BundleSpec{Name: "all"}
	var cas, roots []sm.Spec
	for i := range 1000 {
		tokens.Users = append(tokens.Users, sm.TokenUser{Name: fmt.Sprint("user-", i), Groups: []string{strings.Repeat("g", 400)}})
	}
	for i := range 4000 {
		roots = append(roots, sm.SSHKeySpec{Name: fmt.Sprintf("%0253d", i)})
	}
	for i := range 2000 {
		bundle.CAs, cas = append(bundle.CAs, fmt.Sprint("ca-", i)), append(cas, sm.CASpec{Name: fmt.Sprint("ca-", i)})
	}
	for text, specs := range map[string][]sm.Spec{"field Users": {tokens}, "field CAs": append(cas, bundle), "record of roots": roots} {
		r := newRig(t, specs...)
		_, err := r.try()
		assert.ErrorContains(t, err, text)
		assert.Zero(t, r.store.Calls(storetest.All), text)
	}
}
