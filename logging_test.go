package planekeys_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2/textlogger"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/dnszone"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

// logged returns what the usual printers and loggers make of a value: as it is, behind a pointer, and
// inside a struct, a slice and a map.
func logged(value any) string {
	pointer := reflect.New(reflect.TypeOf(value))
	pointer.Elem().Set(reflect.ValueOf(value))
	holder := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "Field", Type: reflect.TypeOf(value)}})).Elem()
	holder.Field(0).Set(reflect.ValueOf(value))

	var out bytes.Buffer
	for _, v := range []any{value, pointer.Interface(), holder.Interface(), []any{value}, map[string]any{"key": pointer.Interface()}} {
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q %[1]x %[1]d\n", v)
		_ = json.NewEncoder(&out).Encode(v)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", v)
		funcr.New(func(_, line string) { out.WriteString(line) }, funcr.Options{}).Info("", "value", v)
		textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&out))).Info("", "value", v)
	}
	return out.String()
}

// shows reports whether a log holds the first bytes of a secret, in any way that bytes are printed.
func shows(log string, secret []byte) bool {
	decimal := strings.Trim(fmt.Sprintf("%d", secret[:12]), "[]")
	forms := []string{
		string(secret[:12]), fmt.Sprintf("%x", secret[:12]), decimal, strings.ReplaceAll(decimal, " ", ","),
		strings.Trim(strings.TrimPrefix(fmt.Sprintf("%#v", secret[:12]), "[]byte"), "{}"),
	}
	for skip := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString(secret[skip:skip+12]))
	}
	return slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(log, form) })
}

func TestNoTypeOutsideTheManagerLogsASecret(t *testing.T) {
	const token = "a-token-that-must-stay-secret"
	// An Ed25519 key is a byte slice, so it is the kind that a printer would show in full.
	key, err := pki.GenerateKey(pki.Ed25519)
	require.NoError(t, err)
	caRequest, request := pki.CARequest{CommonName: "ca", Signer: key}, pki.Request{CommonName: "vpn-shoot-client", Signer: key}
	ownCA, err := pki.NewCA(caRequest)
	require.NoError(t, err)
	ca := pkitest.NewCA(t)
	leaf := ca.Leaf(request)
	keyPEM, err := leaf.KeyPEM()
	require.NoError(t, err)
	tlsAuth := pki.NewTLSAuthKey()
	secondLine := func(file []byte) []byte { return bytes.Split(file, []byte("\n"))[1] }
	secrets := [][]byte{key.(ed25519.PrivateKey).Seed(), secondLine(keyPEM)[24:], secondLine(tlsAuth), []byte(token)}

	// Tools often keep a certificate and its key in one file.
	caFile, leafFile := slices.Concat(ca.CertPEM(), keyPEM), slices.Concat(leaf.CertPEM(), keyPEM)
	user := kubeconfig.User{CertPEM: leafFile, KeyPEM: keyPEM, Token: token, Username: "jane", Password: token}
	credentials := vpnshoot.Credentials{CABundle: caFile, TLSAuth: tlsAuth, Leaves: []vpnshoot.KeyPair{{Cert: leafFile, Key: keyPEM}}}
	manifests, err := vpnshoot.Render(vpnshoot.Values{
		Contract: vpnshoot.Reversed, Image: "example.com/vpn:1", Proxy: vpnshoot.Proxy{Endpoint: "example.com", Header: vpnshoot.GardenerHeader("a")},
		Networks: vpnshoot.Networks{Pods: []string{"10.1.0.0/16"}, Services: []string{"10.2.0.0/16"}},
	}, credentials)
	require.NoError(t, err)

	config := &rest.Config{Host: "https://127.0.0.1:1", BearerToken: token}
	approver, err := csrapprove.New(kubernetes.NewForConfigOrDie(config), []csrapprove.Rule{csrapprove.KubeletClient()})
	require.NoError(t, err)
	cached := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	require.NoError(t, cached.Add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "dns"}, Data: map[string][]byte{"apiToken": []byte(token)}}))

	for _, value := range []any{
		caRequest, request, *ownCA, *leaf.Certificate, *ca, *leaf,
		user, kubeconfig.Config{CA: caFile, User: user}, kubeconfig.Info{CA: caFile, User: user, Certificate: leaf.Certificate},
		credentials, credentials.Leaves[0], *manifests,
		vpnshoot.Direct{Client: dynamic.NewForConfigOrDie(config), Manifests: manifests},
		vpnshoot.ManagedResource{Client: dynamic.NewForConfigOrDie(config), Manifests: manifests},
		*approver, dnszone.Listers{Secrets: corelisters.NewSecretLister(cached)},
	} {
		log := logged(value)
		for i, secret := range secrets {
			assert.False(t, shows(log, secret), "%T shows secret %d", value, i)
		}
	}
	for _, file := range [][]byte{caFile, leafFile} {
		require.True(t, shows(logged(struct{ File []byte }{file}), secrets[1]), "the test would not notice a leak")
	}
}
