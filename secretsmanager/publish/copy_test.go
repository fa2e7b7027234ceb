package publish_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestNoDefaultPublicationCarriesACAKey(t *testing.T) {
	w := newWorld(t)
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		w.rotate("1", phase, "ca", "sa", "ssh")
		mirrored, err := publish.Mirror(*w.result.Secret("ca"))
		require.NoError(t, err)
		mirrored[0].Name = "mirrored"
		publication := w.publish(append(w.all(publish.Copy{}), mirrored...)...)
		require.Greater(t, len(publication.Entries), len(w.specs))

		var caKeys []string // of every generation
		for _, ca := range []string{"ca", "intermediate"} {
			for _, value := range w.result.Secret(ca).Data {
				if strings.Contains(string(value), "PRIVATE KEY") {
					caKeys = append(caKeys, string(value))
				}
			}
		}
		require.GreaterOrEqual(t, len(caKeys), 2)
		for _, entry := range publication.Entries {
			for key, value := range w.data(entry.Object) {
				assert.False(t, strings.HasPrefix(key, "planekeys."), key)
				for _, caKey := range caKeys {
					assert.False(t, strings.Contains(string(value), caKey), "%s has a CA key in %s", entry.Name, key)
				}
			}
			if want := w.result.Data(entry.Name); want != nil {
				delete(want, "ca.key")
				assert.Equal(t, want, w.data(entry.Object))
			}
		}
	}
}

func TestKeys(t *testing.T) {
	w := newWorld(t)
	w.publish(
		publish.Copy{Name: "named", From: "ca", Keys: []string{"ca.crt", "ca.key"}},
		publish.Copy{Name: "renamed", From: "ca", Type: corev1.SecretTypeTLS, Without: []string{"bundle.crt"}, Rename: map[string]string{"ca.crt": "tls.crt", "ca.key": "tls.key"}},
		publish.Copy{Name: "swapped", From: "web", Rename: map[string]string{"ca.crt": "tls.crt", "tls.crt": "ca.crt"}},
		publish.Copy{Name: "capi", From: "admin", Keys: []string{"kubeconfig"}, Rename: map[string]string{"kubeconfig": "value"}},
	)
	ca := w.result.Data("ca")
	assert.Equal(t, secretsmanager.Material{"ca.crt": ca["ca.crt"], "ca.key": ca["ca.key"]}, w.data("named"))
	assert.Equal(t, secretsmanager.Material{"tls.crt": ca["ca.crt"], "tls.key": ca["ca.key"]}, w.data("renamed"))
	assert.Equal(t, w.result.Data("web")["tls.crt"], w.data("swapped")["ca.crt"])
	assert.Equal(t, []string{"value"}, w.keys("capi"))

	w.publish(publish.Copy{Name: "named", From: "ca"})
	assert.Equal(t, []string{"bundle.crt", "ca.crt"}, w.keys("named"), "a key that is no longer asked for is removed")
}

func TestKeysThatOthersAddedToTheSourceStayBehind(t *testing.T) {
	w := newWorld(t)
	source := w.result.Secret("web")
	source.Data["theirs"] = []byte("x")
	_, err := w.source.Update(t.Context(), source)
	require.NoError(t, err)
	w.publish(publish.Copy{From: "web"})
	assert.Equal(t, []string{"ca.crt", "tls.crt", "tls.key"}, w.keys("web"))
}

