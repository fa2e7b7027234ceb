package publish_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// site is a world whose target is a namespace of a real cluster.
type site struct {
	*world
	*testenv.Cluster
	namespace string
}

func TestRealServer(t *testing.T) {
	cluster := testenv.StartCluster(t, testenv.Options{})
	for name, test := range map[string]func(*testing.T, site){
		"what others add survives": testForeignAdditions,
		"replacing":                testReplacing,
		"immutable copies":         testImmutable,
		"ConfigMaps":               testConfigMaps,
		"cloud provider secret":    testCloudProvider,
		"wildcard certificate":     testWildcard,
		"project sync":             testProjectSync,
	} {
		t.Run(name, func(t *testing.T) {
			namespace := cluster.Namespace(t)
			store, err := kubestore.New(cluster.Client.CoreV1(), namespace)
			require.NoError(t, err)
			test(t, site{worldOn(t, store), cluster, namespace})
		})
	}
}

func ownerNamed(name string, uid types.UID) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "core.gardener.cloud/v1beta1", Kind: "Shoot", Name: name, UID: uid}
}

func addForeignMetadata(s *corev1.Secret) {
	s.Labels["theirs"], s.Annotations["theirs"] = "1", "2"
	s.OwnerReferences = append([]metav1.OwnerReference{ownerNamed("theirs", "3")}, s.OwnerReferences...)
}

func assertForeignMetadata(t *testing.T, s *corev1.Secret) {
	t.Helper()
	assert.Equal(t, "12", s.Labels["theirs"]+s.Annotations["theirs"])
	assert.Contains(t, s.OwnerReferences, ownerNamed("theirs", "3"))
}

func testForeignAdditions(t *testing.T, s site) {
	c := publish.Copy{From: "web", Type: corev1.SecretTypeTLS, Labels: map[string]string{"old": "x"}, Annotations: map[string]string{"old": "x"}, Owner: new(ownerNamed("ours", "1"))}
	s.publish(c)
	s.edit("web", func(secret *corev1.Secret) { addForeignMetadata(secret); secret.Data["theirs"] = []byte("4") })
	s.settled(c)

	s.rotate("1", secretsmanager.PhaseDone, "web")
	c.Labels, c.Annotations, c.Owner = nil, nil, new(ownerNamed("ours", "restored"))
	s.publish(c)
	got := s.get("web")
	assertForeignMetadata(t, got)
	assert.Equal(t, "4", string(got.Data["theirs"]))
	assert.Equal(t, s.result.Data("web")["tls.key"], got.Data["tls.key"])
	assert.Empty(t, got.Labels["old"]+got.Annotations["old"])
	assert.ElementsMatch(t, []metav1.OwnerReference{*c.Owner, ownerNamed("theirs", "3")}, got.OwnerReferences)

	c.Rename = map[string]string{"ca.crt": "theirs"}
	_, err := s.try(c)
	require.ErrorIs(t, err, secretsmanager.ErrNotOwned)

	assert.Equal(t, []string{"web"}, s.prune(s.publish(publish.Copy{From: "ssh"}), nil))
	got = s.get("web")
	assertForeignMetadata(t, got)
	assert.Equal(t, "4", string(got.Data["theirs"]))
	assert.Empty(t, got.Data["tls.key"])
	assert.NotContains(t, got.Labels, secretsmanager.IdentityLabel)
}

func testReplacing(t *testing.T, s site) {
	s.publish(publish.Copy{From: "web"})
	s.edit("web", addForeignMetadata)
	tls := publish.Copy{From: "web", Type: corev1.SecretTypeTLS}
	for _, change := range []func(*corev1.Secret){
		func(secret *corev1.Secret) { secret.Data["theirs"] = []byte("4") },
		func(secret *corev1.Secret) {
			delete(secret.Data, "theirs")
			secret.Finalizers = []string{"example.com/theirs"}
		},
	} {
		s.edit("web", change)
		before := s.get("web")
		_, err := s.try(tls)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
		require.ErrorContains(t, err, "theirs")
		assert.Equal(t, before, s.get("web"))
	}
	s.edit("web", func(secret *corev1.Secret) { secret.Finalizers = nil })

	_, err := s.try(publish.Copy{From: "web", Type: corev1.SecretTypeBasicAuth})
	require.True(t, apierrors.IsInvalid(err), err)
	assert.Equal(t, s.result.Data("web"), s.data("web"), "the old copy is put back")

	assert.True(t, s.publish(tls).Entry("web").Replaced)
	assert.Equal(t, corev1.SecretTypeTLS, s.get("web").Type)

	s.edit("web", func(secret *corev1.Secret) { secret.Immutable = new(true) })
	s.settled(tls)
	s.rotate("1", secretsmanager.PhaseDone, "web")
	assert.True(t, s.publish(tls).Entry("web").Replaced)
	assert.Equal(t, s.result.Data("web"), s.data("web"))
	assert.True(t, *s.get("web").Immutable)
	assertForeignMetadata(t, s.get("web"))
}

