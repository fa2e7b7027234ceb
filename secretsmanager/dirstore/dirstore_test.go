package dirstore_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func open(t testing.TB, dir string) secretsmanager.Store {
	t.Helper()
	store, err := dirstore.New(dir)
	require.NoError(t, err)
	return store
}

func secret(name, value string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: "set"}},
		Data:       map[string][]byte{"value": []byte(value)},
	}
}

func create(t testing.TB, store secretsmanager.Store, name, value string) *corev1.Secret {
	t.Helper()
	stored, err := store.Create(t.Context(), secret(name, value))
	require.NoError(t, err)
	return stored
}

func files(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// snapshot describes all that is in or below dir.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		content, _ := os.ReadFile(path)
		all[path] = fmt.Sprint(info.Mode(), info.ModTime(), string(content))
		return err
	}))
	return all
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) secretsmanager.Store { return open(t, filepath.Join(t.TempDir(), "state")) })
}

func TestNewRefusesWhatIsNoDirectory(t *testing.T) {
	_, err := dirstore.New("")
	require.ErrorContains(t, err, "not named")
	_, err = dirstore.New("testdata/format1/sample.json")
	require.ErrorContains(t, err, "sample.json is not a directory")
}

func TestLayoutAndModes(t *testing.T) {
	long := strings.Repeat("n", 253)
	empty, shared := t.TempDir(), t.TempDir()
	require.NoError(t, os.Chmod(empty, 0o755))
	for _, dir := range []string{filepath.Join(t.TempDir(), "out", "state"), empty} {
		store := open(t, dir)
		create(t, store, "ca", "1")
		create(t, store, long, "2")
		assert.Equal(t, []string{".lock", "ca.json", long + ".j"}, files(t, dir))
		if runtime.GOOS == "windows" {
			return
		}
		for path, state := range snapshot(t, dir) {
			assert.Equal(t, map[bool]string{true: "drwx------", false: "-rw-------"}[path == dir], state[:10], path)
		}
	}

	require.NoError(t, os.Chmod(shared, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(shared, "README"), nil, 0o600))
	create(t, open(t, shared), "ca", "1")
	assert.Equal(t, "drwxr-xr-x", snapshot(t, shared)[shared][:10], "a directory that others use keeps its mode")
}

func TestReadsAndRefusedWritesTouchNothing(t *testing.T) {
	ctx, parent := t.Context(), t.TempDir()
	dir := filepath.Join(parent, "state")
	stale := secret("ca", "stale")
	stale.ResourceVersion = "1"
	for _, want := range []error{secretsmanager.ErrNotFound, secretsmanager.ErrConflict} {
		before, store := snapshot(t, parent), open(t, dir)
		_, err := store.List(ctx, "set")
		require.NoError(t, err)
		_, err = store.Get(ctx, "absent")
		require.ErrorIs(t, err, secretsmanager.ErrNotFound)
		_, err = store.Update(ctx, stale)
		require.ErrorIs(t, err, want)
		require.ErrorIs(t, store.Delete(ctx, stale), want)
		assert.Equal(t, before, snapshot(t, parent))
		_, _ = store.Create(ctx, secret("ca", "1"))
	}
}

func TestBadNamesAndSizesAreRefused(t *testing.T) {
	ctx, parent := t.Context(), t.TempDir()
	outside := create(t, open(t, parent), "outside", "1")
	before, store := snapshot(t, parent), open(t, filepath.Join(parent, "state"))
	for _, name := range []string{"", ".", "..", "../outside", `..\outside`, filepath.Join(parent, "outside"), "a/b", "CA", "a\x00", "a\n", strings.Repeat("n", 254)} {
		outside.Name = name
		_, errGet := store.Get(ctx, name)
		_, errCreate := store.Create(ctx, outside)
		_, errUpdate := store.Update(ctx, outside)
		for _, err := range []error{errGet, errCreate, errUpdate, store.Delete(ctx, outside)} {
			require.ErrorContains(t, err, "secret name", "%q", name)
		}
	}
	_, err := store.Create(ctx, secret("large", strings.Repeat("x", 3<<20)))
	require.ErrorContains(t, err, "limit of 4 MiB")
	assert.Equal(t, before, snapshot(t, parent))
	create(t, store, "large", strings.Repeat("x", 1<<20))
}

func TestOtherFilesAreLeftAloneAndLeftoversRemoved(t *testing.T) {
	dir := t.TempDir()
	others := []string{"._ca.json", "ca copy.json", "ca.j", "ca.json.bak", "ca.json~", "notes"}
	for _, name := range append(others, ".planekeys-tmp-KILLED") {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("{"), 0o600))
	}
	store := open(t, dir)
	create(t, store, "ca", "1")
	list, err := store.List(t.Context(), "set")
	require.NoError(t, err)
	assert.Len(t, list, 1)
	assert.ElementsMatch(t, append(others, ".lock", "ca.json"), files(t, dir))
}

func TestChangesBehindTheStoreAreSeen(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	store, path := open(t, dir), filepath.Join(dir, "ca.json")
	create(t, store, "ca", "1")
	raw, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(raw), "MQ==", "Mg==", 1)), 0o600))
	list, err := store.List(t.Context(), "set")
	require.NoError(t, err)
	assert.Equal(t, "2", string(list[0].Data["value"]))

	require.NoError(t, os.RemoveAll(dir))
	list, err = store.List(t.Context(), "set")
	require.NoError(t, err)
	assert.Empty(t, list)
	create(t, store, "ca", "3")
}

func TestWaitForTheLockHonoursTheContext(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	stored := create(t, store, "ca", "1")
	lock := flock.New(filepath.Join(dir, ".lock"))
	require.NoError(t, lock.Lock())

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := store.Update(ctx, stored)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	got, err := store.Get(t.Context(), "ca")
	require.NoError(t, err, "readers do not wait")
	assert.Equal(t, stored, got)
	assert.Equal(t, []string{".lock", "ca.json"}, files(t, dir))

	require.NoError(t, lock.Unlock())
	require.NoError(t, store.Delete(t.Context(), stored))
}

func TestFormattingShowsNoSecret(t *testing.T) {
	store := open(t, t.TempDir())
	create(t, store, "ca", "hunter2")
	assert.NotRegexp(t, "hunter2|aHVudGVyMg|104 117|0x68, 0x75", fmt.Sprintf("%v %+v %#v %s", store, store, store, store))
}
