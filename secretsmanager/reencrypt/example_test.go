package reencrypt_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

// finishRotation takes an encryption key from phase switch to done. Servers has one configuration
// for each API server.
func finishRotation(ctx context.Context, manager *secretsmanager.Manager, specs []secretsmanager.Spec, servers []*rest.Config) error {
	key, err := manager.Get(ctx, "encryption-key")
	if err != nil {
		return err
	}
	_, err = reencrypt.Run(ctx, key, servers, reencrypt.Options{
		Wait:     2 * time.Minute,
		Progress: func(p reencrypt.Progress) { log.Printf("%d objects, now at %s", p.Rewritten, p.Resource) },
	})
	if err != nil {
		return err
	}
	_, err = manager.Rotate(ctx, secretsmanager.Rotation{
		ID: secretsmanager.Inspect(key, time.Now()).RotationID, Names: []string{key.Name},
		To: secretsmanager.PhaseDone, Rewritten: true,
	}, specs...)
	return err
}

func Example() {
	ctx := context.Background()
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	specs := []secretsmanager.Spec{secretsmanager.EncryptionKeySpec{Name: "encryption-key"}}
	_, _ = manager.Generate(ctx, specs...)
	_, _ = manager.Rotate(ctx, secretsmanager.Rotation{ID: "2027", Names: []string{"encryption-key"}, To: secretsmanager.PhaseTrust}, specs...)

	// The new key does not write yet, so this is too early.
	fmt.Println(finishRotation(ctx, manager, specs, nil))
	// Output: reencrypt: refused: secret "encryption-key" is in phase "trust", and its new key writes only in "switch"
}
