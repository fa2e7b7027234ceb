package storetest

import (
	"bytes"
	"context"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// fullSecret sets each field that a store keeps. No cluster knows the kind of its owner, so a
// garbage collector leaves it alone.
func fullSecret(name string) *corev1.Secret {
	secret := newSecret(name, "line one\r\nline two\n")
	secret.Labels["example.com/team"] = "blue"
	secret.Annotations = map[string]string{"example.com/note": "\"größe\": <1>\n\\ ", "example.com/empty": ""}
	secret.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "storetest.example.com/v1", Kind: "Owner", Name: "owner",
		UID: "0b1f6f0e-7d0c-4f0e-9c55-2f4f3f6f7a01", Controller: new(true),
	}}
	secret.Data["empty"] = []byte{}
	secret.Data["planekeys.state"] = []byte(`{"format":1}`)
	for b := range 256 {
		secret.Data["every_Byte.bin"] = append(secret.Data["every_Byte.bin"], byte(b))
	}
	return secret
}

func checkMissing(s *subject) {
	s.lacks("absent")
	s.lists(identity)
	gone := s.create(newSecret("gone", "1"))
	require.NoError(s, s.store.Delete(s.ctx, gone), "Delete")
	s.lacks("gone")
	_, err := s.store.Update(s.ctx, withValue(gone, "2"))
	require.ErrorIs(s, err, secretsmanager.ErrNotFound, "Update of a deleted Secret")
	require.ErrorIs(s, s.store.Delete(s.ctx, gone), secretsmanager.ErrNotFound, "Delete of a deleted Secret")
	s.lacks("gone")
	s.lists(identity)
}

func checkRoundTrip(s *subject) {
	stored := s.create(fullSecret("full"))
	s.holds(stored)
	s.lists(identity, stored)
	// What List returns must be good for a write.
	listed, err := s.store.List(s.ctx, identity)
	require.NoError(s, err, "List")
	require.Len(s, listed, 1, "List")
	s.holds(s.update(withValue(listed[0], "2")))
}

func checkShapes(s *subject) {
	typed := newSecret("typed", "")
	typed.Type = corev1.SecretTypeTLS
	typed.Data = map[string][]byte{corev1.TLSCertKey: []byte("certificate"), corev1.TLSPrivateKeyKey: []byte("key")}
	immutable := newSecret("immutable", "fixed")
	immutable.Immutable = new(true)
	empty := newSecret("empty", "")
	empty.Data = nil
	large := newSecret("large", "")
	large.Data["value"] = bytes.Repeat([]byte{0xff, 0}, 128<<10)
	unlabelled := newSecret("unlabelled", "1")
	unlabelled.Labels = nil

	for _, secret := range []*corev1.Secret{typed, immutable, empty, large, unlabelled} {
		stored := s.create(secret)
		s.holds(stored)
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, "example.com/seen", "yes")
		stored = s.update(stored)
		s.holds(stored)
		require.NoError(s, s.store.Delete(s.ctx, stored), "Delete %q", secret.Name)
		s.lacks(secret.Name)
	}
}

func checkNames(s *subject) {
	stem := strings.Repeat(strings.Repeat("n", 62)+".", 4)
	var all []*corev1.Secret
	for _, name := range []string{"0", "ca", "ca-bundle", "ca.json", "ca.lock", "ca.tmp", stem + "a", stem + "b"} {
		all = append(all, s.create(newSecret(name, name)))
	}
	for _, secret := range all {
		s.holds(secret)
	}
	s.lists(identity, all...)
}

func checkCreateIfAbsent(s *subject) {
	first := s.create(newSecret("taken", "first"))
	rival := newSecret("taken", "second")
	rival.Labels[secretsmanager.IdentityLabel] = "other"
	for _, secret := range []*corev1.Secret{newSecret("taken", "second"), rival, withValue(first, "second")} {
		_, err := s.store.Create(s.ctx, secret)
		require.ErrorIs(s, err, secretsmanager.ErrConflict, "Create of a name that is taken")
	}
	s.holds(first)

	copied := first.DeepCopy()
	copied.Name = "copied"
	require.NotEqual(s, first.UID, s.create(copied).UID, "Create must ignore the argument's UID")
}

func checkUpdateReplaces(s *subject) {
	secret := withValue(s.create(fullSecret("replaced")), "2")
	delete(secret.Labels, "example.com/team")
	delete(secret.Annotations, "example.com/note")
	secret.OwnerReferences = nil
	s.holds(s.update(secret))
	got := s.get("replaced")
	require.NotContains(s, got.Labels, "example.com/team", "Update must remove labels")
	require.NotContains(s, got.Annotations, "example.com/note", "Update must remove annotations")
	s.lists(identity, got)
}

