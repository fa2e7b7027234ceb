package secretsmanager_test

import (
	"context"
	"crypto"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

var _ sm.SecretsManager = (*sm.Manager)(nil)

func TestFirstPassMakesEveryKind(t *testing.T) {
	r, res := generated(t, everyKind()...)
	now := r.clock.Now()

	keys := map[string]string{
		"ca": "bundle.crt ca.crt ca.key", "ca-bundle": "ca.crt", "sub": "ancestors.crt bundle.crt ca.crt ca.key chain.crt",
		"sub-bundle": "ca.crt", "clients": "ca.crt", "server": "ca.crt tls.crt tls.key", "client": "ca.crt tls.crt tls.key",
		"admin": "ca.crt kubeconfig tls.crt tls.key", "user": "ca.crt kubeconfig password token username", "probe": "ca.crt token",
		"tokens": "static_tokens.csv tokens.json", "signing": "signing.key signing.pub",
		"ssh": "authorized_keys ssh-privatekey ssh-publickey", "encryption": "encryption-config.yaml encryption-key.yaml",
		"password": "auth password username", "tlsauth": "vpn.tlsauth",
	}
	require.Len(t, res.Steps, len(keys))
	for name, want := range keys {
		requireStep(t, res, name, sm.ActionCreate, sm.ReasonMissing)
		assert.Equal(t, strings.Fields(want), res.Step(name).ChangedKeys, name)
		assert.Equal(t, r.raw(name), res.Secret(name))
		assert.Equal(t, corev1.SecretTypeOpaque, res.Secret(name).Type)
		assert.Len(t, res.Checksum(name), 64)
	}
	require.NoError(t, verifies(res.Data("server"), res.Data("ca-bundle")["ca.crt"], now))
	require.NoError(t, verifies(res.Data("client"), res.Data("ca-bundle")["ca.crt"], now))
	assert.Len(t, certsOf(t, res.Data("clients")["ca.crt"]), 2)

	admin, err := kubeconfig.Inspect(res.Data("admin")["kubeconfig"])
	require.NoError(t, err)
	assert.Equal(t, "https://api.example.com", admin.Server)
	assert.Equal(t, []string{"admins"}, admin.Certificate.X509().Subject.Organization)

	token, err := sm.StaticToken(res.Secret("tokens"), "user")
	require.NoError(t, err)
	assert.Len(t, token, 128)
	assert.Contains(t, string(res.Data("tokens")["static_tokens.csv"]), token+`,user,user,"a,b"`+"\n")
	assert.Contains(t, string(res.Data("tokens")["static_tokens.csv"]), string(res.Data("probe")["token"])+",probe,probe\n")
	user, err := kubeconfig.Inspect(res.Data("user")["kubeconfig"])
	require.NoError(t, err)
	assert.Equal(t, token, user.User.Token)
	_, err = sm.StaticToken(res.Secret("tokens"), "nobody")
	require.ErrorContains(t, err, `no user "nobody"`)

	hash, ok := strings.CutPrefix(strings.TrimSpace(string(res.Data("password")["auth"])), "admin:")
	require.True(t, ok)
	require.NoError(t, bcrypt.CompareHashAndPassword([]byte(hash), res.Data("password")["password"]))
	signer, err := ssh.ParsePrivateKey(res.Data("ssh")["ssh-privatekey"])
	require.NoError(t, err)
	assert.Equal(t, ssh.KeyAlgoED25519, signer.PublicKey().Type())
	assert.Equal(t, ssh.MarshalAuthorizedKey(signer.PublicKey()), res.Data("ssh")["authorized_keys"])

	assert.Equal(t, now.Add(292*day), res.NextDue)
	assert.Equal(t, 292*day, res.RequeueAfter)
	assert.Nil(t, res.Secret("unknown"))
}

func TestSigningKeyDefaultsToRSA2048(t *testing.T) {
	_, res := generated(t, sm.SigningKeySpec{Name: "signing"})
	keys, err := pki.ParsePublicKeys(res.Data("signing")["signing.pub"])
	require.NoError(t, err)
	assert.Equal(t, pki.RSA2048, pki.AlgorithmOf(keys[0]))
}

func TestFirstPassWritesEachSecretOnce(t *testing.T) {
	r := newRig(t, without(everyKind(), "sub", "client", "clients")...)
	res, err := r.try()
	require.NoError(t, err)
	assert.Equal(t, len(res.Steps)+2, r.store.Calls(storetest.Writes), "one for each, and the record of roots before and after the roots")
	assert.Equal(t, 2+7, r.store.Calls(storetest.Reads), "the list, the record of roots, four roots and three credentials")
}

func TestUnchangedPassIsOneListAndNoCryptography(t *testing.T) {
	specs := thirtySecrets(pki.ECDSAP256)
	r, first := generated(t, specs...)
	res, err := r.try()
	require.NoError(t, err)
	assert.Equal(t, 1, r.store.Calls(storetest.All))
	assert.Empty(t, res.Changed())
	assert.Equal(t, first.Checksum("leaf-0"), res.Checksum("leaf-0"))

	// Parsing and verifying the 25 certificates alone would take several times as many.
	allocations := testing.AllocsPerRun(5, func() { _, _ = r.manager().Generate(t.Context(), specs...) })
	assert.Less(t, allocations, 2000.0)
}

func TestSecondPassWritesNothingWhateverTheOrderOrSpelling(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.Permutation([]string{"API.Example.com.", "::ffff:172.31.0.1", " 2001:DB8:2:0::1", "172.31.0.1"}).Draw(t, "hosts")
		groups := rapid.Permutation([]string{"b", " a"}).Draw(t, "groups")
		r.specs = rapid.Permutation(replacing(everyKind(),
			&sm.CertificateSpec{Name: "server", CA: "ca", Hosts: hosts, Usage: pki.ServerAuth},
			sm.KubeconfigSpec{Name: "admin", CA: "ca", Server: "https://API.example.com/", CommonName: "admin ", Organizations: []string{"admins", "admins"}},
			sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe", UID: "probe"}, {Name: "user", Groups: groups}}},
			sm.SigningKeySpec{Name: "signing", Key: "P-256"},
		)).Draw(t, "specs")
		before := fmt.Sprint(hosts, groups)
		_, err := r.try()
		require.NoError(t, err)
		require.Zero(t, r.store.Calls(storetest.Writes))
		require.Equal(t, before, fmt.Sprint(hosts, groups), "a spec was modified")
	})
}

