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
	for _, step := range []func(*fixture){create, idle, heal, switchTunnel, rotateCA, refuseAndRenew, remove} {
		step(f)
	}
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

func rotateCA(f *fixture) {
	old, checksum := f.serving(), f.checksum()

	// The trigger outlasts a deployment that fails, and then one that is not rolled out yet.
	f.blocked.Store("/api/v1/namespaces/demo/secrets/" + servingCopy)
	f.ask("{id: 2027, to: trust, names: [ca]}")
	f.await("the failure", func() bool { return strings.Contains(f.condition(ready).Message, "blocked by the test") })
	assert.Equal(f, secretsmanager.PhaseTrust, f.phase(controlplane.CA))
	assert.True(f, f.asked())
	f.blocked.Store("")
	f.await("the rollout", func() bool { return f.condition(ready).Message == errRollingOut.Error() })
	assert.NotEqual(f, checksum, f.checksum())
	assert.True(f, f.asked())
	f.settle()
	assert.Len(f, f.certificates(servingCopy, "ca.crt"), 2)
	assert.Equal(f, old.AuthorityKeyId, f.serving().AuthorityKeyId)

	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		f.ask("{id: 2027, to: " + string(phase) + ", names: [ca]}")
		f.settle()
		assert.Equal(f, phase, f.phase(controlplane.CA))
		assert.Equal(f, metav1.ConditionTrue, f.condition(rotation).Status)
		assert.NotEqual(f, old.AuthorityKeyId, f.serving().AuthorityKeyId)
	}
	assert.Len(f, f.certificates(servingCopy, "ca.crt"), 1)
}

// A refused request does not stop renewal, even while it cannot be cleared.
func refuseAndRenew(f *fixture) {
	for request, want := range map[string]string{"{id: next, to: done, names: [ca]}": `"ca"`, "please": rotateAnnotation} {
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

func remove(f *fixture) {
	bundle := f.secret(servingCopy).Data["ca.crt"]
	require.NoError(f, f.admin.Delete(f.Context(), f.controlPlane()))
	f.await("the metrics to go", func() bool { return len(f.expiries()) == 0 })
	f.await("garbage collection", func() bool {
		for _, secret := range f.secrets() {
			if len(secret.OwnerReferences) > 0 {
				return false
			}
		}
		return true
	})
	assert.False(f, f.exists(controlplane.APIServer) || f.exists(servingCopy) || f.exists(copyPrefix+"csr-signer"))
	assert.True(f, f.exists(controlplane.EncryptionKey))

	f.apply("sample")
	f.settle()
	assert.True(f, bytes.Equal(bundle, f.secret(servingCopy).Data["ca.crt"]), "the roots bring the same cluster back")
}
