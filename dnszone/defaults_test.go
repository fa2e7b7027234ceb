package dnszone_test

import (
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/planekeys/planekeys/dnszone"
)

func oldSecret(name, provider, domain, id string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: "garden", Name: name, Labels: map[string]string{"garden.sapcloud.io/role": "default-domain"},
		Annotations: map[string]string{
			"dns.garden.sapcloud.io/provider": provider, "dns.garden.sapcloud.io/domain": domain, "dns.garden.sapcloud.io/hostedZoneID": id,
		},
	}}
}

func TestFromSecretsReadsBothGenerationsWithPriority(t *testing.T) {
	unlabelled := defaultSecret("other", aws, "other.example", "Z0", "")
	unlabelled.Labels = nil
	defaults, problems := dnszone.FromSecrets(nil, unlabelled, oldSecret("old", aws, "old.example", "Z1"),
		defaultSecret("new", " Google-CloudDNS", "New.Example.\r\n", "", " 10 "), defaultSecret("odd", aws, "odd.example", "Z2", "high"))
	ref := func(name string) types.NamespacedName { return types.NamespacedName{Namespace: "garden", Name: name} }
	assert.Equal(t, []dnszone.Zone{
		{Domain: "new.example", Provider: google, Priority: 10, Secret: ref("new")},
		{Domain: "odd.example", Provider: aws, ID: "Z2", Secret: ref("odd")},
		{Domain: "old.example", Provider: aws, ID: "Z1", Secret: ref("old")},
	}, defaults.Index().Zones())
	require.Len(t, problems, 1)
	assert.Regexp(t, `garden/odd.*"high" is not an integer`, problems[0].Error())
}

func TestBadSecretIsReportedAndHidesNoOther(t *testing.T) {
	torn := defaultSecret("bad", aws, "a.example", "Z2", "")
	torn.Annotations["dns.garden.sapcloud.io/domain"] = "b.example"
	for want, bad := range map[string]*corev1.Secret{
		"domain (or":    defaultSecret("bad", aws, "", "Z2", "9"),
		"provider (or":  defaultSecret("bad", " ", "a.example", "Z2", "9"),
		"hostedZoneID":  oldSecret("bad", aws, "a.example", ""),
		"domain: host ": defaultSecret("bad", aws, ".", "Z2", "9"),
		"differ":        torn,
	} {
		defaults, problems := dnszone.FromSecrets(bad, defaultSecret("good", aws, "example.com", "Z1", ""))
		require.Len(t, problems, 1)
		require.ErrorContains(t, problems[0], "garden/bad")
		require.ErrorContains(t, problems[0], want)
		requireMatches(t, defaults.Index(), map[string]string{"a.example.com": "Z1", "a.example": "", "anything.org": ""})
	}
}

func TestBadSecretKeepsItsDomainClosed(t *testing.T) {
	w := newWorld(t)
	w.defaults, _ = dnszone.FromSecrets(oldSecret("bad", aws, "example.com", ""))
	dns := custom()
	dns.Domain = "web.bank.example.com"
	w.refuses(web(dns), 500, "repairs")
	w.refuses(web(dnszone.DNS{Provider: aws}), 500, "repairs")
	w.refuses(web(dnszone.DNS{Provider: google}), 400, "no default domain")
	w.admits(web(custom()))
}

func TestNewDefaultsDemandsAProviderAndADomain(t *testing.T) {
	_, err := dnszone.NewDefaults(dnszone.Zone{Domain: "example.com"})
	require.ErrorContains(t, err, "provider")
	_, err = dnszone.NewDefaults(dnszone.Zone{Provider: aws})
	require.ErrorContains(t, err, "domain")
}

func object(kind, namespace, name, field string, value map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name}, field: value,
	}}
}

func project(name, namespace string) *unstructured.Unstructured {
	return object("Project", "", name, "spec", map[string]any{"namespace": namespace})
}