// refusesStale checks that a version which is no longer the stored one can change nothing.
func (s *subject) refusesStale(stale, current *corev1.Secret, why string) {
	_, err := s.store.Update(s.ctx, withValue(stale, "stale"))
	require.ErrorIs(s, err, secretsmanager.ErrConflict, "Update with %s", why)
	require.ErrorIs(s, s.store.Delete(s.ctx, stale), secretsmanager.ErrConflict, "Delete with %s", why)
	s.holds(current)
}

func checkStaleWrites(s *subject) {
	first := s.create(newSecret("contested", "a"))
	second := s.update(withValue(first, "b"))
	s.refusesStale(first, second, "an old version")
	third := s.update(withValue(second, "a"))
	s.refusesStale(first, third, "an old version of the same content")
}

func checkWritesNeedVersion(s *subject) {
	stored := s.create(newSecret("guarded", "1"))
	blind := withValue(stored, "2")
	blind.ResourceVersion = ""
	_, err := s.store.Update(s.ctx, blind)
	s.plainError(err, "Update without a ResourceVersion")
	s.plainError(s.store.Delete(s.ctx, blind), "Delete without a ResourceVersion")
	s.holds(stored)
}

// plainError requires an error that a caller would not take for a fact about the secret.
func (s *subject) plainError(err error, what string) {
	require.Error(s, err, what)
	require.NotErrorIs(s, err, secretsmanager.ErrNotFound, what)
	require.NotErrorIs(s, err, secretsmanager.ErrConflict, what)
	require.NotErrorAs(s, err, new(*secretsmanager.DamagedError), what)
}

func checkRecreate(s *subject) {
	first := s.create(newSecret("reborn", "1"))
	require.NoError(s, s.store.Delete(s.ctx, first), "Delete")
	second := s.create(newSecret("reborn", "1"))
	require.NotEqual(s, first.UID, second.UID, "each creation must get a new UID")
	s.refusesStale(first, second, "the version of a deleted namesake")
	first.ResourceVersion = second.ResourceVersion
	s.refusesStale(first, second, "the UID of a deleted namesake")
}

func checkListByIdentity(s *subject) {
	const other = identity + "-other"
	mine, moved := s.create(newSecret("mine", "1")), s.create(newSecret("moved", "2"))
	theirs := newSecret("theirs", "3")
	theirs.Labels[secretsmanager.IdentityLabel] = other
	theirs = s.create(theirs)
	bare := newSecret("bare", "4")
	bare.Labels = nil
	bare = s.create(bare)
	s.lists(identity, mine, moved)
	s.lists(other, theirs)
	s.lists("nobody")
	s.holds(theirs)
	s.holds(bare)

	moved.Labels[secretsmanager.IdentityLabel] = other
	moved = s.update(moved)
	metav1.SetMetaDataLabel(&bare.ObjectMeta, secretsmanager.IdentityLabel, identity)
	bare = s.update(bare)
	require.NoError(s, s.store.Delete(s.ctx, mine), "Delete")
	s.lists(identity, bare)
	s.lists(other, theirs, moved)
}

func checkIsolation(s *subject) {
	scribble := func(secret *corev1.Secret) {
		secret.Data["value"][0]++
		secret.Data["scribble"] = []byte("x")
		secret.Labels["example.com/team"] = "scribble"
		secret.Annotations["example.com/note"] = "scribble"
		secret.OwnerReferences[0].Name = "scribble"
	}
	argument := fullSecret("isolated")
	for _, write := range []func(*corev1.Secret) *corev1.Secret{s.create, s.update} {
		before := argument.DeepCopy()
		stored := write(argument)
		require.Equal(s, before, argument, "a write must not change its argument")
		want := stored.DeepCopy()
		scribble(argument)
		scribble(stored)
		scribble(s.get("isolated"))
		s.holds(want)
		s.lists(identity, want)
		argument = withValue(want, "next")
	}
}

func checkCancelled(s *subject) {
	stored := s.create(newSecret("kept", "1"))
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.store.Get(ctx, "kept")
	s.plainError(err, "Get with a cancelled context")
	_, err = s.store.Create(ctx, newSecret("late", "1"))
	s.plainError(err, "Create with a cancelled context")
	_, err = s.store.Update(ctx, withValue(stored, "2"))
	s.plainError(err, "Update with a cancelled context")
	s.plainError(s.store.Delete(ctx, stored), "Delete with a cancelled context")
}
