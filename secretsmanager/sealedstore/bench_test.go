package sealedstore_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

func sized(name string, size int) *corev1.Secret {
	s := secret(name)
	s.Data["tls.crt"] = make([]byte, size)
	return s
}

func BenchmarkList(b *testing.B) {
	for _, n := range []int{36, 360, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store := sealed(b, secretsmanager.NewMemoryStore(), ring(b, 1))
			for i := range n {
				create(b, store, sized(fmt.Sprint("secret-", i), 1500))
			}
			b.ReportAllocs()
			for b.Loop() {
				if list, err := store.List(b.Context(), "set"); err != nil || len(list) != n {
					b.Fatal(len(list), err)
				}
			}
		})
	}
}

func BenchmarkUpdate(b *testing.B) {
	for _, size := range []int{1500, 15000, 1 << 20} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			store := sealed(b, secretsmanager.NewMemoryStore(), ring(b, 1))
			stored := create(b, store, sized("ca", size))
			b.ReportAllocs()
			for b.Loop() {
				var err error
				if stored, err = store.Update(b.Context(), stored); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
