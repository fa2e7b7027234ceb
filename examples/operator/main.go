// Command operator keeps the secrets of hosted control planes, one in each namespace that has a
// ControlPlane object. It is an example to learn from: start with Reconcile.
package main

import (
	"flag"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

func main() {
	address := flag.String("metrics-address", "127.0.0.1:8080", `where to serve /metrics, or "0" for nowhere`)
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	r := &reconciler{expiry: newExpiry(), clock: clock.RealClock{}}
	metrics.Registry.MustRegister(r.expiry)
	mgr, err := r.setUp(ctrl.GetConfigOrDie(), ctrl.Options{Metrics: metricsserver.Options{BindAddress: *address}})
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}

// setUp connects the reconciler to a cluster. It asks for no leader election, since replicas can
// share a set of secrets.
func (r *reconciler) setUp(config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
	// Without this selector, the cache would hold every Secret of the cluster.
	ours, err := labels.Parse(secretsmanager.IdentityLabel)
	if err != nil {
		return nil, err
	}
	options.Scheme = newScheme()
	options.Cache.ByObject = map[client.Object]cache.ByObject{
		&corev1.Secret{}:     {Label: ours},
		&appsv1.Deployment{}: {Label: labels.SelectorFromSet(labels.Set{consumerLabel: "true"})},
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	if r.secrets, err = kubestore.NewClient(config); err != nil {
		return nil, err
	}
	r.client, r.events = mgr.GetClient(), mgr.GetEventRecorder("planekeys-operator")
	return mgr, ctrl.NewControllerManagedBy(mgr).
		For(&ControlPlane{}).
		Watches(&corev1.Secret{}, controlPlaneOfNamespace()).
		Watches(&appsv1.Deployment{}, controlPlaneOfNamespace()).
		Complete(r)
}
