package dnszone_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/dnszone"
)

const (
	aws      = "aws-route53"
	google   = "google-clouddns"
	alicloud = "alicloud-dns"
	shop     = "garden-shop"
)

// world is what an Admitter can look up. The namespace garden-shop is the project "shop" and holds
// the AWS credentials "own".
type world struct {
	t        testing.TB
	defaults *dnszone.Defaults
	projects map[string]string
	secrets  map[string]*corev1.Secret
	bindings map[string]types.NamespacedName
	failing  map[string]error // by look-up
}

func newWorld(t testing.TB, zones ...dnszone.Zone) *world {
	defaults, err := dnszone.NewDefaults(zones...)
	require.NoError(t, err)
	return &world{
		t: t, defaults: defaults, failing: map[string]error{}, bindings: map[string]types.NamespacedName{},
		projects: map[string]string{shop: "shop"},
		secrets:  map[string]*corev1.Secret{shop + "/own": credentials("accessKeyID", "secretAccessKey")},
	}
}

func exampleWorld(t testing.TB) *world {
	return newWorld(t, dnszone.Zone{Domain: "example.com", ID: "Z1", Provider: aws})
}

func credentials(keys ...string) *corev1.Secret {
	s := &corev1.Secret{Data: map[string][]byte{}}
	for _, key := range keys {
		s.Data[key] = []byte("hunter2")
	}
	return s
}

func defaultSecret(name, provider, domain, id, priority string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: "garden", Name: name, Labels: map[string]string{"gardener.cloud/role": "default-domain"},
		Annotations: map[string]string{
			"dns.gardener.cloud/provider": provider, "dns.gardener.cloud/domain": domain,
			"dns.gardener.cloud/zone": id, "dns.gardener.cloud/domain-default-priority": priority,
		},
	}}
}

func web(dns dnszone.DNS) dnszone.Cluster {
	return dnszone.Cluster{Namespace: shop, Name: "web", DNS: dns}
}

func custom() dnszone.DNS {
	return dnszone.DNS{Provider: aws, Domain: "web.example.org", ZoneID: "Z9", SecretName: "own"}
}

func find[V any](m map[string]V, key string, failure error) (V, error) {
	v, ok := m[key]
	if failure == nil && !ok {
		failure = dnszone.ErrNotFound
	}
	return v, failure
}

func (w *world) Defaults(context.Context) (*dnszone.Defaults, error) {
	return w.defaults, w.failing["defaults"]
}

func (w *world) lookups() dnszone.Lookups {
	return dnszone.Lookups{
		Defaults: w,
		Projects: dnszone.ProjectFunc(func(_ context.Context, namespace string) (string, error) {
			return find(w.projects, namespace, w.failing["projects"])
		}),
		Secrets: dnszone.SecretFunc(func(_ context.Context, name types.NamespacedName) (*corev1.Secret, error) {
			return find(w.secrets, name.String(), w.failing["secrets"])
		}),
		Bindings: dnszone.BindingFunc(func(_ context.Context, name types.NamespacedName) (types.NamespacedName, error) {
			return find(w.bindings, name.String(), w.failing["bindings"])
		}),
	}
}

func (w *world) admitter(opts ...dnszone.Option) *dnszone.Admitter {
	admitter, err := dnszone.New(w.lookups(), opts...)
	require.NoError(w.t, err)
	return admitter
}

// admits creates a cluster, and checks that the result would pass again as it is.
func (w *world) admits(c dnszone.Cluster, opts ...dnszone.Option) dnszone.DNS {
	w.t.Helper()
	admitter := w.admitter(opts...)
	var err error
	c.DNS, err = admitter.Admit(w.t.Context(), c, nil)
	require.NoError(w.t, err)
	again, err := admitter.Admit(w.t.Context(), c, nil)
	require.NoError(w.t, err)
	require.Equal(w.t, c.DNS, again)
	require.NoError(w.t, admitter.Validate(w.t.Context(), c, nil))
	return c.DNS
}

func (w *world) refuses(c dnszone.Cluster, code int32, text string, opts ...dnszone.Option) {
	w.t.Helper()
	_ = w.refusal(c, code, text, opts...)
}

func (w *world) refusal(c dnszone.Cluster, code int32, text string, opts ...dnszone.Option) error {
	w.t.Helper()
	_, err := w.admitter(opts...).Admit(w.t.Context(), c, nil)
	requireRefusal(w.t, err, code, text)
	return err
}

func requireRefusal(t testing.TB, err error, code int32, text string) {
	t.Helper()
	var refusal *dnszone.Error
	require.ErrorAs(t, err, &refusal)
	require.ErrorContains(t, err, text)
	require.Equal(t, code, dnszone.Status(err).Code, err.Error())
	require.Equal(t, code >= 500, refusal.Retryable())
	require.NotContains(t, err.Error(), "hunter2")
}