func TestZeroFieldsAcceptWhatIsStored(t *testing.T) {
	r, first := generated(t,
		sm.CASpec{Name: "ca", CommonName: "old", Key: pki.ECDSAP384, Validity: 3 * year},
		sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf", Key: pki.Ed25519, Validity: 30 * day})
	r.specs = []sm.Spec{sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"}}
	res := r.generate()
	assert.Empty(t, res.Changed())
	assert.Empty(t, res.Step("ca").Pending)
	assert.Equal(t, first.Checksum("leaf"), res.Checksum("leaf"))
}

func TestChangedSpecRebuildsOnlyWhatContainsIt(t *testing.T) {
	server := func(hosts ...string) sm.Spec { return sm.CertificateSpec{Name: "server", CA: "ca", Hosts: hosts} }
	r, first := generated(t, replacing(everyKind(), server("a.example.com", "b.example.com"))...)
	r.specs = replacing(r.specs, server("a.example.com"),
		sm.KubeconfigSpec{Name: "admin", CA: "ca", Server: "[2001:db8::1]:6443", CommonName: "admin", Organizations: []string{"admins"}})
	res := r.generate()
	assert.ElementsMatch(t, []string{"server", "admin"}, res.Changed())
	requireStep(t, res, "server", sm.ActionRenew, sm.ReasonSpecChanged)
	assert.Equal(t, []string{"a.example.com"}, certsOf(t, res.Data("server")["tls.crt"])[0].DNSNames)
	requireStep(t, res, "admin", sm.ActionUpdate, sm.ReasonSpecChanged)
	assert.Equal(t, []string{"kubeconfig"}, res.Step("admin").ChangedKeys)
	assert.Contains(t, string(res.Data("admin")["kubeconfig"]), "https://[2001:db8::1]:6443")
	assert.NotEqual(t, first.Checksum("admin"), res.Checksum("admin"))
}

func TestTokenUsersComeAndGoInOnePass(t *testing.T) {
	tokens := func(names ...string) sm.Spec {
		spec := sm.StaticTokensSpec{Name: "tokens"}
		for _, name := range names {
			spec.Users = append(spec.Users, sm.TokenUser{Name: name})
		}
		return spec
	}
	r, first := generated(t, tokens("stays", "goes"), sm.TokenSpec{Name: "token", Tokens: "tokens", User: "stays"})
	r.specs[0] = tokens("stays", "comes")
	res := r.generate()
	assert.Equal(t, []string{"tokens"}, res.Changed())
	assert.Equal(t, first.Data("token"), res.Data("token"))
	file := string(res.Data("tokens")["static_tokens.csv"])
	assert.Contains(t, file, ",comes,")
	assert.NotContains(t, file, "goes")
}

func TestLeavesRenewOnceAtEightyPercent(t *testing.T) {
	for _, validity := range []time.Duration{10 * time.Second, time.Hour, 5 * day, 30 * day, year} {
		r, first := generated(t, sm.CASpec{Name: "ca"},
			sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf", Validity: validity},
			sm.KubeconfigSpec{Name: "admin", CA: "ca", Server: "localhost", CommonName: "admin", Validity: validity})
		require.Equal(t, validity/10*8, first.RequeueAfter)

		r.advance(first.RequeueAfter - time.Second)
		res := r.generate()
		assert.Empty(t, res.Changed())
		assert.Equal(t, first.Step("leaf").NotAfter, res.Step("leaf").NotAfter, "the expiry moved")
		assert.Equal(t, time.Second, res.RequeueAfter)

		r.advance(time.Second)
		res = r.generate()
		requireStep(t, res, "leaf", sm.ActionRenew, sm.ReasonDue)
		assert.NotEqual(t, first.Data("leaf")["tls.key"], res.Data("leaf")["tls.key"])
		info, err := kubeconfig.Inspect(res.Data("admin")["kubeconfig"])
		require.NoError(t, err)
		assert.True(t, info.NotAfter.Equal(r.clock.Now().Add(validity)))
	}
}

func TestCappedLeafIsStable(t *testing.T) {
	r, res := generated(t, sm.CASpec{Name: "ca", Validity: 30 * day}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf", Validity: 10 * year})
	assert.Equal(t, res.Step("ca").NotAfter, res.Step("leaf").NotAfter)

	r.advance(25 * day) // past 80%, where another certificate would end no later
	after := r.generate()
	assert.Equal(t, res.Data("leaf")["tls.crt"], after.Data("leaf")["tls.crt"])
	assert.Positive(t, after.RequeueAfter)
}

func TestSpecMayNameAStoredSecret(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.specs = []sm.Spec{sm.KubeconfigSpec{Name: "late", CA: "sub", TrustCA: "ca", Server: "localhost", CommonName: "late", DataKey: "value"}}
	res := r.generate()
	require.Len(t, res.Steps, 1)
	require.NoError(t, verifies(res.Data("late"), first.Data("sub-bundle")["ca.crt"], r.clock.Now()))
	info, err := kubeconfig.Inspect(res.Data("late")["value"])
	require.NoError(t, err)
	assert.Equal(t, first.Data("ca-bundle")["ca.crt"], info.CA)

	r.advance(11 * year)
	_, err = r.try()
	require.ErrorIs(t, err, pki.ErrExpired, "a CA with no spec is not replaced, and does not sign")
	assert.Zero(t, r.store.Calls(storetest.Writes))
}

func TestBundleHoldsAncestorsOnlyOnRequest(t *testing.T) {
	r, res := generated(t, sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}, sm.CASpec{Name: "sibling", Parent: "ca"},
		sm.CertificateSpec{Name: "cousin", CA: "sibling", CommonName: "cousin"})
	require.Error(t, verifies(res.Data("cousin"), res.Data("sub-bundle")["ca.crt"], r.clock.Now()))

	r.specs[1] = sm.CASpec{Name: "sub", Parent: "ca", IncludeAncestors: true}
	res = r.generate()
	require.NoError(t, verifies(res.Data("cousin"), res.Data("sub-bundle")["ca.crt"], r.clock.Now()))
}

func TestLongNames(t *testing.T) {
	for _, length := range []int{57, 63, 246} {
		name := strings.Repeat("c", length)
		_, res := generated(t, sm.CASpec{Name: name}, sm.CertificateSpec{Name: strings.Repeat("l", length), CA: name, CommonName: "leaf"})
		assert.Len(t, res.Changed(), 3)
	}
}

func TestKeySourceIsUsedAndNoKeyTwice(t *testing.T) {
	var calls atomic.Int32
	r := newRig(t, setOf(12, pki.RSA2048)...)
	res, err := r.manager(sm.WithKeySource(func(asked pki.KeyAlgorithm) (crypto.Signer, error) {
		calls.Add(1)
		return pki.GenerateKey(asked)
	})).Generate(t.Context(), r.specs...)
	require.NoError(t, err)
	assert.EqualValues(t, 9, calls.Load())
	seen := map[string]bool{}
	for _, step := range res.Steps {
		for _, key := range []string{"ca.key", "tls.key", "signing.key"} {
			if value := res.Data(step.Name)[key]; value != nil {
				seen[string(value)] = true
			}
		}
	}
	assert.Len(t, seen, 8)
}

func TestResultsAreCopies(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	res := r.generate()
	clear(res.Data("ca")["ca.key"])
	clear(res.Secret("server").Data["tls.key"])
	r.requireSettled()
}

func TestGet(t *testing.T) {
	r, res := generated(t, everyKind()...)
	secret, err := r.manager().Get(t.Context(), "server")
	require.NoError(t, err)
	assert.Equal(t, res.Secret("server"), secret)

	_, err = r.manager().Get(t.Context(), "unknown")
	require.ErrorIs(t, err, sm.ErrNotFound)
	_, err = r.manager(sm.WithIdentity("other")).Get(t.Context(), "server")
	require.ErrorIs(t, err, sm.ErrNotOwned)
	r.set("server", "tls.key", nil)
	_, err = r.manager().Get(t.Context(), "server")
	require.ErrorAs(t, err, new(*sm.DamagedError))

	ca, bundle, err := r.manager().CA(t.Context(), "sub")
	require.NoError(t, err)
	cert, err := ca.Issue(pki.Request{CommonName: "short-lived", Now: r.clock.Now()})
	require.NoError(t, err)
	require.NoError(t, cert.Verify(bundle, r.clock.Now()))
	_, _, err = r.manager().CA(t.Context(), "tokens")
	require.ErrorContains(t, err, "not ca")
}

func TestCancelledContext(t *testing.T) {
	r := newRig(t, everyKind()...)
	ctx, cancel := context.WithCancel(t.Context())
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Create {
			cancel()
		}
		return storetest.NoFault
	})
	_, err := r.manager().Generate(ctx, r.specs...)
	require.ErrorIs(t, err, context.Canceled)
	r.generate()
}

