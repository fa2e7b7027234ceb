package secretsmanager_test

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
)

// thirtySecrets is a control plane: 5 CAs, 15 certificates, 5 kubeconfigs and one of five other kinds.
func thirtySecrets(key pki.KeyAlgorithm) []sm.Spec { return setOf(30, key) }

func setOf(size int, key pki.KeyAlgorithm) []sm.Spec {
	specs := []sm.Spec{
		sm.SigningKeySpec{Name: "signing", Key: key}, sm.SSHKeySpec{Name: "ssh", Key: key}, sm.EncryptionKeySpec{Name: "encryption"},
		sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}}, sm.BasicAuthSpec{Name: "password"},
	}
	cas := size / 6
	for i := range cas {
		ca := fmt.Sprint("ca-", i)
		specs = append(specs, sm.CASpec{Name: ca, Key: key},
			sm.KubeconfigSpec{Name: fmt.Sprint("kubeconfig-", i), CA: ca, Server: "api.example.com:6443", CommonName: "user", Key: key})
	}
	for i := 0; len(specs) < size; i++ {
		name := fmt.Sprint("leaf-", i)
		specs = append(specs, sm.CertificateSpec{
			Name: name, CA: fmt.Sprint("ca-", i%cas), CommonName: name, Hosts: []string{name, name + ".demo.svc", "10.0.0.1"}, Key: key,
		})
	}
	return specs
}

// eachSetup runs a benchmark on each store at the usual size, at ten times that, and at the limit.
func eachSetup(b *testing.B, run func(b *testing.B, newStore func() sm.Store, specs []sm.Spec)) {
	clusters := map[*testing.B]*testenv.Cluster{}
	stores := []struct {
		name string
		open func(b *testing.B) sm.Store
	}{
		{"memory", func(*testing.B) sm.Store { return sm.NewMemoryStore() }},
		{"sealed", func(b *testing.B) sm.Store {
			ring, err := sealedstore.NewKeyRing([]byte(rand.Text() + rand.Text())[:32])
			require.NoError(b, err)
			store, err := sealedstore.New(sm.NewMemoryStore(), ring)
			require.NoError(b, err)
			return store
		}},
		{"dir", func(b *testing.B) sm.Store {
			store, err := dirstore.New(b.TempDir())
			require.NoError(b, err)
			return store
		}},
		{"kube", func(b *testing.B) sm.Store {
			if clusters[b] == nil {
				clusters[b] = testenv.StartCluster(b, testenv.Options{})
			}
			store, err := kubestore.NewForConfig(clusters[b].Config, clusters[b].Namespace(b))
			require.NoError(b, err)
			return store
		}},
	}
	for _, store := range stores {
		for _, size := range []int{30, 300, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", store.name, size), func(b *testing.B) {
				store.open(b) // starts a server before the clock
				b.ReportAllocs()
				run(b, func() sm.Store { return store.open(b) }, setOf(size, pki.ECDSAP256))
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/1e3/float64(b.N*size), "µs/spec")
			})
		}
	}
}

func benchManager(b *testing.B, store sm.Store, specs ...sm.Spec) *sm.Manager {
	m, err := sm.New(store)
	require.NoError(b, err)
	if len(specs) > 0 {
		_, err = m.Generate(b.Context(), specs...)
		require.NoError(b, err)
	}
	return m
}

// onSet times one call on a stored set, with a new manager each time.
func onSet(b *testing.B, call func(b *testing.B, m *sm.Manager, specs []sm.Spec, round int) error) {
	eachSetup(b, func(b *testing.B, newStore func() sm.Store, specs []sm.Spec) {
		store := newStore()
		benchManager(b, store, specs...)
		for round := 0; b.Loop(); round++ {
			require.NoError(b, call(b, benchManager(b, store), specs, round))
		}
	})
}

func BenchmarkFirstPass(b *testing.B) {
	eachSetup(b, func(b *testing.B, newStore func() sm.Store, specs []sm.Spec) {
		for b.Loop() {
			benchManager(b, newStore(), specs...)
		}
	})
}

func BenchmarkUnchangedPass(b *testing.B) {
	onSet(b, func(b *testing.B, m *sm.Manager, specs []sm.Spec, _ int) error {
		_, err := m.Generate(b.Context(), specs...)
		return err
	})
}

