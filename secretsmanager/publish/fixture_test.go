package publish_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// world is a set with a secret of most kinds, and a publisher named "test".
type world struct {
	t              require.TestingT
	source, target *storetest.Faulty
	manager        *secretsmanager.Manager
	publisher      *publish.Publisher
	specs          []secretsmanager.Spec
	result         *secretsmanager.Result
}

func newWorld(t testing.TB) *world { return worldOn(t, secretsmanager.NewMemoryStore()) }

func worldOn(t require.TestingT, target secretsmanager.Store) *world {
	w := &world{t: t, source: storetest.Wrap(secretsmanager.NewMemoryStore()), target: storetest.Wrap(target), specs: []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CASpec{Name: "intermediate", Parent: "ca"},
		secretsmanager.CertificateSpec{Name: "web", CA: "ca", Hosts: []string{"*.example.com"}},
		secretsmanager.KubeconfigSpec{Name: "admin", CA: "ca", CommonName: "admin", Server: "api.example.com"},
		secretsmanager.SigningKeySpec{Name: "sa", Key: pki.ECDSAP256},
		secretsmanager.SSHKeySpec{Name: "ssh"},
		secretsmanager.EncryptionKeySpec{Name: "encryption"},
		secretsmanager.BasicAuthSpec{Name: "password"},
	}}
	var err error
	w.manager, err = secretsmanager.New(w.source)
	require.NoError(t, err)
	w.publisher, err = publish.New("test", w.manager, w.target)
	require.NoError(t, err)
	w.generate()
	return w
}

func (w *world) generate() {
	var err error
	w.result, err = w.manager.Generate(context.Background(), w.specs...)
	require.NoError(w.t, err)
}

func (w *world) rotate(id string, to secretsmanager.Phase, names ...string) {
	var err error
	w.result, err = w.manager.Rotate(context.Background(), secretsmanager.Rotation{ID: id, To: to, Names: names}, w.specs...)
	require.NoError(w.t, err)
}

// lose deletes a secret and has it made anew, under another lineage.
func (w *world) lose(name string) {
	require.NoError(w.t, w.source.Delete(context.Background(), w.result.Secret(name)))
	w.generate()
}

func (w *world) try(copies ...publish.Copy) (*publish.Publication, error) {
	return w.publisher.Publish(context.Background(), w.result, copies...)
}

func (w *world) publish(copies ...publish.Copy) *publish.Publication {
	publication, err := w.try(copies...)
	require.NoError(w.t, err)
	return publication
}

func (w *world) prune(publication *publish.Publication, inUse publish.InUse) []string {
	deleted, err := publication.Prune(context.Background(), inUse)
	require.NoError(w.t, err)
	return deleted
}

func (w *world) get(name string) *corev1.Secret {
	secret, err := w.target.Get(context.Background(), name)
	require.NoError(w.t, err)
	return secret
}

func (w *world) data(name string) secretsmanager.Material { return w.get(name).Data }

func (w *world) keys(name string) []string { return slices.Sorted(maps.Keys(w.data(name))) }

func (w *world) put(secret *corev1.Secret) *corev1.Secret {
	secret, err := w.target.Create(context.Background(), secret)
	require.NoError(w.t, err)
	return secret
}

func (w *world) edit(name string, change func(*corev1.Secret)) {
	secret := w.get(name)
	change(secret)
	_, err := w.target.Update(context.Background(), secret)
	require.NoError(w.t, err)
}

func (w *world) all(like publish.Copy) []publish.Copy {
	copies, err := publish.All(w.result, like)
	require.NoError(w.t, err)
	return copies
}

// settled checks that publishing and pruning again costs one List and nothing else.
func (w *world) settled(copies ...publish.Copy) {
	w.source.Reset()
	w.target.Reset()
	publication := w.publish(copies...)
	require.Empty(w.t, w.prune(publication, nil))
	require.Equal(w.t, []int{0, 1, 1}, []int{w.source.Calls(storetest.All), w.target.Calls(storetest.All), w.target.Calls(storetest.List)})
	for _, entry := range publication.Entries {
		require.Equal(w.t, secretsmanager.ActionKeep, entry.Action)
	}
}
