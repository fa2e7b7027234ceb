package main

import (
	"bytes"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const servingCopy = copyPrefix + controlplane.APIServer

// The steps build on each other.
func TestLifeCycle(t *testing.T) {
	f := start(t)
	for _, step := range []func(*fixture){create, idle, heal, switchTunnel, rotateCA, repeatOldID, rotateEncryptionKey, refuseAndRenew, swapSet, upgrade, remove, leaveKeysBehind} {
		step(f)
	}
}

func TestTerminatingPodHoldsARollout(t *testing.T) {
	d := &appsv1.Deployment{Status: appsv1.DeploymentStatus{Replicas: 1, UpdatedReplicas: 1, AvailableReplicas: 1}}
	assert.True(t, complete(d))
	d.Status.TerminatingReplicas = new(int32(1))
	assert.False(t, complete(d))
}

func (f *fixture) certificates(secret, dataKey string) []*x509.Certificate {
	certs, err := pki.ParseCertificates(f.secret(secret).Data[dataKey])
	require.NoError(f, err)
	return certs
}

// serving returns the API server's certificate, once it has verified it as a client would.
func (f *fixture) serving() *x509.Certificate {
	roots, cert := x509.NewCertPool(), f.certificates(servingCopy, "tls.crt")[0]
	require.True(f, roots.AppendCertsFromPEM(f.secret(copyPrefix + "ca-bundle").Data["ca.crt"]))
	_, err := cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: "api.demo.example.com", CurrentTime: f.clock.Now()})
	require.NoError(f, err)
	return cert
}

// expiries returns the metric by secret.
func (f *fixture) expiries() map[string]int64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(f.operator.expiry)
	families, err := registry.Gather()
	require.NoError(f, err)
	values := map[string]int64{}
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			values[sample.GetLabel()[1].GetValue()] = int64(sample.GetGauge().GetValue())
		}
	}
	return values
}

func (f *fixture) secrets() []corev1.Secret {
	var list corev1.SecretList
	require.NoError(f, f.admin.List(f.Context(), &list, client.InNamespace(namespace)))
	return list.Items
}

func create(f *fixture) {
	f.createConsumer()
	f.settle()
	assert.Equal(f, f.serving().NotAfter.Unix(), f.expiries()[controlplane.APIServer])
	assert.Len(f, f.consumer().Spec.Template.Annotations, 1, "only what it mounts")
	f.awaitEvent(corev1.EventTypeNormal, "create", controlplane.APIServer)
	for _, secret := range f.secrets() {
		if strings.HasPrefix(secret.Name, copyPrefix) {
			_, hasKey := secret.Data[secretsmanager.DataCAKey]
			assert.Equal(f, secret.Name == copyPrefix+"csr-signer", hasKey, secret.Name)
		}
	}
}

func idle(f *fixture) {
	var next ctrl.Result
	f.await("a pass with no request", func() bool {
		before := f.requests.Load()
		var err error
		next, err = f.operator.Reconcile(f.Context(), ctrl.Request{NamespacedName: key(objectName)})
		return err == nil && f.requests.Load() == before
	})
	assert.InDelta(f, 0.8*365*24, next.RequeueAfter.Hours(), 24)
}

func heal(f *fixture) {
	old, checksum := f.serving(), f.checksum()
	require.NoError(f, f.admin.Delete(f.Context(), f.secret(controlplane.APIServer)))
	f.await("a new checksum", func() bool { return f.checksum() != checksum })
	f.settle()
	healed := f.serving()
	assert.NotEqual(f, old.SerialNumber, healed.SerialNumber)

	generation := f.consumer().Generation
	require.NoError(f, f.admin.Delete(f.Context(), f.secret(servingCopy)))
	f.await("the copy", func() bool { return f.exists(servingCopy) })
	assert.Equal(f, healed.SerialNumber, f.serving().SerialNumber)
	assert.Equal(f, generation, f.consumer().Generation, "the same content restarts nothing")
}

func switchTunnel(f *fixture) {
	ca := f.secret(controlplane.CA)
	require.True(f, f.exists(controlplane.KonnectivityCA))
	require.Contains(f, f.expiries(), controlplane.KonnectivityCA)
	f.patch(`{"spec":{"tunnel":"reversed-vpn"}}`)
	f.settle()
	assert.True(f, f.exists(controlplane.VPNCA) && f.exists(copyPrefix+"vpn-seed-server"))
	for _, secret := range f.secrets() {
		assert.NotContains(f, secret.Name, "konnectivity")
	}
	assert.NotContains(f, f.expiries(), controlplane.KonnectivityCA)
	assert.Equal(f, ca.Data[secretsmanager.DataCAKey], f.secret(controlplane.CA).Data[secretsmanager.DataCAKey])
}