func BenchmarkUnchangedPassRSA(b *testing.B) {
	store, specs := sm.NewMemoryStore(), thirtySecrets(pki.RSA3072)
	benchManager(b, store, specs...)
	b.ReportAllocs()
	for b.Loop() {
		benchManager(b, store, specs...)
	}
}

func BenchmarkPlan(b *testing.B) {
	onSet(b, func(b *testing.B, m *sm.Manager, specs []sm.Spec, _ int) error {
		_, err := m.Plan(b.Context(), specs...)
		return err
	})
}

func BenchmarkStatus(b *testing.B) {
	onSet(b, func(b *testing.B, m *sm.Manager, _ []sm.Spec, _ int) error {
		_, err := m.Status(b.Context())
		return err
	})
}

func BenchmarkCleanup(b *testing.B) {
	onSet(b, func(b *testing.B, m *sm.Manager, specs []sm.Spec, _ int) error {
		_, err := m.Cleanup(b.Context(), specs)
		return err
	})
}

// BenchmarkRotate takes every CA through all three phases.
func BenchmarkRotate(b *testing.B) {
	onSet(b, func(b *testing.B, m *sm.Manager, specs []sm.Spec, round int) error {
		rotation := sm.Rotation{ID: strconv.Itoa(round)}
		for _, spec := range specs {
			if _, ok := spec.(sm.CASpec); ok {
				rotation.Names = append(rotation.Names, spec.SecretName())
			}
		}
		for _, rotation.To = range []sm.Phase{sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone} {
			if _, err := m.Rotate(b.Context(), rotation, specs...); err != nil {
				return err
			}
		}
		return nil
	})
}

func BenchmarkCopy(b *testing.B) {
	eachSetup(b, func(b *testing.B, newStore func() sm.Store, specs []sm.Spec) {
		source := newStore()
		benchManager(b, source, specs...)
		for b.Loop() {
			_, err := sm.Copy(b.Context(), newStore(), source, "")
			require.NoError(b, err)
		}
	})
}

func BenchmarkAdopt(b *testing.B) {
	eachSetup(b, func(b *testing.B, newStore func() sm.Store, specs []sm.Spec) {
		res, err := benchManager(b, sm.NewMemoryStore()).Generate(b.Context(), specs...)
		require.NoError(b, err)
		var adoptions []sm.Adoption
		for _, spec := range specs {
			adoptions = append(adoptions, sm.Adoption{Spec: spec, Data: res.Data(spec.SecretName())})
		}
		for b.Loop() {
			_, err := benchManager(b, newStore()).Adopt(b.Context(), adoptions...)
			require.NoError(b, err)
		}
	})
}

// BenchmarkLargeSpecs is a first and an unchanged pass for each list that a spec can hold.
func BenchmarkLargeSpecs(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		leaf, tokens, bundle := sm.CertificateSpec{Name: "leaf", CA: "ca"}, sm.StaticTokensSpec{Name: "tokens"}, sm.BundleSpec{Name: "all"}
		var cas []sm.Spec
		for i := range size {
			name := fmt.Sprint("name-", i)
			leaf.Hosts, tokens.Users = append(leaf.Hosts, name+".example.com"), append(tokens.Users, sm.TokenUser{Name: name})
			bundle.CAs, cas = append(bundle.CAs, name), append(cas, sm.CASpec{Name: name})
		}
		for name, specs := range map[string][]sm.Spec{"hosts": {sm.CASpec{Name: "ca"}, leaf}, "tokens": {tokens}, "bundle": append(cas, bundle)} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				for b.Loop() {
					store := sm.NewMemoryStore()
					benchManager(b, store, specs...)
					benchManager(b, store, specs...)
				}
			})
		}
	}
}

func BenchmarkApplyUnchanged(b *testing.B) {
	_, res := generated(b, sm.CASpec{Name: "ca"})
	ca, secret, spec := res.Secret("ca"), &corev1.Secret{}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"}
	for b.Loop() {
		_, err := sm.Apply(secret, spec, epoch(), ca)
		require.NoError(b, err)
	}
}

func BenchmarkUnchangedPassOfAKeptManager(b *testing.B) {
	eachSetup(b, func(b *testing.B, newStore func() sm.Store, specs []sm.Spec) {
		m := benchManager(b, newStore(), specs...)
		for b.Loop() {
			_, err := m.Generate(b.Context(), specs...)
			require.NoError(b, err)
		}
	})
}
