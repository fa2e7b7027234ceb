package publish_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func seedSpec() secretsmanager.Spec {
	return secretsmanager.CustomSpec{Name: "seed", Root: true, Generate: func(context.Context, secretsmanager.CustomInput) (secretsmanager.Material, error) {
		return secretsmanager.Material{"value": []byte(rand.Text())}, nil
	}}
}

// onStore moves the manager and the publisher to another source, and keeps the target.
func (w *world) onStore(store secretsmanager.Store) {
	var err error
	w.source = storetest.Wrap(store)
	w.manager, err = secretsmanager.New(w.source)
	require.NoError(w.t, err)
	w.publisher, err = publish.New("test", w.manager, w.target)
	require.NoError(w.t, err)
}

func (w *world) backup() secretsmanager.Store {
	backup := secretsmanager.NewMemoryStore()
	_, err := secretsmanager.Copy(context.Background(), backup, w.source, "")
	require.NoError(w.t, err)
	return backup
}

// asFirstVersion takes from a copy's record what the first version did not write.
func asFirstVersion(secret *corev1.Secret) {
	added := regexp.MustCompile(`"kind":"[^"]*",|"root":true,|"renamed":\{[^}]*\},`)
	secret.Annotations["planekeys.dev/copy"] = added.ReplaceAllString(secret.Annotations["planekeys.dev/copy"], "")
}

func requireUnknownRoot(t *testing.T, err error, root string) {
	t.Helper()
	var unknown *publish.UnknownRootError
	require.ErrorAs(t, err, &unknown)
	assert.Equal(t, root, unknown.Root)
	require.ErrorIs(t, err, secretsmanager.ErrRefused)
	require.ErrorContains(t, err, "Publisher.Adoptions")
}

func TestAWipedStorePublishesNothing(t *testing.T) {
	for _, like := range []publish.Copy{{}, {Immutable: true}} {
		for _, firstVersion := range []bool{false, true} {
			w := newWorld(t)
			for _, entry := range w.publish(w.all(like)...).Entries {
				if firstVersion {
					w.edit(entry.Object, asFirstVersion)
				}
			}
			w.onStore(secretsmanager.NewMemoryStore())
			w.generate()
			w.target.Reset()
			for _, result := range []*secretsmanager.Result{w.result, nil} {
				publication, _ := w.publisher.Publish(t.Context(), result, w.all(like)...)
				for _, entry := range publication.Entries {
					require.ErrorAs(t, entry.Err, new(*publish.UnknownRootError), entry.Name)
				}
				requireUnknownRoot(t, publication.Entry("encryption").Err, "encryption")
				requireUnknownRoot(t, publication.Entry("web").Err, "ca")
			}
			assert.Zero(t, w.target.Calls(storetest.Writes))
		}
	}
}

func TestEachCopyOfAnotherRootStays(t *testing.T) {
	for _, c := range []struct {
		copy publish.Copy
		root string
		edit func(*corev1.Secret)
	}{
		{copy: publish.Copy{From: "ca"}, root: "ca"},
		{copy: publish.Copy{From: "ca-bundle"}, root: "ca"},
		{copy: publish.Copy{From: "admin", Keys: []string{"kubeconfig"}}, root: "ca"},
		{copy: publish.Copy{From: "ssh", Keys: []string{"authorized_keys"}}, root: "ssh"},
		{copy: publish.Copy{From: "sa", Rename: map[string]string{"signing.key": "sa.key"}}, root: "sa"},
		{copy: publish.Copy{From: "seed"}, root: "seed"},
		{copy: publish.Copy{From: "encryption"}, root: "encryption", edit: func(s *corev1.Secret) { s.Annotations = nil }},
		{copy: publish.Copy{From: "encryption"}, root: "encryption", edit: func(s *corev1.Secret) { s.Labels = nil }},
	} {
		w := newWorld(t)
		w.specs = append(w.specs, seedSpec())
		w.generate()
		w.publish(c.copy)
		if c.edit != nil {
			w.edit(c.copy.From, c.edit)
		}
		before := w.get(c.copy.From)
		w.onStore(secretsmanager.NewMemoryStore())
		w.generate()
		_, err := w.try(c.copy)
		requireUnknownRoot(t, err, c.root)
		assert.Equal(t, before, w.get(c.copy.From))
	}
}

