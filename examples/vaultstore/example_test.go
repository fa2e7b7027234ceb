package vaultstore_test

import (
	"context"
	"log"

	vault "github.com/hashicorp/vault/api"

	"github.com/planekeys/planekeys/examples/vaultstore"
	"github.com/planekeys/planekeys/secretsmanager"
)

func reconcile(secretsmanager.Store) {}

func ExampleNew() {
	ctx := context.Background()
	client, err := vault.NewClient(vault.DefaultConfig()) // reads VAULT_ADDR and VAULT_TOKEN
	if err != nil {
		log.Fatal(err)
	}
	store, err := vaultstore.New(ctx, client, "secret", "planekeys/control-plane-a")
	if err != nil {
		log.Fatal(err)
	}
	reconcile(store)
}
