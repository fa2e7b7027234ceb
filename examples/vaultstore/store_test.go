package vaultstore_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	vault "github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/examples/vaultstore"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const identity = "test"

// server is a Vault with an administrator, and a user who has exactly policy.hcl.
type server struct{ admin, user *vault.Client }

func connect(t testing.TB, address, token string, transport http.RoundTripper) *vault.Client {
	client, err := vault.NewClient(&vault.Config{
		Address: address, HttpClient: &http.Client{Transport: transport},
		MaxRetries: 2, MinRetryWait: time.Millisecond, MaxRetryWait: time.Millisecond,
	})
	require.NoError(t, err)
	client.SetToken(token)
	client.ClearNamespace()
	return client
}

func start(t testing.TB) server {
	address, token := fmt.Sprint("127.0.0.1:", testenv.FreePort(t)), rand.Text()
	dir := t.TempDir()
	// The cluster port would otherwise be the next one up, which FreePort keeps for itself.
	require.NoError(t, os.WriteFile(dir+"/config.hcl", []byte("disable_clustering = true"), 0o600))
	cmd := exec.Command(testenv.Program(t, "vault"), "server", "-dev", "-dev-no-store-token",
		"-dev-listen-address="+address, "-dev-root-token-id="+token, "-config="+dir+"/config.hcl")
	cmd.Env = []string{"CHECKPOINT_DISABLE=1", "HOME=" + dir}
	process := testenv.StartCommand(t, cmd)
	transport := &http.Transport{MaxIdleConnsPerHost: 32}
	admin := connect(t, "http://"+address, token, transport)
	testenv.Await(t, process, func() error {
		_, err := vaultstore.New(t.Context(), admin, "secret", "planekeys")
		return err
	})

	policy, err := os.ReadFile("policy.hcl")
	require.NoError(t, err)
	require.NoError(t, admin.Sys().PutPolicy("planekeys", string(policy)))
	login, err := admin.Auth().Token().Create(&vault.TokenCreateRequest{Policies: []string{"planekeys"}, NoDefaultPolicy: true})
	require.NoError(t, err)
	return server{admin, connect(t, admin.Address(), login.Auth.ClientToken, transport)}
}

// open returns an empty store, and its prefix with a final slash.
func open(t testing.TB, client *vault.Client) (*vaultstore.Store, string) {
	prefix := "planekeys/" + rand.Text() + "/"
	store, err := vaultstore.New(t.Context(), client, "secret", prefix)
	require.NoError(t, err)
	return store, prefix
}

func newSecret(name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: identity}},
		Data:       map[string][]byte{"tls.key": []byte(rand.Text())},
	}
}

func create(t testing.TB, store secretsmanager.Store, name string) *corev1.Secret {
	t.Helper()
	stored, err := store.Create(t.Context(), newSecret(name))
	require.NoError(t, err)
	return stored
}

func holds(t *testing.T, store secretsmanager.Store, want *corev1.Secret) {
	t.Helper()
	got, err := store.Get(t.Context(), want.Name)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

// plain requires an error that says nothing about the secret.
func plain(t *testing.T, err error, contains string) {
	t.Helper()
	require.ErrorContains(t, err, contains)
	assert.NotErrorIs(t, err, secretsmanager.ErrNotFound)
	assert.NotErrorIs(t, err, secretsmanager.ErrConflict)
}

// damaged requires that Get and List report "ca" as unreadable, and that Create leaves it alone.
func damaged(t *testing.T, store secretsmanager.Store, contains string) *secretsmanager.DamagedError {
	t.Helper()
	_, err := store.Create(t.Context(), newSecret("ca"))
	require.ErrorIs(t, err, secretsmanager.ErrConflict)
	_, err = store.List(t.Context(), identity)
	plain(t, err, contains)
	_, err = store.Get(t.Context(), "ca")
	plain(t, err, contains)
	var report *secretsmanager.DamagedError
	require.ErrorAs(t, err, &report)
	return report
}

func TestVault(t *testing.T) {
	s := start(t)
	t.Run("Contract", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) secretsmanager.Store {
			store, _ := open(t, s.user)
			return store
		})
	})
	t.Run("SoftDelete", s.softDelete)
	t.Run("Destroy", s.destroy)
	t.Run("VersionsRestart", s.versionsRestart)
	t.Run("ForeignKeys", s.foreignKeys)
	t.Run("OldVersionsAreDropped", s.oldVersionsAreDropped)
	t.Run("Mounts", s.mounts)
	t.Run("Limits", s.limits)
	t.Run("LostReply", s.lostReply)
	t.Run("Printing", s.printing)
	t.Run("Outage", s.outage) // last, since it seals Vault
}

func (s server) printing(t *testing.T) {
	store, _ := open(t, s.user)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s %q", store, store, store, store, *store), s.user.Token())
}

