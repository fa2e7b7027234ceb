// Package storetest helps to test a [secretsmanager.Store], and code that uses one.
//
// The author of a store calls [Run], which checks it against the contract:
//
//	func TestContract(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) secretsmanager.Store { return newEmptyStore(t) })
//	}
//
// The user of a store calls [Wrap] to count calls, to make them fail, and to serve stale lists.
package storetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// Run checks a store against the contract of [secretsmanager.Store], concurrent use included.
// Each check is a subtest, for which newStore must return an empty store.
//
// Run asks for nothing that Kubernetes refuses: names are DNS subdomains, a type never changes, an
// immutable Secret keeps its data, and each update changes something. A store may add labels and
// annotations of its own, and its lists may lag by up to 20 seconds.
func Run(t *testing.T, newStore func(t *testing.T) secretsmanager.Store) {
	t.Helper()
	for _, c := range checks() {
		t.Run(c.name, func(t *testing.T) {
			c.run(&subject{TestingT: t, ctx: t.Context(), store: newStore(t), lag: 20 * time.Second})
		})
	}
}

type check struct {
	name string
	run  func(*subject)
}

func checks() []check {
	return []check{
		{"Missing", checkMissing},
		{"RoundTrip", checkRoundTrip},
		{"Shapes", checkShapes},
		{"Names", checkNames},
		{"CreateIfAbsent", checkCreateIfAbsent},
		{"UpdateReplaces", checkUpdateReplaces},
		{"StaleWrites", checkStaleWrites},
		{"WritesNeedVersion", checkWritesNeedVersion},
		{"Recreate", checkRecreate},
		{"ListByIdentity", checkListByIdentity},
		{"Isolation", checkIsolation},
		{"Cancelled", checkCancelled},
		{"Printing", checkPrinting},
		{"RacingCreates", checkRacingCreates},
		{"RacingUpdates", checkRacingUpdates},
		{"UpdateRacesDelete", checkUpdateRacesDelete},
		{"IndependentWriters", checkIndependentWriters},
	}
}

const identity = "storetest"

// subject is a store under test. Its methods fail the check on an error.
type subject struct {
	require.TestingT
	ctx   context.Context
	store secretsmanager.Store
	lag   time.Duration
}

func newSecret(name, value string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: identity}},
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{"value": []byte(value)},
	}
}

func withValue(secret *corev1.Secret, value string) *corev1.Secret {
	changed := secret.DeepCopy()
	changed.Data = map[string][]byte{"value": []byte(value)}
	return changed
}

func (s *subject) create(secret *corev1.Secret) *corev1.Secret {
	stored, err := s.store.Create(s.ctx, secret)
	require.NoError(s, err, "Create %q", secret.Name)
	s.sameContent(secret, stored)
	require.NotEmpty(s, stored.ResourceVersion, "Create must return a ResourceVersion")
	require.NotEmpty(s, stored.UID, "Create must return a UID")
	return stored
}

func (s *subject) update(secret *corev1.Secret) *corev1.Secret {
	stored, err := s.store.Update(s.ctx, secret)
	require.NoError(s, err, "Update %q", secret.Name)
	s.sameContent(secret, stored)
	require.NotEmpty(s, stored.ResourceVersion, "Update must return a ResourceVersion")
	require.NotEqual(s, secret.ResourceVersion, stored.ResourceVersion, "Update must give a new ResourceVersion")
	require.Equal(s, secret.UID, stored.UID, "Update must keep the UID")
	return stored
}

func (s *subject) get(name string) *corev1.Secret {
	secret, err := s.store.Get(s.ctx, name)
	require.NoError(s, err, "Get %q", name)
	require.NotNil(s, secret, "Get %q", name)
	return secret
}

// holds checks that the store has this very version of a Secret.
func (s *subject) holds(want *corev1.Secret) {
	got := s.get(want.Name)
	s.sameContent(want, got)
	require.Equal(s, version(want), version(got), "Get must return the last write")
}

func (s *subject) lacks(name string) {
	_, err := s.store.Get(s.ctx, name)
	require.ErrorIs(s, err, secretsmanager.ErrNotFound, "Get %q", name)
}

// lists waits until List returns exactly these versions.
func (s *subject) lists(identity string, want ...*corev1.Secret) {
	deadline := time.Now().Add(s.lag)
	for {
		got, err := s.store.List(s.ctx, identity)
		require.NoError(s, err, "List %q", identity)
		if !assert.ElementsMatch(quiet{}, versions(want), versions(got)) && time.Now().Before(deadline) {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		require.ElementsMatch(s, versions(want), versions(got), "List %q", identity)
		byName := map[string]*corev1.Secret{}
		for _, secret := range got {
			byName[secret.Name] = secret
		}
		for _, secret := range want {
			s.sameContent(secret, byName[secret.Name])
		}
		return
	}
}

type quiet struct{}

func (quiet) Errorf(string, ...any) {}

func version(secret *corev1.Secret) [3]string {
	return [3]string{secret.Name, string(secret.UID), secret.ResourceVersion}
}

func versions(secrets []*corev1.Secret) [][3]string {
	all := make([][3]string, len(secrets))
	for i, secret := range secrets {
		all[i] = version(secret)
	}
	return all
}

// sameContent compares the fields that a store keeps. Nil and empty count as equal.
func (s *subject) sameContent(want, got *corev1.Secret) {
	require.NotNil(s, got, "secret %q", want.Name)
	require.Equal(s, want.Name, got.Name, "name")
	require.Equal(s, want.Type, got.Type, "type of %q", want.Name)
	require.Equal(s, text(want.Data), text(got.Data), "data of %q", want.Name)
	require.Equal(s, isImmutable(want), isImmutable(got), "immutable flag of %q", want.Name)
	require.ElementsMatch(s, want.OwnerReferences, got.OwnerReferences, "owner references of %q", want.Name)
	require.Subset(s, pairs(got.Labels), pairs(want.Labels), "labels of %q", want.Name)
	require.Subset(s, pairs(got.Annotations), pairs(want.Annotations), "annotations of %q", want.Name)
}

func isImmutable(secret *corev1.Secret) bool { return secret.Immutable != nil && *secret.Immutable }

func text(data map[string][]byte) map[string]string {
	out := make(map[string]string, len(data))
	for key, value := range data {
		out[key] = string(value)
	}
	return out
}

func pairs(m map[string]string) [][2]string {
	out := make([][2]string, 0, len(m))
	for key, value := range m {
		out = append(out, [2]string{key, value})
	}
	return out
}