func TestAKeyThatARestoredStoreNeverHeldStays(t *testing.T) {
	for _, name := range []string{"ca", "sa", "ssh", "encryption"} {
		w := newWorld(t)
		backup := w.backup()
		w.rotate("1", secretsmanager.PhaseTrust, name)
		w.rotate("1", secretsmanager.PhaseSwitch, name)
		w.publish(publish.Copy{From: name}, publish.Copy{From: "password"})
		before := w.get(name)

		// The restored store rotates on its own, until it is ahead of the copy.
		w.onStore(backup)
		for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseAborted} {
			w.rotate("2", phase, name)
		}
		w.rotate("3", secretsmanager.PhaseTrust, name)
		w.lose("password")
		publication, err := w.try(publish.Copy{From: name}, publish.Copy{From: "password"})
		requireUnknownRoot(t, err, name)
		assert.Equal(t, secretsmanager.ActionUpdate, publication.Entry("password").Action, "the rest of the same set goes on")

		_, err = w.try(publish.Copy{Name: name, From: "web"})
		requireUnknownRoot(t, err, name)
		_, err = w.publisher.Withdraw(t.Context(), nil)
		requireUnknownRoot(t, err, name)
		assert.Equal(t, before, w.get(name))
	}
}

func TestTheLastCopyOfARootsKeyIsPrunedOnlyByName(t *testing.T) {
	for _, firstVersion := range []bool{false, true} {
		w := newWorld(t)
		w.publish(publish.Copy{From: "encryption"}, publish.Copy{From: "ssh"}, publish.Copy{From: "ca"}, publish.Copy{From: "web"}, publish.Copy{From: "password"})
		for _, name := range []string{"encryption", "ssh", "ca", "web"} {
			if firstVersion {
				w.edit(name, asFirstVersion)
			}
		}
		w.specs = []secretsmanager.Spec{secretsmanager.BasicAuthSpec{Name: "password"}}
		_, err := w.manager.Cleanup(t.Context(), w.specs, "ca", "intermediate", "sa", "ssh", "encryption")
		require.NoError(t, err)
		w.generate()

		deleted, err := w.publish(w.all(publish.Copy{})...).Prune(t.Context(), nil)
		requireUnknownRoot(t, err, "encryption")
		assert.Equal(t, []string{"ca", "web"}, deleted)
		for _, root := range []string{"encryption", "ssh"} {
			deleted, err = w.publisher.Abandon(t.Context(), root)
			require.NoError(t, err)
			assert.Equal(t, []string{root}, deleted)
		}
		w.settled(w.all(publish.Copy{})...)
	}
}

func TestAbandonLetsANewRootIn(t *testing.T) {
	w := newWorld(t)
	w.publish(w.all(publish.Copy{})...)
	w.onStore(secretsmanager.NewMemoryStore())
	w.generate()
	roots := []string{"ca", "intermediate", "sa", "ssh", "encryption"}
	for _, root := range roots {
		_, err := w.try(w.all(publish.Copy{})...)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
		deleted, err := w.publisher.Abandon(t.Context(), root)
		require.NoError(t, err)
		assert.NotEmpty(t, deleted)
	}
	w.publish(w.all(publish.Copy{})...)
	for _, root := range roots {
		deleted, err := w.publisher.Abandon(t.Context(), root)
		require.NoError(t, err)
		assert.Empty(t, deleted, "repeating it takes nothing of the new root")
	}
}

func TestAnOutageOfTheSourcePrunesNoRoot(t *testing.T) {
	w := newWorld(t)
	w.publish(publish.Copy{From: "sa"})
	w.source.FailAt(storetest.All, 1, storetest.Crash)
	_, err := w.publisher.Withdraw(t.Context(), nil)
	require.ErrorIs(t, err, storetest.ErrInjected)
	_, err = w.publisher.Abandon(t.Context(), "sa")
	require.ErrorIs(t, err, storetest.ErrInjected)
	_, err = w.publisher.Adoptions(t.Context(), w.specs...)
	require.ErrorIs(t, err, storetest.ErrInjected)
	assert.NotEmpty(t, w.data("sa"))
}

func TestCopiesOfRootsFollowRotationsAndHeal(t *testing.T) {
	w := newWorld(t)
	w.specs = append(w.specs, seedSpec())
	w.generate()
	w.publish(w.all(publish.Copy{})...)
	roots := []string{"ca", "sa", "ssh", "encryption", "seed"}
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch} {
		w.rotate("1", phase, roots...)
		w.publish(w.all(publish.Copy{})...)
	}
	w.edit("sa", func(s *corev1.Secret) { s.Data["signing.key"] = []byte("garbage") })
	w.publish(w.all(publish.Copy{})...)
	assert.Equal(t, w.result.Data("sa"), w.data("sa"))
}

