package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
)

const namespace = "demo" // as in deploy/sample.yaml

// fixture is a real cluster with the manifests applied, and the operator running under its own RBAC.
type fixture struct {
	*testing.T
	admin    client.Client
	operator *reconciler
	clock    *clocktesting.FakeClock
	requests atomic.Int64
	// blocked makes the operator's writes to one path fail.
	blocked atomic.Value
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func start(t *testing.T) *fixture {
	ctrl.SetLogger(logr.Discard())
	cluster := testenv.StartCluster(t, testenv.Options{ControllerManager: true})
	f := &fixture{T: t, clock: clocktesting.NewFakeClock(time.Now())}
	var err error
	f.admin, err = client.New(cluster.Config, client.Options{Scheme: newScheme()})
	require.NoError(t, err)
	f.apply("crd", "rbac", "sample")

	restConfig := cluster.ConfigFor(t, "system:serviceaccount:planekeys-operator:planekeys-operator")
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if f.requests.Add(1); r.Method != http.MethodGet && r.URL.Path == f.blocked.Load() {
				return nil, errors.New("blocked by the test")
			}
			return next.RoundTrip(r)
		})
	})
	f.operator = &reconciler{expiry: newExpiry(), clock: f.clock}
	mgr, err := f.operator.setUp(restConfig, ctrl.Options{
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() { stop(); assert.NoError(t, <-stopped) })
	return f
}

func (f *fixture) apply(names ...string) {
	for _, name := range names {
		file, err := os.Open("deploy/" + name + ".yaml")
		require.NoError(f, err)
		for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
			object := &unstructured.Unstructured{}
			if err = decoder.Decode(object); errors.Is(err, io.EOF) {
				break
			}
			require.NoError(f, err)
			testenv.Await(f.T, nil, func() error {
				return client.IgnoreAlreadyExists(f.admin.Create(f.Context(), object, client.FieldValidation("Strict")))
			})
		}
		require.NoError(f, file.Close())
	}
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	testenv.Await(f.T, nil, func() error {
		if !done() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

func key(name string) client.ObjectKey { return client.ObjectKey{Namespace: namespace, Name: name} }

// secret returns an empty Secret for one that does not exist.
func (f *fixture) secret(name string) *corev1.Secret {
	secret := &corev1.Secret{}
	if err := f.admin.Get(f.Context(), key(name), secret); !apierrors.IsNotFound(err) {
		require.NoError(f, err)
	}
	return secret
}

func (f *fixture) exists(name string) bool { return f.secret(name).Name != "" }

func (f *fixture) phase(name string) secretsmanager.Phase {
	return secretsmanager.Inspect(f.secret(name), time.Now()).Phase
}

func (f *fixture) controlPlane() *ControlPlane {
	cp := &ControlPlane{}
	require.NoError(f, f.admin.Get(f.Context(), key(objectName), cp))
	return cp
}

func (f *fixture) patch(mergePatch string) {
	require.NoError(f, f.admin.Patch(f.Context(), f.controlPlane(), client.RawPatch(types.MergePatchType, []byte(mergePatch))))
}

func (f *fixture) ask(request string) {
	f.patch(`{"metadata":{"annotations":{"` + rotateAnnotation + `":"` + request + `"}}}`)
}

func (f *fixture) asked() bool { return f.controlPlane().Annotations[rotateAnnotation] != "" }

// condition returns the zero Condition unless there is one for the present spec.
func (f *fixture) condition(conditionType string) metav1.Condition {
	cp := f.controlPlane()
	if c := meta.FindStatusCondition(cp.Status.Conditions, conditionType); c != nil && c.ObservedGeneration == cp.Generation {
		return *c
	}
	return metav1.Condition{}
}

// rollOut plays the Deployment controller once, and reports whether its write went through.
func (f *fixture) rollOut() bool {
	d := f.consumer()
	d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	return f.admin.Status().Update(f.Context(), d) == nil
}

// settle rolls out until the operator has nothing left to do.
func (f *fixture) settle() {
	f.Helper()
	f.await("the control plane to be ready", func() bool {
		return f.rollOut() && f.rolled() && complete(f.consumer()) && !f.asked() && f.condition(ready).Status == metav1.ConditionTrue
	})
}

func (f *fixture) createConsumer() {
	labels := map[string]string{consumerLabel: "true"}
	require.NoError(f, f.admin.Create(f.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "kube-apiserver", Labels: labels},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "main", Image: "kube-apiserver"}},
				Volumes:    []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: servingCopy}}}},
			},
		}},
	}))
}

func (f *fixture) consumer() *appsv1.Deployment {
	d := &appsv1.Deployment{}
	require.NoError(f, f.admin.Get(f.Context(), key("kube-apiserver"), d))
	return d
}

func (f *fixture) checksum() string {
	return f.consumer().Spec.Template.Annotations["checksum/"+servingCopy]
}

func (f *fixture) rolled() bool {
	return f.checksum() != "" && f.checksum() == f.secret(servingCopy).Annotations[checksumAnnotation]
}

// awaitEvent waits for an event about a secret, or about none if the name is empty.
func (f *fixture) awaitEvent(eventType, action, secret string) {
	f.Helper()
	f.await("the event "+action+" "+secret, func() bool {
		var list eventsv1.EventList
		require.NoError(f, f.admin.List(f.Context(), &list, client.InNamespace(namespace)))
		for _, e := range list.Items {
			if e.Type == eventType && e.Action == action && (secret == "" || e.Related != nil && e.Related.Name == secret) {
				return true
			}
		}
		return false
	})
}