func (s server) outage(t *testing.T) {
	client := connect(t, s.user.Address(), s.user.Token(), &http.Transport{})
	store, _ := open(t, client)
	ca := create(t, store, "ca")
	fails := func(why string) {
		_, listErr := store.List(t.Context(), identity)
		_, getErr := store.Get(t.Context(), "ca")
		_, updateErr := store.Update(t.Context(), ca)
		for _, err := range []error{listErr, getErr, updateErr, store.Delete(t.Context(), ca)} {
			plain(t, err, why)
			assert.NotErrorAs(t, err, new(*secretsmanager.DamagedError))
		}
	}
	client.SetToken("expired")
	fails("permission denied")
	client.SetToken(s.user.Token())
	require.NoError(t, s.admin.Sys().Seal())
	fails("sealed")
}

func (s server) softDelete(t *testing.T) {
	store, prefix := open(t, s.user)
	ca, other := create(t, store, "ca"), create(t, store, "other")
	require.NoError(t, s.admin.KVv2("secret").Delete(t.Context(), prefix+"ca"))
	assert.Nil(t, damaged(t, store, "vault kv undelete").Stub)
	readable, _ := store.List(t.Context(), identity)
	assert.Equal(t, []*corev1.Secret{other}, readable)
	_, err := store.Update(t.Context(), ca)
	plain(t, err, "deleted in Vault")

	require.NoError(t, s.admin.KVv2("secret").Undelete(t.Context(), prefix+"ca", []int{1}))
	holds(t, store, ca)
}

func (s server) destroy(t *testing.T) {
	store, prefix := open(t, s.user)
	create(t, store, "ca")
	require.NoError(t, s.admin.KVv2("secret").Delete(t.Context(), prefix+"ca"))
	require.NoError(t, s.admin.KVv2("secret").Destroy(t.Context(), prefix+"ca", []int{1}))
	stub := damaged(t, store, "destroyed").Stub
	require.NotNil(t, stub)
	stub.Data = newSecret("ca").Data
	repaired, err := store.Update(t.Context(), stub)
	require.NoError(t, err)
	holds(t, store, repaired)
}

func (s server) versionsRestart(t *testing.T) {
	store, prefix := open(t, s.user)
	first := create(t, store, "ca")
	require.NoError(t, s.admin.KVv2("secret").DeleteMetadata(t.Context(), prefix+"ca"))
	second := create(t, store, "ca")
	require.Equal(t, first.ResourceVersion, second.ResourceVersion)
	_, err := store.Update(t.Context(), first)
	require.ErrorIs(t, err, secretsmanager.ErrConflict)
	require.ErrorIs(t, store.Delete(t.Context(), first), secretsmanager.ErrConflict)
	holds(t, store, second)
}

func (s server) foreignKeys(t *testing.T) {
	kv := s.admin.KVv2("secret")
	for _, data := range []map[string]any{{"password": "hunter2"}, {"planekeys": 2}, {"planekeys": 1, "data": "hunter2"}} {
		store, prefix := open(t, s.user)
		_, err := kv.Put(t.Context(), prefix+"ca", data)
		require.NoError(t, err)
		report := damaged(t, store, "another program")
		assert.Nil(t, report.Stub)
		assert.NotContains(t, report.Error(), "hunter2")
		metadata, err := kv.GetMetadata(t.Context(), prefix+"ca")
		require.NoError(t, err)
		assert.Zero(t, metadata.MaxVersions, "the settings of a foreign key changed")
	}

	store, prefix := open(t, s.user)
	_, err := kv.Put(t.Context(), prefix+"folder/ca", map[string]any{"a": "b"})
	require.NoError(t, err)
	require.NoError(t, kv.PutMetadata(t.Context(), prefix+"ca", vault.KVMetadataPutInput{})) // as after a crash in Create
	secrets, err := store.List(t.Context(), identity)
	require.NoError(t, err)
	assert.Empty(t, secrets)
	holds(t, store, create(t, store, "ca"))
}

func (s server) oldVersionsAreDropped(t *testing.T) {
	store, prefix := open(t, s.user)
	kv := s.admin.KVv2("secret")
	secret, err := store.Update(t.Context(), create(t, store, "ca"))
	require.NoError(t, err)
	_, err = kv.GetVersion(t.Context(), prefix+"ca", 1)
	require.ErrorIs(t, err, vault.ErrSecretNotFound)
	_, err = kv.Put(t.Context(), prefix+"ca", map[string]any{"a": "b"})
	require.ErrorContains(t, err, "check-and-set parameter required")

	require.NoError(t, store.Delete(t.Context(), secret))
	_, err = kv.GetVersion(t.Context(), prefix+"ca", 2)
	require.ErrorIs(t, err, vault.ErrSecretNotFound)
	tombstone, err := kv.Get(t.Context(), prefix+"ca")
	require.NoError(t, err)
	assert.NotContains(t, tombstone.Data, "data")
}