type caches struct {
	dnszone.Listers
	secrets, projects cache.Indexer
	synced            bool
}

func newCaches(t *testing.T) *caches {
	indexer := func() cache.Indexer {
		return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	}
	c := &caches{secrets: indexer(), projects: indexer(), synced: true}
	synced := func() bool { return c.synced }
	c.Listers = dnszone.Listers{
		Secrets: corelisters.NewSecretLister(c.secrets), SecretsSynced: synced,
		Projects: cache.NewGenericLister(c.projects, schema.GroupResource{}), ProjectsSynced: synced,
		Bindings: cache.NewGenericLister(indexer(), schema.GroupResource{}), BindingsSynced: synced,
	}
	require.NoError(t, c.secrets.Add(defaultSecret("default", aws, "example.com", "Z1", "")))
	require.NoError(t, c.projects.Add(project("shop", shop)))
	return c
}

func (c *caches) lookups(t *testing.T) dnszone.Lookups {
	lookups, err := dnszone.FromListers(c.Listers)
	require.NoError(t, err)
	return lookups
}

func TestReadinessBelongsToOneInstance(t *testing.T) {
	filling := newCaches(t)
	filling.synced = false
	l, ctx := filling.lookups(t), t.Context()
	_, err := l.Defaults.Defaults(ctx)
	require.ErrorIs(t, err, dnszone.ErrNotReady)
	_, err = l.Projects.Project(ctx, shop)
	require.ErrorIs(t, err, dnszone.ErrNotReady)
	_, err = l.Secrets.Secret(ctx, types.NamespacedName{})
	require.ErrorIs(t, err, dnszone.ErrNotReady)
	_, err = l.Bindings.Binding(ctx, types.NamespacedName{})
	require.ErrorIs(t, err, dnszone.ErrNotReady)

	_, err = newCaches(t).lookups(t).Defaults.Defaults(ctx)
	require.NoError(t, err)
	filling.synced = true
	_, err = l.Defaults.Defaults(ctx)
	require.NoError(t, err)
}

func TestListersFollowTheCacheAndLogABadSecretOnce(t *testing.T) {
	c, logged := newCaches(t), 0
	c.Logger = funcr.New(func(_, _ string) { logged++ }, funcr.Options{})
	admitter, err := dnszone.New(c.lookups(t))
	require.NoError(t, err)
	assign := func() string {
		dns, err := admitter.Admit(t.Context(), web(dnszone.DNS{Provider: aws}), nil)
		require.NoError(t, err)
		return dns.Domain
	}
	tenants := defaultSecret("mine", aws, "evil.example", "Z6", "99")
	tenants.Namespace = shop
	require.NoError(t, c.secrets.Add(tenants))
	require.NoError(t, c.secrets.Add(defaultSecret("bad", "", "", "", "")))
	assert.Equal(t, "web.shop.example.com", assign())
	assert.Equal(t, "web.shop.example.com", assign())
	assert.Equal(t, 1, logged)

	require.NoError(t, c.secrets.Update(defaultSecret("default", aws, "example.net", "Z1", "")))
	assert.Equal(t, "web.shop.example.net", assign())
	require.NoError(t, c.projects.Add(project("rival", shop)))
	_, err = admitter.Admit(t.Context(), web(dnszone.DNS{Provider: aws}), nil)
	requireRefusal(t, err, 500, "rival, shop")
}

func TestFromListersDemandsEachSyncCheck(t *testing.T) {
	for want, change := range map[string]func(*caches){
		"SecretsSynced":  func(c *caches) { c.SecretsSynced = nil },
		"ProjectsSynced": func(c *caches) { c.ProjectsSynced = nil },
		"BindingsSynced": func(c *caches) { c.BindingsSynced = nil },
		"Namespace":      func(c *caches) { c.Namespace = "a/b" },
	} {
		c := newCaches(t)
		change(c)
		_, err := dnszone.FromListers(c.Listers)
		require.ErrorContains(t, err, want)
	}
}