func TestNothingSecretIsPrintedOrLogged(t *testing.T) {
	lines := make(chan string, 1000)
	r := newRig(t, everyKind()...)
	r.opts = []sm.Option{sm.WithLogger(funcr.New(func(_, args string) { lines <- args }, funcr.Options{Verbosity: 9}))}
	res := r.generate()
	var secrets []string
	for _, step := range res.Steps {
		for _, key := range []string{"ca.key", "tls.key", "signing.key", "ssh-privatekey", "token", "password"} {
			if value := string(res.Data(step.Name)[key]); value != "" {
				secrets = append(secrets, value[len(value)/2:][:12])
			}
		}
	}
	r.set("ca", "ca.key", slices.Concat(res.Data("ca")["ca.key"][:150], res.Data("ca")["ca.key"][160:]))
	r.set("tokens", "tokens.json", res.Data("tokens")["tokens.json"][:200])
	failed, err := r.try()
	require.Error(t, err)
	inventory, _ := r.manager().Status(t.Context())
	close(lines)

	var out strings.Builder
	for line := range lines {
		out.WriteString(line)
	}
	assert.Contains(t, out.String(), `"name"="server"`)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
		fmt.Fprintf(&out, strings.Repeat(verb, 8), res, *res, failed, err, inventory, r.manager(), res.Data("ca"), sm.Adoption{Data: res.Data("ssh")})
	}
	for _, secret := range secrets {
		assert.NotContains(t, out.String(), secret)
		assert.NotContains(t, out.String(), strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]"))
	}
}