func (s server) mounts(t *testing.T) {
	refused := func(client *vault.Client, mount, prefix, why string) {
		_, err := vaultstore.New(t.Context(), client, mount, prefix)
		plain(t, err, why)
	}
	refused(s.admin, "absent", "a", "no handler for route")
	refused(s.user, "absent", "a", "permission denied")
	refused(s.admin, "secret", "", `prefix ""`)
	refused(s.admin, "secret", "a/../b", `prefix "a/../b"`)
	require.NoError(t, s.admin.Sys().Mount("old", &vault.MountInput{Type: "kv"}))
	refused(s.admin, "old", "a", "not a KV version 2")

	require.NoError(t, s.admin.Sys().Mount("team/kv", &vault.MountInput{Type: "kv-v2"}))
	var store *vaultstore.Store
	testenv.Await(t, nil, func() (err error) { // a new mount takes a moment
		store, err = vaultstore.New(t.Context(), s.admin, "/team/kv/", "a")
		return err
	})
	ca := create(t, store, "ca")
	_, err := s.admin.Logical().Write("team/kv/config", map[string]any{"delete_version_after": "720h"})
	require.NoError(t, err)
	refused(s.admin, "team/kv", "a", "delete each CA after 720h")

	// The larger of the mount's max_versions and the key's applies.
	_, err = s.admin.Logical().Write("team/kv/config", map[string]any{"delete_version_after": "0s", "max_versions": 2})
	require.NoError(t, err)
	ca, err = store.Update(t.Context(), ca)
	require.NoError(t, err)
	_, err = s.admin.KVv2("team/kv").GetVersion(t.Context(), "a/ca", 1)
	require.NoError(t, err)

	require.NoError(t, s.admin.Sys().Unmount("team/kv"))
	_, err = store.Get(t.Context(), "ca")
	plain(t, err, "no handler for route")
	_, err = store.List(t.Context(), identity)
	plain(t, err, "no handler for route")
	_, err = store.Create(t.Context(), ca)
	plain(t, err, "no handler for route")
	plain(t, store.Delete(t.Context(), ca), "no handler for route")
}

func (s server) limits(t *testing.T) {
	store, _ := open(t, s.user)
	secret := newSecret("large")
	secret.Data["tls.key"] = make([]byte, corev1.MaxSecretSize)
	_, _ = rand.Read(secret.Data["tls.key"])
	stored, err := store.Create(t.Context(), secret)
	require.NoError(t, err)
	require.Equal(t, secret.Data, stored.Data)
	holds(t, store, stored)
	stored.Data["more"] = []byte{0}
	_, err = store.Update(t.Context(), stored)
	plain(t, err, "limit of 1 MiB")

	for _, name := range []string{"", "../ca", "a/b", "CA", strings.Repeat("a", 254)} {
		_, err = store.Create(t.Context(), newSecret(name))
		plain(t, err, fmt.Sprintf("name %q", name))
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (s server) lostReply(t *testing.T) {
	transport, lost := &http.Transport{}, 0
	store, _ := open(t, connect(t, s.user.Address(), s.user.Token(), roundTripper(func(r *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(r)
		if err == nil && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/data/") && response.StatusCode == http.StatusOK {
			lost++
			return nil, errors.Join(errors.New("connection reset"), response.Body.Close())
		}
		return response, err
	})))
	stored, err := store.Update(t.Context(), create(t, store, "ca"))
	require.NoError(t, err)
	holds(t, store, stored)
	require.NoError(t, store.Delete(t.Context(), stored))
	assert.Equal(t, 3, lost)
}

func TestAProxyCannotSayThatASecretIsMissing(t *testing.T) {
	for _, body := range []string{"", "{}", "<h1>Not found</h1>", `{"message":"no route"}`} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/config") {
				fmt.Fprint(w, `{"data":{"delete_version_after":"0s"}}`)
				return
			}
			http.Error(w, body, http.StatusNotFound)
		}))
		t.Cleanup(proxy.Close)
		store, _ := open(t, connect(t, proxy.URL, "token", proxy.Client().Transport))
		_, err := store.Get(t.Context(), "ca")
		plain(t, err, "not the KV engine's")
		_, err = store.List(t.Context(), identity)
		plain(t, err, "not the KV engine's")
	}
}

func BenchmarkList(b *testing.B) {
	s := start(b)
	for _, n := range []int{36, 360} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store, _ := open(b, s.user)
			for i := range n {
				create(b, store, fmt.Sprint("secret-", i))
			}
			for b.Loop() {
				secrets, err := store.List(b.Context(), identity)
				require.NoError(b, err)
				require.Len(b, secrets, n)
			}
		})
	}
}