func TestABadCopyFailsTheCallBeforeAnyRequest(t *testing.T) {
	w := newWorld(t)
	for want, c := range map[string]publish.Copy{
		"exactly one":           {Name: "x"},
		"From and Data":         {From: "web", Data: secretsmanager.Material{"k": nil}},
		"RFC 1123":              {Name: "No_Name", From: "web"},
		"no more than 253":      {Name: strings.Repeat("a", 250), From: "web", Immutable: true},
		"two copies":            {Name: "ssh", From: "web"},
		"never published":       {From: "ca", Keys: []string{"planekeys.state"}},
		"Keys or Rename":        {From: "web", Rename: map[string]string{"ca.crt": "planekeys.state"}},
		"field Labels":          {From: "web", Labels: map[string]string{"a": "not valid"}},
		"the publisher sets it": {From: "web", Labels: map[string]string{secretsmanager.IdentityLabel: "default"}},
		"field Annotations":     {From: "web", ChecksumAnnotation: "planekeys.dev/copy"},
		"field Owner":           {From: "web", Owner: &metav1.OwnerReference{Name: "x"}},
	} {
		publication, err := w.try(publish.Copy{From: "ssh"}, c)
		require.ErrorAs(t, err, new(*secretsmanager.SpecError), want)
		require.ErrorContains(t, err, want)
		assert.Nil(t, publication)
	}
	for _, copies := range [][]publish.Copy{nil, make([]publish.Copy, 30_001)} {
		_, err := w.try(copies...)
		require.ErrorContains(t, err, "takes 1 to 30000")
	}
	assert.Zero(t, w.target.Calls(storetest.All))

	for _, name := range []string{"", "a.b", strings.Repeat("a", 59)} {
		_, err := publish.New(name, nil, w.target)
		require.ErrorContains(t, err, "name")
	}
	_, err := publish.All(nil, publish.Copy{})
	require.Error(t, err)
}

func TestACopyThatDoesNotFitItsSourceFailsAlone(t *testing.T) {
	for want, c := range map[string]publish.Copy{
		`has no key "tls.cert"`:  {From: "web", Keys: []string{"tls.cert"}},
		`has no key "tls.kye"`:   {From: "web", Without: []string{"tls.kye"}},
		`two keys would be`:      {From: "web", Rename: map[string]string{"ca.crt": "tls.crt"}},
		`key "a/b"`:              {From: "web", Rename: map[string]string{"ca.crt": "a/b"}},
		`needs the key "tls.crt`: {From: "ca", Type: corev1.SecretTypeTLS},
		`no key is left`:         {From: "ca-bundle", Without: []string{"ca.crt"}},
		`limit of 1 MiB`:         {Name: "big", Data: secretsmanager.Material{"k": make([]byte, 1<<20+1)}},
	} {
		w := newWorld(t)
		publication, err := w.try(c, publish.Copy{From: "ssh"})
		require.ErrorContains(t, err, want)
		assert.Equal(t, secretsmanager.ActionFail, publication.Entries[0].Action)
		assert.Equal(t, secretsmanager.ActionCreate, publication.Entry("ssh").Action)
		assert.Equal(t, 1, w.target.Calls(storetest.Writes))
	}
}

func TestHashedNames(t *testing.T) {
	w := newWorld(t)
	object := func(c publish.Copy) string {
		c.Name, c.Immutable = "x", true
		return w.publish(c).Entry("x").Object
	}
	one := secretsmanager.Material{"username": []byte("1")}
	first := object(publish.Copy{Data: one})
	assert.Equal(t, "x-c7e03cbbc4", first, "a change of the hash restarts every consumer")
	assert.True(t, *w.get(first).Immutable)
	assert.Equal(t, first, object(publish.Copy{Data: one, Labels: map[string]string{"a": "b"}}))
	assert.NotEqual(t, first, object(publish.Copy{Data: one, Rename: map[string]string{"username": "user"}}))
	assert.NotEqual(t, first, object(publish.Copy{Data: one, Type: corev1.SecretTypeBasicAuth}))
	assert.NotEqual(t, first, object(publish.Copy{Data: secretsmanager.Material{"usernam": []byte("e1")}}))
}

func TestPrintingShowsNoSecret(t *testing.T) {
	w := newWorld(t)
	c := publish.Copy{Name: "x", Data: secretsmanager.Material{"k": []byte("hunter2")}}
	publication := w.publish(c)
	text := fmt.Sprintf("%[1]v %+[1]v %#[1]v %[2]s %+[2]v %#[2]v %+[3]v", *publication, []any{c}, w.publisher)
	for _, form := range []string{"hunter2", "104 117 110", "0x68, 0x75"} {
		assert.NotContains(t, text, form)
	}
}