// rewriting stands for an admission webhook.
type rewriting struct {
	secretsmanager.Store
	change func(*corev1.Secret)
}

func (r rewriting) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	secret = secret.DeepCopy()
	r.change(secret)
	return r.Store.Create(ctx, secret)
}

func TestAWebhookThatChangesACopyIsNamed(t *testing.T) {
	for message, c := range map[string]struct {
		change func(*corev1.Secret)
		action secretsmanager.Action
	}{
		`label "team" of "web"`:       {func(s *corev1.Secret) { s.Labels["team"] = "theirs" }, secretsmanager.ActionCreate},
		`annotation "url" of "web"`:   {func(s *corev1.Secret) { delete(s.Annotations, "url") }, secretsmanager.ActionCreate},
		`data key "tls.key" of "web"`: {func(s *corev1.Secret) { s.Data["tls.key"] = nil }, secretsmanager.ActionFail},
	} {
		w := worldOn(t, rewriting{secretsmanager.NewMemoryStore(), c.change})
		publication, err := w.try(publish.Copy{From: "web", Labels: map[string]string{"team": "ours"}, Annotations: map[string]string{"url": ""}})
		require.ErrorContains(t, err, message)
		assert.Equal(t, c.action, publication.Entry("web").Action)
		assert.Equal(t, 1, w.target.Calls(storetest.Writes))
	}
}

func TestAPanicInAStoreReachesTheCaller(t *testing.T) {
	w := worldOn(t, rewriting{secretsmanager.NewMemoryStore(), func(*corev1.Secret) { panic("a bug") }})
	assert.PanicsWithValue(t, "a bug", func() { _, _ = w.try(w.all(publish.Copy{})...) })
}

func TestPublishingAndPruningManyRootsListTheSourceOnce(t *testing.T) {
	w := newWorld(t)
	for _, source := range []publish.Source{w.manager, w.source} {
		publisher, err := publish.New("test", source, secretsmanager.NewMemoryStore())
		require.NoError(t, err)
		w.source.Reset()
		_, err = publisher.Publish(t.Context(), nil, w.all(publish.Copy{})...)
		require.NoError(t, err)
		assert.Equal(t, 1, w.source.Calls(storetest.List))
		_, err = publisher.Withdraw(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, 2, w.source.Calls(storetest.List))
	}
}

func TestARootThatTheManagerRefusesIsNotPublished(t *testing.T) {
	w := newWorld(t)
	leaked := w.result.Secret("sa")
	w.rotate("1", secretsmanager.PhaseTrust, "sa")
	require.NoError(t, w.source.Delete(t.Context(), w.result.Secret("sa")))
	_, err := w.source.Create(t.Context(), leaked)
	require.NoError(t, err)
	for _, source := range []publish.Source{w.manager, w.source} {
		publisher, err := publish.New("test", source, secretsmanager.NewMemoryStore())
		require.NoError(t, err)
		for _, result := range []*secretsmanager.Result{w.result, nil} {
			publication, err := publisher.Publish(t.Context(), result, w.all(publish.Copy{})...)
			var root *secretsmanager.RootError
			require.ErrorAs(t, err, &root)
			assert.Equal(t, secretsmanager.ReasonRolledBack, root.Reason)
			assert.Equal(t, secretsmanager.ActionFail, publication.Entry("sa").Action)
		}
	}
}

func TestAllTakesTheLargestSet(t *testing.T) {
	w := newWorld(t)
	w.specs = []secretsmanager.Spec{secretsmanager.CASpec{Name: "ca"}}
	for i := 1; i < 10_000; i++ {
		w.specs = append(w.specs, secretsmanager.BundleSpec{Name: fmt.Sprint("trust-", i), CAs: []string{"ca"}})
	}
	w.generate()
	assert.Len(t, w.publish(w.all(publish.Copy{})...).Entries, 10_001)
}

func TestACAsKeyStaysIfTheStoreHasOnlyItsCertificate(t *testing.T) {
	w := newWorld(t)
	w.publish(publish.Copy{From: "ca", Keys: []string{"ca.crt", "ca.key"}})
	w.onStore(secretsmanager.NewMemoryStore())
	_, err := w.manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: w.specs[0], Data: secretsmanager.Material{"ca.crt": w.data("ca")["ca.crt"]}})
	require.NoError(t, err)
	_, err = w.publisher.Publish(t.Context(), nil, publish.Copy{From: "ca"})
	requireUnknownRoot(t, err, "ca")
}