// rotation returns the requested rotation's status, or the zero value.
func (f *fixture) rotation() RotationStatus {
	if all := f.controlPlane().Status.Rotations; len(all) > 0 {
		return all[0]
	}
	return RotationStatus{}
}

// awaitHeld waits until a rotation says what it waits for, and checks that more passes do not move it.
func (f *fixture) awaitHeld(root string, phase secretsmanager.Phase, waiting string) {
	f.Helper()
	f.await(string(phase)+" to wait for "+waiting, func() bool {
		return f.rotation().Phase == phase && strings.Contains(f.rotation().Waiting, waiting)
	})
	for range 3 {
		_, _ = f.operator.Reconcile(f.Context(), ctrl.Request{NamespacedName: key(objectName)}) // it may lose against the operator's own pass
	}
	assert.Equal(f, phase, f.phase(root))
	assert.True(f, f.asked())
	assert.Equal(f, metav1.ConditionFalse, f.condition(rotation).Status)
}

// One request goes through all phases, and each waits for the copies and for the Deployment.
func rotateCA(f *fixture) {
	old := f.serving()
	f.blocked.Store("/api/v1/namespaces/demo/secrets/" + servingCopy)
	f.ask("{id: 2027, names: [ca]}")
	f.awaitHeld(controlplane.CA, secretsmanager.PhaseTrust, servingCopy)
	f.blocked.Store("")

	const deployment = `the Deployments ["kube-apiserver"] have not rolled out`
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch} {
		f.awaitHeld(controlplane.CA, phase, deployment)
		assert.Len(f, f.certificates(servingCopy, "ca.crt"), 2)
		assert.Equal(f, phase == secretsmanager.PhaseTrust, bytes.Equal(old.AuthorityKeyId, f.serving().AuthorityKeyId))
		f.await("the new checksum", f.rolled)
		f.await("the rollout", f.rollOut)
	}
	f.awaitHeld(controlplane.CA, secretsmanager.PhaseDone, deployment)
	f.settle()
	assert.Equal(f, metav1.ConditionTrue, f.condition(rotation).Status)
	assert.Len(f, f.certificates(servingCopy, "ca.crt"), 1)
	f.await("an empty status", func() bool { return f.rotation().ID == "" && f.controlPlane().Status.Request == "" })
}

func repeatOldID(f *fixture) {
	ended := f.clock.Now().UTC().Format(time.RFC3339)
	f.clock.Step(time.Hour)
	old := f.serving()
	f.ask("{id: 2027, names: [ca]}")
	f.settle()
	assert.Equal(f, metav1.ConditionFalse, f.condition(rotation).Status)
	assert.Contains(f, f.condition(rotation).Message, `rotation "2027" ended at `+ended)
	assert.Equal(f, old.SerialNumber, f.serving().SerialNumber)
}

func rotateEncryptionKey(f *fixture) {
	const rewritten = "{id: data, names: [encryption-key], rewritten: true}"
	f.ask(rewritten)
	f.settle()
	assert.Contains(f, f.condition(rotation).Message, "no data can have been rewritten")

	f.ask("{id: data, names: [encryption-key], to: trust}")
	f.settle()
	assert.Equal(f, secretsmanager.PhaseTrust, f.phase(controlplane.EncryptionKey))
	f.ask("{id: data, names: [encryption-key]}")
	f.awaitHeld(controlplane.EncryptionKey, secretsmanager.PhaseSwitch, "run package reencrypt")

	d := f.consumer()
	d.Status.Replicas++ // an old pod
	require.NoError(f, f.admin.Status().Update(f.Context(), d))
	f.awaitHeld(controlplane.EncryptionKey, secretsmanager.PhaseSwitch, "have not rolled out")
	f.ask(rewritten)
	f.await("the refusal", func() bool { return !f.asked() })
	assert.Contains(f, f.condition(rotation).Message, "rewrite the data once switch is rolled out")
	f.settle()
	f.ask("{id: data, names: [encryption-key]}")
	f.awaitHeld(controlplane.EncryptionKey, secretsmanager.PhaseSwitch, "run package reencrypt")
	f.ask(rewritten)
	f.settle()
	assert.Equal(f, secretsmanager.PhaseDone, f.phase(controlplane.EncryptionKey))
}

