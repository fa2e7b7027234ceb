package secretsmanager_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

func Example() {
	ctx := context.Background()
	store := secretsmanager.NewMemoryStore() // or kubestore, dirstore

	manager, err := secretsmanager.New(store)
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx,
		secretsmanager.CASpec{Name: "webhook-ca"},
		secretsmanager.CertificateSpec{Name: "webhook-tls", CA: "webhook-ca", Hosts: []string{"webhook.demo.svc"}},
	)
	if err != nil {
		log.Fatal(err)
	}
	serving := result.Data("webhook-tls")                  // tls.crt and tls.key
	caBundle := result.Data("webhook-ca-bundle")["ca.crt"] // for the webhook configuration
	requeueAfter := result.RequeueAfter                    // call Generate again then

	fmt.Println(serving, len(caBundle) > 0, requeueAfter.Round(24*time.Hour))
	// Output: Material["ca.crt" "tls.crt" "tls.key"] true 7008h0m0s
}

func ExampleManager_Plan() {
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	plan, err := manager.Plan(context.Background(),
		secretsmanager.KubeconfigSpec{Name: "admin", CA: "ca", Server: "api.example.com", CommonName: "admin"},
		secretsmanager.CASpec{Name: "ca"},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(plan)
	// Output:
	// NAME       ACTION  REASON   EXPIRES  NOTE
	// ca         create  Missing  -
	// admin      create  Missing  -
	// ca-bundle  create  Missing  -
}

func ExampleManager_Rotate() {
	ctx := context.Background()
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	specs := []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"api.example.com"}},
	}
	if _, err := manager.Generate(ctx, specs...); err != nil {
		log.Fatal(err)
	}
	rollOut := func(result *secretsmanager.Result) { fmt.Println(result.Step("server").ChangedKeys) }

	rotation := secretsmanager.Rotation{ID: "spring", Names: []string{"ca"}}
	for _, rotation.To = range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		result, err := manager.Rotate(ctx, rotation, specs...)
		if err != nil {
			log.Fatal(err)
		}
		rollOut(result) // and wait until every consumer runs on it
	}
	// Output:
	// [ca.crt]
	// [ca.crt tls.crt tls.key]
	// [ca.crt tls.crt]
}

func ExampleManager_Cleanup() {
	ctx := context.Background()
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	specs := []secretsmanager.Spec{secretsmanager.CASpec{Name: "ca"}}
	if _, err := manager.Generate(ctx, append(specs, secretsmanager.TLSAuthSpec{Name: "tlsauth"}, secretsmanager.SSHKeySpec{Name: "ssh"})...); err != nil {
		log.Fatal(err)
	}
	plan, err := manager.Cleanup(ctx, specs)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(plan)
	// Output:
	// NAME     ACTION  REASON     EXPIRES  NOTE
	// ssh      skip    InUse      -        it is a root, and was not named
	// tlsauth  delete  Requested  -
}

func ExampleCopy() {
	ctx := context.Background()
	live, backup := secretsmanager.NewMemoryStore(), secretsmanager.NewMemoryStore()
	manager, _ := secretsmanager.New(live)
	if _, err := manager.Generate(ctx, secretsmanager.EncryptionKeySpec{Name: "encryption-key"}); err != nil {
		log.Fatal(err)
	}

	if _, err := secretsmanager.Copy(ctx, backup, live, secretsmanager.DefaultIdentity); err != nil {
		log.Fatal(err)
	}

	restored, _ := secretsmanager.New(backup)
	inventory, _ := restored.Status(ctx)
	fmt.Print(inventory)
	// Output:
	// NAME            KIND            ISSUER  EXPIRES  RENEWS  PHASE  NOTE
	// encryption-key  encryption-key  -       -        -       -
}

func ExampleCustomSpec() {
	cookieKey := secretsmanager.CustomSpec{
		Name:     "cookie-key",
		Validity: 90 * 24 * time.Hour,
		Generate: func(context.Context, secretsmanager.CustomInput) (secretsmanager.Material, error) {
			return secretsmanager.Material{"key": []byte(rand.Text())}, nil
		},
	}

	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	result, err := manager.Generate(context.Background(), cookieKey)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Data("cookie-key"))
	// Output: Material["key"]
}

func ExampleApply() {
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	result, _ := manager.Generate(context.Background(), secretsmanager.CASpec{Name: "ca"})
	caSecret, secret := result.Secret("ca"), &corev1.Secret{}

	for range 2 {
		spec := secretsmanager.CertificateSpec{Name: "metrics-tls", CA: "ca", Hosts: []string{"metrics.demo.svc"}}
		step, err := secretsmanager.Apply(secret, spec, time.Now(), caSecret)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(step.Action, step.ChangedKeys)
	}
	// Output:
	// create [ca.crt tls.crt tls.key]
	// keep []
}

func ExampleManager_Restore() {
	ctx := context.Background()
	store, backup := secretsmanager.NewMemoryStore(), secretsmanager.NewMemoryStore()
	key := secretsmanager.EncryptionKeySpec{Name: "encryption-key"}
	first, _ := secretsmanager.New(store)
	result, _ := first.Generate(ctx, key)
	setID := result.SetID // Keep it outside the store.
	_, _ = secretsmanager.Copy(ctx, backup, store, "")
	store = secretsmanager.NewMemoryStore() // Someone wipes the store.

	manager, err := secretsmanager.New(store, secretsmanager.WithSetID(setID))
	if err != nil {
		log.Fatal(err)
	}
	_, err = manager.Generate(ctx, key)
	if errors.Is(err, secretsmanager.ErrWrongSet) {
		plan, err := manager.Restore(ctx, backup)
		fmt.Println(plan.Step("encryption-key").Action, err)
	}
	// Output: create <nil>
}