// An aborted rotation brings an earlier content, and so an earlier name, back.
func testImmutable(t *testing.T, s site) {
	c := publish.Copy{From: "ca-bundle", Immutable: true}
	first := s.publish(c).Entries[0].Object
	s.rotate("1", secretsmanager.PhaseTrust, "ca")
	during := s.publish(c)
	s.rotate("1", secretsmanager.PhaseAborted, "ca")
	after := s.publish(c)
	assert.Equal(t, first, after.Entries[0].Object)
	assert.False(t, after.Entries[0].Replaced)
	s.settled(c)
	assert.Empty(t, s.prune(during, publish.UsedBy()), "a late pruner spares what is in force again")
	assert.Equal(t, []string{during.Entries[0].Object}, s.prune(after, publish.UsedBy()))
}

func testConfigMaps(t *testing.T, s site) {
	ctx, configMaps := t.Context(), s.Client.CoreV1().ConfigMaps(s.namespace)
	var err error
	s.publisher, err = publish.NewForConfigMaps("test", s.manager, s.Client.CoreV1(), s.namespace)
	require.NoError(t, err)
	bundle := publish.Copy{Name: "root-ca", From: "ca-bundle"}
	hashed := s.publish(bundle, publish.Copy{From: "sa", Keys: []string{"signing.pub"}, Immutable: true}).Entry("sa").Object
	got, err := configMaps.Get(ctx, "root-ca", metav1.GetOptions{})
	require.NoError(t, err)
	got.BinaryData = map[string][]byte{"theirs": []byte("text")}
	_, err = configMaps.Update(ctx, got, metav1.UpdateOptions{})
	require.NoError(t, err)
	assert.Equal(t, secretsmanager.ActionKeep, s.publish(bundle).Entries[0].Action)

	s.rotate("1", secretsmanager.PhaseTrust, "ca")
	assert.Equal(t, []string{hashed}, s.prune(s.publish(bundle), publish.UsedBy()))
	got, err = configMaps.Get(ctx, "root-ca", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"ca.crt": string(s.result.Data("ca-bundle")["ca.crt"])}, got.Data)
	assert.Equal(t, map[string][]byte{"theirs": []byte("text")}, got.BinaryData)

	for _, c := range []publish.Copy{
		{From: "web"},
		{From: "password"},
		{From: "ca", Keys: []string{"ca.key"}, Rename: map[string]string{"ca.key": "ca.crt"}},
		{Name: "x", Data: secretsmanager.Material{"ca.crt": s.result.Data("ca")["ca.key"]}},
	} {
		_, err = s.try(c)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
	}
	_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ca"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = s.try(publish.Copy{From: "ca"})
	require.ErrorIs(t, err, secretsmanager.ErrNotOwned)
}

