package reencrypt_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

// mock serves some Secrets, for the faults that a real server cannot be made to have on cue.
type mock struct {
	config  *rest.Config
	loaded  atomic.Pointer[corev1.Secret]
	patches atomic.Int32
}

// newMock asks intercept first, which returns whether it has answered.
func newMock(t testing.TB, key *corev1.Secret, objects int, intercept func(*mock, http.ResponseWriter, *http.Request) bool) *mock {
	m, mux := &mock{}, http.NewServeMux()
	m.loaded.Store(key)
	text := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, body) }
	}
	mux.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "#\n"+`kubernetes_build_info{git_version="v1.34.3"} 1`)
		if key := m.loaded.Load(); key != nil {
			_, _ = fmt.Fprintf(w, `apiserver_encryption_config_controller_last_config_info{apiserver_id_hash="sha256:00",hash="sha256:%x"} 1`,
				sha256.Sum256(key.Data[secretsmanager.DataEncryptionConfig]))
		}
	})
	mux.Handle("/apis", text(`{"groups":[{"name":"down.example.net","versions":[{"version":"v1"}]}]}`))
	mux.Handle("/api/v1", text(`{"resources":[{"name":"secrets","verbs":["list","delete","patch"]}]}`))
	mux.HandleFunc("/api/v1/secrets", func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
		for i := from; i < min(from+limit, objects); i++ {
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: strconv.Itoa(i)}})
		}
		if from+limit < objects {
			list.Continue = strconv.Itoa(from + limit)
		}
		_ = json.NewEncoder(w).Encode(list)
	})
	mux.Handle("PATCH /api/v1/namespaces/", text(`{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata"}`))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Method == http.MethodPatch {
			m.patches.Add(1)
		}
		if intercept == nil || !intercept(m, w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	m.config = &rest.Config{Host: server.URL}
	return m
}

func (m *mock) run(ctx context.Context, key *corev1.Secret, opts reencrypt.Options) (reencrypt.Progress, error) {
	return reencrypt.Run(ctx, key, []*rest.Config{m.config}, opts)
}

func refuse(w http.ResponseWriter, code int, reason metav1.StatusReason) bool {
	w.WriteHeader(code)
	_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":%[2]q}`, code, reason)
	return true
}

