package sealedstore_test

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
)

// This seals a secret, and then moves its set to a new key.
func Example() {
	ctx, inner := context.Background(), secretsmanager.NewMemoryStore()
	key, newKey := make([]byte, 32), make([]byte, 32)
	_, _ = rand.Read(key) // a real program loads its keys: without them the secrets are lost
	_, _ = rand.Read(newKey)

	ring, err := sealedstore.NewKeyRing(key)
	if err != nil {
		panic(err)
	}
	store, err := sealedstore.New(inner, ring)
	if err != nil {
		panic(err)
	}
	// Most programs give the store to secretsmanager.New and never call it themselves.
	_, err = store.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "join-token", Labels: map[string]string{secretsmanager.IdentityLabel: "prod"}},
		Data:       map[string][]byte{"token": []byte("example")},
	})
	if err != nil {
		panic(err)
	}
	record, _ := inner.Get(ctx, "join-token")
	for name := range record.Data {
		fmt.Println("stored as", name)
	}

	if ring, err = sealedstore.NewKeyRing(newKey, key); err != nil {
		panic(err)
	}
	if store, err = sealedstore.New(inner, ring); err != nil {
		panic(err)
	}
	changed, err := store.Rewrap(ctx, "prod")
	fmt.Println("rewrapped", changed, err)
	// Output:
	// stored as planekeys.sealed
	// rewrapped 1 <nil>
}