func testCloudProvider(t *testing.T, s site) {
	theirs := s.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cloudprovider"}})
	_, err := deploy(t.Context(), s.Client, s.namespace, s.manager, s.result, secretsmanager.Material{"old": []byte("0")})
	require.ErrorIs(t, err, secretsmanager.ErrNotOwned)
	require.NoError(t, s.target.Delete(t.Context(), theirs), "it is unchanged")
	_, err = deploy(t.Context(), s.Client, s.namespace, s.manager, s.result, secretsmanager.Material{"old": []byte("0")})
	require.NoError(t, err)
	s.edit("cloudprovider", addForeignMetadata)

	// The checksum ignores key names, so the second credentials have that of the first.
	const checksum = "33b675636da5dcc86ec847b38c08fa49ff1cace9749931e0a5d4dfdbdedd808a"
	for _, credentials := range []secretsmanager.Material{{"a": []byte("1"), "b": []byte("2")}, {"a": []byte("1"), "c": []byte("2")}} {
		publication, err := deploy(t.Context(), s.Client, s.namespace, s.manager, s.result, credentials)
		require.NoError(t, err)
		got := s.get("cloudprovider")
		assert.Equal(t, credentials, secretsmanager.Material(got.Data))
		assert.Equal(t, corev1.SecretTypeOpaque, got.Type)
		assert.Equal(t, checksum, got.Annotations["checksum/data"])
		assert.Equal(t, checksum, publication.Entry("cloudprovider").Checksum)
		assertForeignMetadata(t, got)
	}
	assert.Equal(t, s.result.Data("admin"), s.data("admin"))
}

func testWildcard(t *testing.T, s site) {
	ctx, garden := t.Context(), s.Client.CoreV1().Secrets("garden")
	_, err := s.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "garden"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	offer := func(name string) {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"gardener.cloud/role": "controlplane-cert"}}
		_, err := garden.Create(ctx, &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeTLS, Data: s.result.Data("web")}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	run := func() error {
		_, err := deploy(ctx, s.Client, s.namespace, s.manager, s.result, secretsmanager.Material{"k": []byte("v")})
		return err
	}
	offer("wildcard")
	theirs := s.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "wildcard"}})
	require.ErrorIs(t, run(), secretsmanager.ErrNotOwned)
	require.NoError(t, s.target.Delete(ctx, theirs), "it is unchanged")

	require.NoError(t, run())
	got := s.get("wildcard")
	assert.Equal(t, corev1.SecretTypeTLS, got.Type)
	assert.Equal(t, s.result.Data("web"), s.data("wildcard"))
	assert.NotContains(t, got.Labels, "gardener.cloud/role")

	offer("second")
	require.ErrorContains(t, run(), "got 2")
	require.NoError(t, garden.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	require.NoError(t, run())
	_, err = s.target.Get(ctx, "wildcard")
	require.ErrorIs(t, err, secretsmanager.ErrNotFound, "the copy goes with its source")
}

func testProjectSync(t *testing.T, s site) {
	owner := ownerNamed("dev", "1")
	owner.Controller, owner.BlockOwnerDeletion = new(true), new(true)
	sync := func(owner metav1.OwnerReference, manager *secretsmanager.Manager) error {
		_, err := syncToProject(t.Context(), s.Client, s.namespace, owner, manager, "https://api.example.com", "https://gu.example.com")
		return err
	}
	empty, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	err = sync(owner, empty)
	require.ErrorIs(t, err, secretsmanager.ErrNotFound)
	for _, name := range []string{"dev.kubeconfig", "dev.ssh-keypair", "dev.monitoring"} {
		require.ErrorContains(t, err, name)
	}

	theirs := s.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "dev.monitoring"}})
	require.ErrorIs(t, sync(owner, s.manager), secretsmanager.ErrNotOwned)
	require.NoError(t, s.target.Delete(t.Context(), theirs), "it is unchanged")
	s.edit("dev.kubeconfig", addForeignMetadata)
	s.rotate("1", secretsmanager.PhaseDone, "admin")
	require.NoError(t, sync(owner, s.manager))
	require.NoError(t, sync(ownerNamed("neighbour", "2"), newWorld(t).manager))

	assertForeignMetadata(t, s.get("dev.kubeconfig"))
	for role, want := range map[string]struct{ from, url string }{
		"kubeconfig": {"admin", "https://api.example.com"}, "ssh-keypair": {"ssh", ""}, "monitoring": {"password", "https://gu.example.com"},
	} {
		got := s.get("dev." + role)
		assert.Equal(t, s.result.Data(want.from), secretsmanager.Material(got.Data))
		assert.Equal(t, corev1.SecretTypeOpaque, got.Type)
		assert.Equal(t, role, got.Labels["gardener.cloud/role"])
		assert.Equal(t, want.url, got.Annotations["url"])
		assert.Equal(t, &owner, metav1.GetControllerOf(got))
	}
}