// A refused request does not stop renewal, even while it cannot be cleared.
func refuseAndRenew(f *fixture) {
	for request, want := range map[string]string{"{id: next, names: [typo]}": `"typo"`, "please": rotateAnnotation} {
		old := f.serving()
		f.blocked.Store("/apis/example.planekeys.dev/v1/namespaces/demo/controlplanes/cluster")
		f.ask(request)
		f.await("the refusal", func() bool { return strings.Contains(f.condition(rotation).Message, want) })
		f.clock.Step(300 * 24 * time.Hour)
		f.patch(`{"metadata":{"labels":{"wake":"` + f.clock.Now().Format(time.DateOnly) + `"}}}`) // the queue has a real clock
		f.await("renewal", func() bool { return f.certificates(servingCopy, "tls.crt")[0].NotAfter.After(old.NotAfter) })
		assert.True(f, f.asked())
		f.blocked.Store("")
		f.settle()
		assert.Equal(f, old.AuthorityKeyId, f.serving().AuthorityKeyId)
		assert.Equal(f, f.serving().NotAfter.Unix(), f.expiries()[controlplane.APIServer])
	}
	f.awaitEvent(corev1.EventTypeWarning, "rotate", "")
}

// A set that is not the one on the ControlPlane is neither used nor made anew.
func swapSet(f *fixture) {
	id := f.controlPlane().Annotations[setAnnotation]
	require.NotEmpty(f, id)
	f.patch(`{"metadata":{"annotations":{"` + setAnnotation + `":"another"}}}`)
	f.await("the error", func() bool { return strings.Contains(f.condition(ready).Message, secretsmanager.ErrWrongSet.Error()) })
	f.patch(`{"metadata":{"annotations":{"` + setAnnotation + `":"` + id + `"}}}`)
	f.settle()
}

// The first version of the operator left neither a finalizer nor an ID on its ControlPlane.
func upgrade(f *fixture) {
	id := f.controlPlane().Annotations[setAnnotation]
	f.patch(`{"metadata":{"finalizers":null,"annotations":null}}`)
	f.await("the same set", func() bool { return f.controlPlane().Annotations[setAnnotation] == id })
	assert.Contains(f, f.controlPlane().Finalizers, finalizer)
	f.settle()
}

func (f *fixture) deleteControlPlane() {
	require.NoError(f, f.admin.Delete(f.Context(), f.controlPlane()))
	f.await("the ControlPlane to go", func() bool { return f.admin.Get(f.Context(), key(objectName), &ControlPlane{}) != nil })
}

func remove(f *fixture) {
	admin := f.secret(copyPrefix + "super-admin").Data
	oldAdmin, err := pki.LoadCertificate(admin["tls.crt"], admin["tls.key"])
	require.NoError(f, err)
	verify := func() error { return oldAdmin.Verify(f.secret(servingCopy).Data["ca.crt"], f.clock.Now()) }
	require.NoError(f, verify())

	f.deleteControlPlane()
	assert.Empty(f, f.secrets())
	f.await("the metrics to go", func() bool { return len(f.expiries()) == 0 })
	f.apply("sample")
	f.settle()
	assert.Error(f, verify(), "the last tenant's administrator")
}

// Keys that outlive their ControlPlane, as when someone removes the finalizer, go to no other.
func leaveKeysBehind(f *fixture) {
	f.blocked.Store("/apis/example.planekeys.dev/v1/namespaces/demo/controlplanes/cluster")
	f.patch(`{"metadata":{"finalizers":null}}`)
	f.deleteControlPlane()
	f.blocked.Store("")
	ca := f.secret(controlplane.CA).Data[secretsmanager.DataCACert]
	f.await("garbage collection", func() bool { return !f.exists(servingCopy) })

	f.apply("sample")
	f.await("the refusal", func() bool { return strings.Contains(f.condition(ready).Message, "an earlier ControlPlane") })
	assert.False(f, f.exists(servingCopy))
	f.patch(`{"metadata":{"finalizers":["` + finalizer + `"]}}`)
	f.settle()
	assert.Equal(f, ca, f.secret(servingCopy).Data["ca.crt"])
}
