package vpnshoot_test

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

type change = func(*vpnshoot.Values)

func contracts() []vpnshoot.Contract {
	return []vpnshoot.Contract{vpnshoot.Legacy, vpnshoot.Reversed, vpnshoot.VPN2}
}

// valuesFor returns valid values, with changes.
func valuesFor(contract vpnshoot.Contract, changes ...change) vpnshoot.Values {
	v := vpnshoot.Values{
		Contract: contract,
		Image:    "registry.example.com/vpn:1.0",
		Networks: vpnshoot.Networks{
			Pods: []string{"100.96.0.0/11"}, Services: []string{"100.64.0.0/13"}, Nodes: []string{"10.250.0.0/16"}, SeedPods: "10.1.0.0/16",
		},
	}
	if contract == vpnshoot.Legacy {
		v.AllowedSources = []string{"203.0.113.0/24"}
	} else {
		v.Proxy = vpnshoot.Proxy{Endpoint: "api.internal.example.com.", Header: vpnshoot.GardenerHeader("shoot--demo")}
	}
	for _, change := range changes {
		change(&v)
	}
	return v
}

func withVPA(v *vpnshoot.Values) { v.VPA = &vpnshoot.VPA{} }
func withHA(v *vpnshoot.Values)  { v.HighAvailability = &vpnshoot.HighAvailability{} }

func dualStack(v *vpnshoot.Values) {
	v.Networks.Pods = append(v.Networks.Pods, "fd00:10::/56")
	v.Networks.Services = append(v.Networks.Services, "fd00:20::/108")
}

func onVersion(version string) change {
	return func(v *vpnshoot.Values) { v.KubernetesVersion = version }
}

func pairOf(leaf *pkitest.Leaf) vpnshoot.KeyPair {
	cert, key := leaf.PEM()
	return vpnshoot.KeyPair{Cert: cert, Key: key}
}

func serverRequest(name string) pki.Request {
	return pki.Request{CommonName: name, Hosts: []string{name}}
}

func credentialsFor(ca *pkitest.CA, v vpnshoot.Values) vpnshoot.Credentials {
	c := vpnshoot.Credentials{CABundle: ca.CertPEM(), TLSAuth: pki.NewTLSAuthKey()}
	switch {
	case v.Contract == vpnshoot.Legacy:
		c.Leaves = append(c.Leaves, pairOf(ca.Leaf(serverRequest("vpn-shoot-server"))))
	case v.HighAvailability == nil:
		c.Leaves = append(c.Leaves, pairOf(ca.Client("vpn-shoot-client")))
	default:
		for i := range cmp.Or(v.HighAvailability.Clients, 2) {
			c.Leaves = append(c.Leaves, pairOf(ca.Client("vpn-shoot-client-"+strconv.Itoa(i))))
		}
	}
	return c
}

// render uses new credentials on every call.
func render(t testing.TB, v vpnshoot.Values) *vpnshoot.Manifests {
	t.Helper()
	return renderWith(t, v, credentialsFor(pkitest.NewCA(t), v))
}

func renderWith(t require.TestingT, v vpnshoot.Values, c vpnshoot.Credentials) *vpnshoot.Manifests {
	m, err := vpnshoot.Render(v, c)
	require.NoError(t, err)
	return m
}

func yamlOf(t require.TestingT, m *vpnshoot.Manifests) string {
	text, err := m.YAML()
	require.NoError(t, err)
	return string(text)
}

// decode reads manifests as kubectl and Gardener's resource manager do.
func decode(t require.TestingT, text []byte) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for decoder := kyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 1024); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		objects = append(objects, object)
	}
}

func nameOf(object vpnshoot.Object) string {
	return object.GetObjectKind().GroupVersionKind().Kind + " " + object.GetName()
}

func namesOf[T vpnshoot.Object](objects []T) []string {
	names := []string{}
	for _, object := range objects {
		names = append(names, nameOf(object))
	}
	return names
}

func podOf(m *vpnshoot.Manifests) corev1.PodTemplateSpec {
	for _, object := range m.Objects() {
		switch workload := object.(type) {
		case *appsv1.Deployment:
			return workload.Spec.Template
		case *appsv1.StatefulSet:
			return workload.Spec.Template
		}
	}
	panic("no workload")
}

// secretsOf returns the Secrets by their names without the hash.
func secretsOf(m *vpnshoot.Manifests) map[string]*corev1.Secret {
	secrets := map[string]*corev1.Secret{}
	for _, object := range m.Objects() {
		if secret, ok := object.(*corev1.Secret); ok {
			secrets[secret.Name[:strings.LastIndex(secret.Name, "-")]] = secret
		}
	}
	return secrets
}

func envOf(container corev1.Container) map[string]string {
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	return env
}

// clientEnv returns the variables of the first OpenVPN container.
func clientEnv(t testing.TB, v vpnshoot.Values) map[string]string {
	t.Helper()
	return envOf(podOf(render(t, v)).Spec.Containers[0])
}

// requireFault wants an error whose first fault is at path, and that mentions each of words.
func requireFault(t testing.TB, err error, path string, words ...string) {
	t.Helper()
	var fault *field.Error
	require.ErrorAs(t, err, &fault)
	require.Equal(t, path, fault.Field, err.Error())
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}