func TestBadInputIsRefusedBeforeAnyRequest(t *testing.T) {
	key := rotate(t, nil, nil)
	m := newMock(t, key.switched, 1, func(*mock, http.ResponseWriter, *http.Request) bool { t.Error("a request was made"); return false })
	for _, early := range []*corev1.Secret{key.before, key.trust, key.done} {
		_, err := m.run(t.Context(), early, reencrypt.Options{})
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
	}
	edited := key.switched.DeepCopy()
	edited.Data[secretsmanager.DataEncryptionConfig] = key.trust.Data[secretsmanager.DataEncryptionConfig]
	for want, c := range map[string]struct {
		key     *corev1.Secret
		servers []*rest.Config
		opts    reencrypt.Options
	}{
		"is nil":                  {nil, []*rest.Config{m.config}, reencrypt.Options{}},
		"changed by someone else": {edited, []*rest.Config{m.config}, reencrypt.Options{}},
		"no API server":           {key.switched, nil, reencrypt.Options{}},
		"servers[1] has no Host":  {key.switched, []*rest.Config{m.config, nil}, reencrypt.Options{}},
		"must not be negative":    {key.switched, []*rest.Config{m.config}, reencrypt.Options{PageSize: -1}},
		"Skip[0]":                 {key.switched, []*rest.Config{m.config}, reencrypt.Options{Skip: []string{"apps/v1"}}},
	} {
		_, err := reencrypt.Run(t.Context(), c.key, c.servers, c.opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryServerIsAskedBeforeAndAfter(t *testing.T) {
	key := rotate(t, nil, nil)
	first, second := newMock(t, key.switched, 3, nil), newMock(t, key.trust, 3, nil)
	run := func(opts reencrypt.Options) *reencrypt.LaggingError {
		_, err := reencrypt.Run(t.Context(), key.switched, []*rest.Config{first.config, second.config}, opts)
		var lagging *reencrypt.LaggingError
		require.ErrorAs(t, err, &lagging)
		assert.Equal(t, second.config.Host, lagging.Server)
		assert.ErrorContains(t, err, second.config.Host)
		return lagging
	}
	assert.NotEmpty(t, run(reencrypt.Options{Wait: time.Millisecond}).Loaded)
	second.loaded.Store(nil)
	require.ErrorContains(t, run(reencrypt.Options{OldServersRestarted: true}), "without --encryption-provider-config")
	assert.Zero(t, first.patches.Load())

	second.loaded.Store(key.switched)
	late := run(reencrypt.Options{Wait: time.Hour, Progress: func(reencrypt.Progress) { second.loaded.Store(key.trust) }})
	assert.NotEqual(t, late.Wanted, late.Loaded)
	assert.EqualValues(t, 3, first.patches.Load())
}

func TestWait(t *testing.T) {
	key := rotate(t, nil, nil)
	var asked atomic.Int32
	m := newMock(t, key.trust, 3, func(m *mock, _ http.ResponseWriter, _ *http.Request) bool {
		if asked.Add(1) == 2 {
			m.loaded.Store(key.switched)
		}
		return false
	})
	progress, err := m.run(t.Context(), key.switched, reencrypt.Options{Wait: time.Hour})
	require.NoError(t, err)
	assert.Equal(t, reencrypt.Progress{Resource: "secrets", Rewritten: 3}, progress)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, reencrypt.Check(ctx, key.done, []*rest.Config{m.config}, reencrypt.Options{Wait: time.Hour}), context.DeadlineExceeded)
}

func TestFaults(t *testing.T) {
	key := rotate(t, nil, nil)
	const object, secondPage = "/api/v1/namespaces/ns/secrets/3", "/api/v1/secrets?5"
	for name, c := range map[string]struct {
		at          string
		times, code int
		reason      metav1.StatusReason
		want        string
	}{
		"a conflict is retried":              {object, 2, 409, metav1.StatusReasonConflict, ""},
		"a server error is retried":          {secondPage, 1, 500, metav1.StatusReasonInternalError, ""},
		"an expired list starts over":        {secondPage, 1, 410, metav1.StatusReasonExpired, ""},
		"a list that always expires":         {secondPage, 99, 410, metav1.StatusReasonExpired, "list secrets"},
		"a list that is forbidden":           {"/api/v1/secrets", 1, 403, metav1.StatusReasonForbidden, "list secrets"},
		"an object that is forbidden":        {object, 1, 403, metav1.StatusReasonForbidden, "rewrite secrets ns/3"},
		"a 404 that is not about the object": {object, 1, 404, metav1.StatusReasonNotFound, "rewrite secrets ns/3"},
		"discovery that is forbidden":        {"/apis", 1, 403, metav1.StatusReasonForbidden, "discover the groups"},
		"metrics that are forbidden":         {"/metrics", 1, 403, metav1.StatusReasonForbidden, "get /metrics"},
	} {
		t.Run(name, func(t *testing.T) {
			var hits atomic.Int32
			m := newMock(t, key.switched, 10, func(_ *mock, w http.ResponseWriter, r *http.Request) bool {
				hit := r.URL.Path == c.at || r.URL.Path+"?"+r.FormValue("continue") == c.at
				return hit && int(hits.Add(1)) <= c.times && refuse(w, c.code, c.reason)
			})
			progress, err := m.run(t.Context(), key.switched, reencrypt.Options{PageSize: 5})
			if c.want != "" {
				require.ErrorContains(t, err, c.want)
				return
			}
			require.NoError(t, err)
			assert.GreaterOrEqual(t, progress.Rewritten, 10)
			assert.EqualValues(t, c.times+1, hits.Load())
		})
	}
}

func TestGivesUpOnAResourceThatAlwaysFails(t *testing.T) {
	key := rotate(t, nil, nil)
	m := newMock(t, key.switched, 5000, func(_ *mock, w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodPatch && refuse(w, 403, metav1.StatusReasonForbidden)
	})
	progress, err := m.run(t.Context(), key.switched, reencrypt.Options{})
	require.ErrorContains(t, err, "gave up on secrets")
	assert.Less(t, progress.Failed, 100)
}

func TestABuiltInResourceThatIsNotServed(t *testing.T) {
	key := rotate(t, []string{"secrets", "deployments.apps"}, nil)
	m := newMock(t, key.switched, 1, nil)
	_, err := m.run(t.Context(), key.switched, reencrypt.Options{})
	require.ErrorContains(t, err, "no API server serves deployments.apps")
	_, err = m.run(t.Context(), key.switched, reencrypt.Options{Skip: []string{"deployments.apps"}})
	require.NoError(t, err)
}

func TestCancellationIsNoSuccess(t *testing.T) {
	key := rotate(t, nil, nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	progress, err := newMock(t, key.switched, 10, nil).run(ctx, key.switched, reencrypt.Options{PageSize: 5, Progress: func(reencrypt.Progress) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 5, progress.Rewritten)
}

// At client-go's default rate, these objects would take over three minutes.
func TestWritesAreConcurrentAndNotRateLimited(t *testing.T) {
	key := rotate(t, nil, nil)
	const objects = 1000
	var arrived atomic.Int32
	together := make(chan struct{})
	m := newMock(t, key.switched, objects, func(_ *mock, _ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch {
			if arrived.Add(1) == 16 {
				close(together)
			}
			select {
			case <-together:
			case <-r.Context().Done():
			}
		}
		return false
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	progress, err := m.run(ctx, key.switched, reencrypt.Options{})
	require.NoError(t, err)
	assert.Equal(t, objects, progress.Rewritten)
	assert.Zero(t, m.config.QPS, "the caller's configuration is unchanged")
}

func BenchmarkRun(b *testing.B) {
	key := rotate(b, nil, nil)
	for _, objects := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(objects), func(b *testing.B) {
			m := newMock(b, key.switched, objects, nil)
			for b.Loop() {
				_, err := m.run(b.Context(), key.switched, reencrypt.Options{})
				require.NoError(b, err)
			}
		})
	}
}

func TestPanicOfATransportReachesTheCaller(t *testing.T) {
	key := rotate(t, nil, nil).switched
	m := newMock(t, key, 3, nil)
	m.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPatch {
				panic("no writes")
			}
			return next.RoundTrip(r)
		})
	})
	assert.PanicsWithValue(t, "no writes", func() { _, _ = m.run(t.Context(), key, reencrypt.Options{}) })
}
