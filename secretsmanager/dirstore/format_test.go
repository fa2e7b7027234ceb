package dirstore_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

func sample(t testing.TB) string {
	t.Helper()
	raw, err := os.ReadFile("testdata/format1/sample.json")
	require.NoError(t, err)
	return strings.ReplaceAll(string(raw), "\r", "")
}

// plant returns a store whose file sample.json has this content.
func plant(t *testing.T, content string) (store secretsmanager.Store, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "sample.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return open(t, filepath.Dir(path)), path
}

func TestFormat1(t *testing.T) {
	want := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: "sample", UID: "6N3WQXJ4KZ2HTM7BVR5CYDAF2E", ResourceVersion: "P4LSG7UE2XWN5ZQH3JKA6MBRTC",
			Labels:          map[string]string{secretsmanager.IdentityLabel: "set"},
			Annotations:     map[string]string{"example.com/note": "größe"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Cluster", Name: "one", UID: "1234"}},
		},
		Type: "example.com/sample", Immutable: new(true), Data: map[string][]byte{"token": []byte("hunter2\n")},
	}
	crlf := strings.ReplaceAll(sample(t), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	require.NoError(t, err)
	for name, content := range map[string]string{"as written": sample(t), "CRLF": crlf, "BOM": "\ufeff" + crlf, "UTF-16": utf16} {
		store, path := plant(t, content)
		got, err := store.Get(t.Context(), "sample")
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)

		got, err = store.Update(t.Context(), got)
		require.NoError(t, err)
		written, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, strings.Replace(sample(t), want.ResourceVersion, got.ResourceVersion, 1), string(written))
	}
}

func TestDamagedFiles(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(sample(t), from, to, 1) }
	for name, c := range map[string]struct {
		content, message string
		stub             bool
	}{
		"empty":            {"", "not valid JSON", true},
		"cut short":        {sample(t)[:len(sample(t))-9], "not valid JSON", true},
		"zeroed":           {strings.Repeat("\x00", 400), "not valid JSON", true},
		"bad base64":       {edit("Mgo=", "Mg!="), "not base64", true},
		"newer":            {edit(`"format": 1`, `"format": 2`), "newer format 2", false},
		"newer, new shape": {`{"data": [1], "labels": 7, "format": 2}`, "newer format 2", false},
		"no format":        {edit(`"format": 1,`, ``), "no format number", false},
		"too large":        {sample(t) + strings.Repeat(" ", 4<<20), "limit of 4 MiB", false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			store, path := plant(t, c.content)
			sound := create(t, store, "sound", "1")
			_, err := store.Get(ctx, "sample")
			var damaged *secretsmanager.DamagedError
			require.ErrorAs(t, err, &damaged)
			require.ErrorContains(t, err, c.message)
			require.NotErrorIs(t, err, secretsmanager.ErrNotFound)
			assert.NotContains(t, err.Error(), "aHVudGVy")
			require.Equal(t, c.stub, damaged.Stub != nil)

			list, err := store.List(ctx, "set")
			assert.Equal(t, []*corev1.Secret{sound}, list)
			assert.Equal(t, errors.Join(damaged), err)

			before := snapshot(t, path)
			guess := secret("sample", "new")
			_, err = store.Create(ctx, guess)
			require.ErrorIs(t, err, secretsmanager.ErrConflict)
			guess.UID, guess.ResourceVersion = "6N3WQXJ4KZ2HTM7BVR5CYDAF2E", "P4LSG7UE2XWN5ZQH3JKA6MBRTC"
			_, err = store.Update(ctx, guess)
			require.Error(t, err)
			require.Error(t, store.Delete(ctx, guess))
			assert.Equal(t, before, snapshot(t, path))
		})
	}
}

func TestStubIsGoodOnlyForTheDamagedBytes(t *testing.T) {
	ctx := t.Context()
	store, path := plant(t, "{")
	save := func(content string) { require.NoError(t, os.WriteFile(path, []byte(content), 0o600)) }
	_, err := store.Get(ctx, "sample")
	var damaged *secretsmanager.DamagedError
	require.ErrorAs(t, err, &damaged)

	save(sample(t))
	_, err = store.Update(ctx, damaged.Stub)
	require.ErrorIs(t, err, secretsmanager.ErrConflict, "the file was restored meanwhile")

	save("{")
	_, err = store.Update(ctx, damaged.Stub)
	require.NoError(t, err)
	_, err = store.Get(ctx, "sample")
	require.NoError(t, err)

	save("{")
	require.NoError(t, store.Delete(ctx, damaged.Stub))
	assert.NoFileExists(t, path)
}

func TestStrayFilesAreNeitherListedNorOverwritten(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := open(t, dir)
	manager, err := secretsmanager.New(store)
	require.NoError(t, err)
	_, err = manager.Generate(ctx, secretsmanager.CASpec{Name: "ca"})
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "folder.json"), 0o700))
	for name, content := range map[string]string{"notes": `{"password": "aHVudGVy"}`, "list": `[1]`, "package": `{"version": "1.0", "format": "esm"}`} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+".json"), []byte(content), 0o600))
	}

	_, err = store.List(ctx, secretsmanager.DefaultIdentity)
	require.NoError(t, err)
	_, err = secretsmanager.Copy(ctx, secretsmanager.NewMemoryStore(), store, "")
	require.NoError(t, err)
	for _, name := range []string{"folder", "notes", "list", "package"} {
		_, err = store.Get(ctx, name)
		var damaged *secretsmanager.DamagedError
		require.ErrorAs(t, err, &damaged)
		assert.Nil(t, damaged.Stub)
		require.ErrorContains(t, err, "not a file of this store")
		assert.NotContains(t, err.Error(), "aHVudGVy")
		_, err = store.Create(ctx, secret(name, "new"))
		require.ErrorIs(t, err, secretsmanager.ErrConflict)
	}
}
