package planekeys_test

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// oversized returns calls with input far past a limit: 32 MiB of bytes, or a million entries.
func oversized(t testing.TB) map[string]func() error {
	file := bytes.Repeat([]byte("-----BEGIN CERTIFICATE-----\nAAA\n"), 1<<20)
	text := strings.Repeat("a", len(file))
	names, users, specs := make([]string, 1e6), make([]secretsmanager.TokenUser, 1e6), make([]secretsmanager.Spec, 1e6)
	for i := range names {
		names[i] = "name"
	}
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	generate := func(specs ...secretsmanager.Spec) func() error {
		return func() error { return failure(manager.Generate(t.Context(), specs...)) }
	}
	adopt := func(spec secretsmanager.Spec, key string) func() error {
		return func() error {
			return failure(manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: spec, Data: secretsmanager.Material{key: file}}))
		}
	}
	return map[string]func() error{
		"certificates":   func() error { return failure(pki.ParseCertificates(file)) },
		"private key":    func() error { return failure(pki.ParsePrivateKey(file)) },
		"CSR":            func() error { return failure(pki.ParseCSR(file)) },
		"bundle":         func() error { return failure(pki.Bundle(time.Time{}, file)) },
		"kubeconfig":     func() error { return failure(kubeconfig.Vet(file)) },
		"endpoint":       func() error { return failure(kubeconfig.ServerURL(text)) },
		"control plane":  func() error { return failure(controlplane.Specs(controlplane.Config{Endpoint: "a", Hosts: names})) },
		"specs":          generate(specs...),
		"hosts":          generate(secretsmanager.CertificateSpec{Name: "leaf", CA: "ca", Hosts: names}),
		"token users":    generate(secretsmanager.StaticTokensSpec{Name: "tokens", Users: users}),
		"bundle entries": generate(secretsmanager.BundleSpec{Name: "bundle", CAs: names}),
		"adopted CA":     adopt(secretsmanager.CASpec{Name: "ca"}, secretsmanager.DataCACert),
		"adopted config": adopt(secretsmanager.EncryptionKeySpec{Name: "key"}, secretsmanager.DataEncryptionConfig),
	}
}

func failure[T any](_ T, err error) error { return err }

func TestInputPastALimitIsRefusedWithoutBeingCopied(t *testing.T) {
	for name, call := range oversized(t) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := call()
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, "limit", name)
		assert.Less(t, len(err.Error()), 1000, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), name)
	}
}

func BenchmarkRefusal(b *testing.B) {
	for name, call := range oversized(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				require.Error(b, call())
			}
		})
	}
}
