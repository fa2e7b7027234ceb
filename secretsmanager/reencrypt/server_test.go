package reencrypt_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

func (p *plane) post(t *testing.T, path, body string) {
	t.Helper()
	require.NoError(t, p.send(t, http.MethodPost, path, body))
}

// define makes a custom resource with one object.
func (p *plane) define(t *testing.T, kind string) {
	t.Helper()
	plural := strings.ToLower(kind) + "s"
	p.post(t, definitions, fmt.Sprintf(`{"metadata":{"name":"%[1]s.example.com"},"spec":{"group":"example.com","scope":"Cluster",
		"names":{"plural":%[1]q,"kind":%[2]q},
		"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}}`, plural, kind))
	p.await(t, "/apis/example.com/v1/"+plural)
	p.post(t, "/apis/example.com/v1/"+plural, fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":%q,"metadata":{"name":"one"}}`, kind))
}

func (p *plane) serve(t *testing.T, plural string, served bool) {
	t.Helper()
	patch := fmt.Sprintf(`[{"op":"replace","path":"/spec/versions/0/served","value":%t}]`, served)
	require.NoError(t, p.send(t, http.MethodPatch, definitions+"/"+plural+".example.com", patch))
	testenv.Await(t, p.server, func() error {
		list, err := p.client.CoreV1().RESTClient().Get().AbsPath("/apis/example.com/v1").DoRaw(t.Context())
		if err == nil && strings.Contains(string(list), plural) != served {
			return errors.New("discovery is behind")
		}
		return err
	})
}

func TestRealServer(t *testing.T) {
	// The old key encrypts everything and the new one less, so most resources go back to plain text.
	key := rotate(t, []string{"*.*"}, []string{"secrets", "configmaps", "*.example.com", "uninstalled.example.org"})
	p := newPlane(t)
	p.start(t, "kube-apiserver", key.trust)
	ctx, servers := t.Context(), []*rest.Config{p.config}

	for i := range 30 {
		p.post(t, "/api/v1/namespaces/default/secrets", fmt.Sprintf(`{"metadata":{"name":"s%02d"},"immutable":%t,"stringData":{"k":"v"}}`, i, i < 5))
		p.post(t, "/api/v1/namespaces/default/configmaps", fmt.Sprintf(`{"metadata":{"name":"c%02d"},"data":{"k":"v"}}`, i))
	}
	p.post(t, "/api/v1/namespaces/default/events", `{"metadata":{"name":"e"},"involvedObject":{"namespace":"default"}}`)
	for _, name := range []string{"terminating", "vanished"} {
		p.post(t, "/api/v1/namespaces", `{"metadata":{"name":"`+name+`"}}`)
		p.post(t, "/api/v1/namespaces/"+name+"/secrets", `{"metadata":{"name":"left","finalizers":["example.com/hold"]}}`)
		require.NoError(t, p.send(t, http.MethodDelete, "/api/v1/namespaces/"+name, ""))
	}
	require.NoError(t, p.send(t, http.MethodDelete, "/api/v1/namespaces/terminating/secrets/left", ""))
	require.NoError(t, p.send(t, http.MethodPut, "/api/v1/namespaces/vanished/finalize", `{"metadata":{"name":"vanished"},"spec":{"finalizers":[]}}`))
	p.define(t, "Widget")
	p.define(t, "Gadget")
	p.serve(t, "gadgets", false)

	// A server in the last phase is refused.
	require.NoError(t, reencrypt.Check(ctx, key.trust, servers, reencrypt.Options{}))
	progress, err := reencrypt.Run(ctx, key.switched, servers, reencrypt.Options{OldServersRestarted: true})
	var lagging *reencrypt.LaggingError
	require.ErrorAs(t, err, &lagging)
	assert.Equal(t, p.config.Host, lagging.Server)
	assert.NotEmpty(t, lagging.Loaded)
	assert.Zero(t, progress)
	assert.Empty(t, p.keysWith(t, newPrefix))
	before, err := p.client.CoreV1().Secrets("default").Get(ctx, "s00", metav1.GetOptions{})
	require.NoError(t, err)

	// The first run meets a compaction, a deletion, a rival's update, and two objects out of reach.
	p.start(t, "kube-apiserver", key.switched)
	p.await(t, "/apis/example.com/v1")
	var expired atomic.Int32
	meddled := *p.config
	meddled.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			switch r.URL.Path {
			case "/api/v1/namespaces/default/secrets/s10":
				assert.NoError(t, p.send(t, http.MethodDelete, r.URL.Path, ""))
			case "/api/v1/namespaces/default/secrets/s11":
				assert.NoError(t, p.send(t, http.MethodPut, r.URL.Path, `{"metadata":{"name":"s11"},"stringData":{"k":"rival"}}`))
			}
			response, err := next.RoundTrip(r)
			if err == nil && response.StatusCode == http.StatusGone {
				expired.Add(1)
			}
			return response, err
		})
	})
	var reports []reencrypt.Progress
	progress, err = reencrypt.Run(ctx, key.switched, []*rest.Config{&meddled}, reencrypt.Options{PageSize: 12, Progress: func(now reencrypt.Progress) {
		if reports = append(reports, now); now.Resource == "configmaps" && expired.Load() == 0 {
			p.compact(t)
		}
	}})
	require.ErrorContains(t, err, "rewrite secrets vanished/left")
	require.ErrorContains(t, err, "gadgets.example.com is defined, but no version of it is served")
	assert.Positive(t, expired.Load())
	assert.Equal(t, 1, progress.Gone)
	assert.Equal(t, 1, progress.Failed)
	assert.Equal(t, progress, reports[len(reports)-1])
	assert.ElementsMatch(t, []string{"/registry/secrets/vanished/left", "/registry/example.com/gadgets/one"}, p.keysWith(t, oldPrefix))

	rival, err := p.client.CoreV1().Secrets("default").Get(ctx, "s11", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "rival", string(rival.Data["k"]))
	after, err := p.client.CoreV1().Secrets("default").Get(ctx, "s00", metav1.GetOptions{})
	require.NoError(t, err)
	before.ResourceVersion = after.ResourceVersion
	assert.Equal(t, before, after, "nothing but the version changes")

	// With both within reach, a group that is down still fails the run, until it is skipped.
	p.post(t, "/api/v1/namespaces", `{"metadata":{"name":"vanished"}}`)
	p.serve(t, "gadgets", true)
	p.post(t, "/apis/apiregistration.k8s.io/v1/apiservices", `{"metadata":{"name":"v1.down.example.net"},"spec":{"group":"down.example.net",
		"version":"v1","groupPriorityMinimum":1,"versionPriority":1,"service":{"namespace":"default","name":"absent"}}}`)
	p.await(t, "/apis/down.example.net")
	_, err = reencrypt.Run(ctx, key.switched, servers, reencrypt.Options{})
	require.ErrorContains(t, err, "discover down.example.net/v1")
	progress, err = reencrypt.Run(ctx, key.switched, servers, reencrypt.Options{Skip: []string{" *.Down.example.net\n"}})
	require.NoError(t, err)
	assert.Greater(t, progress.Rewritten, 200)

	assert.Empty(t, p.keysWith(t, oldPrefix))
	encrypted := p.keysWith(t, newPrefix)
	assert.Subset(t, encrypted, []string{
		"/registry/secrets/default/s00", "/registry/secrets/terminating/left", "/registry/configmaps/default/c29", "/registry/example.com/widgets/one",
	})
	assert.NotContains(t, encrypted, "/registry/namespaces/default")
	again, err := p.client.CoreV1().Secrets("default").Get(ctx, "s00", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, after.ResourceVersion, again.ResourceVersion, "no object is written twice")
}

func TestServerWithoutTheMetric(t *testing.T) {
	key := rotate(t, nil, nil)
	p := newPlane(t)
	p.start(t, "kube-apiserver@1.24", key.trust)
	_, err := p.client.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	p.start(t, "kube-apiserver@1.24", key.switched)

	_, err = reencrypt.Run(t.Context(), key.switched, []*rest.Config{p.config}, reencrypt.Options{})
	require.ErrorAs(t, err, new(*reencrypt.LaggingError))
	require.ErrorContains(t, err, "it is Kubernetes 1.24")
	assert.Len(t, p.keysWith(t, oldPrefix), 1)

	_, err = reencrypt.Run(t.Context(), key.switched, []*rest.Config{p.config}, reencrypt.Options{OldServersRestarted: true})
	require.NoError(t, err)
	assert.Empty(t, p.keysWith(t, oldPrefix))
	assert.Len(t, p.keysWith(t, newPrefix), 1)
}
