package secretsmanager_test

import (
	"bytes"
	"context"
	"crypto"
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestOwnersGoWithTheirOptions(t *testing.T) {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "cluster", UID: "1"}
	r := newRig(t, everyKind()...)
	r.opts = []sm.Option{sm.WithOwner(owner), sm.WithRootOwner(owner)}
	first := r.generate()
	r.opts = nil
	assert.Empty(t, r.generate().Changed())
	for _, name := range append(first.Changed(), ledgerName) {
		assert.Empty(t, r.raw(name).OwnerReferences, name)
	}
}

func TestRootLosesOwnersOfUnknownOrigin(t *testing.T) {
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "old", UID: "1"}}
	_, source := generated(t, sm.SSHKeySpec{Name: "ssh"})
	adopted := newRig(t, sm.SSHKeySpec{Name: "ssh"})
	adopted.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ssh", OwnerReferences: owners}, Data: source.Data("ssh")})
	adopted.adopt(sm.Adoption{Spec: adopted.specs[0], Data: source.Data("ssh")})
	assert.Empty(t, adopted.raw("ssh").OwnerReferences)

	upgraded := rigWith(t, loadSample(t, "testdata/format-1.json"))
	for _, name := range []string{"ssh", ledgerName} {
		upgraded.edit(name, func(s *corev1.Secret) { s.OwnerReferences = owners })
	}
	upgraded.generate()
	assert.Empty(t, upgraded.raw("ssh").OwnerReferences)
	assert.Empty(t, upgraded.raw(ledgerName).OwnerReferences)
}

// mutating changes every Secret as it is written, as an admission webhook does.
type mutating struct {
	sm.Store
	mutate func(*corev1.Secret)
}

func (s mutating) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	secret = secret.DeepCopy()
	s.mutate(secret)
	return s.Store.Create(ctx, secret)
}

func (s mutating) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	secret = secret.DeepCopy()
	s.mutate(secret)
	return s.Store.Update(ctx, secret)
}

func TestWebhookThatOverridesUsCostsFewWritesAndIsNamed(t *testing.T) {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "cluster", UID: "1"}
	for want, mutate := range map[string]func(*corev1.Secret){
		`"server" was written, but its label "team" is "platform" and not "a"`: func(s *corev1.Secret) { s.Labels["team"] = "platform" },
		`"server" was written, but it lacks the owner ConfigMap "cluster"`:     func(s *corev1.Secret) { s.OwnerReferences = nil },
		`changed the data of "tlsauth"`:                                        func(s *corev1.Secret) { delete(s.Data, "vpn.tlsauth") },
	} {
		r := newRig(t, everyKind()...)
		r.store = storetest.Wrap(mutating{r.inner, mutate})
		r.opts = []sm.Option{sm.WithLabels(map[string]string{"team": "a"}), sm.WithOwner(owner)}
		for range 2 {
			res, err := r.try()
			require.ErrorContains(t, err, want)
			assert.LessOrEqual(t, r.store.Calls(storetest.Writes), len(res.Steps)+3)
			require.NoError(t, verifies(res.Data("client"), res.Data("sub-bundle")["ca.crt"], epoch()))
		}
	}
}

func TestPanicInACallbackReachesTheCaller(t *testing.T) {
	bug := func() { panic("a bug") }
	for name, prepare := range map[string]func(*rig){
		"Generate": func(r *rig) {
			r.specs = []sm.Spec{sm.CustomSpec{Name: "x", Generate: func(context.Context, sm.CustomInput) (sm.Material, error) { bug(); return nil, nil }}}
		},
		"key source, ahead of its use": func(r *rig) {
			r.specs = []sm.Spec{sm.SigningKeySpec{Name: "x"}}
			r.opts = []sm.Option{sm.WithKeySource(func(pki.KeyAlgorithm) (crypto.Signer, error) { bug(); return nil, nil })}
		},
		"store": func(r *rig) { r.store = storetest.Wrap(mutating{r.inner, func(*corev1.Secret) { bug() }}) },
		"logger": func(r *rig) {
			r.opts = []sm.Option{sm.WithLogger(funcr.New(func(_, _ string) { bug() }, funcr.Options{}))}
		},
	} {
		r := newRig(t, everyKind()...)
		prepare(r)
		assert.PanicsWithValue(t, "a bug", func() { _, _ = r.try() }, name)
	}
}

func TestNoValueOfTheManagerLogsASecret(t *testing.T) {
	r, res := generated(t, everyKind()...)
	secret := res.Data("password")["password"]
	data := sm.Material{"ca.key": secret}
	for _, value := range []any{
		data, &data, []sm.Material{data}, sm.Adoption{Data: data, Next: data, Previous: []sm.Material{data}},
		sm.Rotation{Successors: map[string]sm.Material{"ca": data}}, sm.CustomInput{Needs: map[string]sm.Material{"ca": data}},
		res, *res, r.inner, r.manager(),
	} {
		var out bytes.Buffer
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", value)
		funcr.New(func(_, args string) { out.WriteString(args) }, funcr.Options{}).Info("", "v", value)
		fmt.Fprintf(&out, "%v %+v %#v %s %q %d", value, value, value, value, value, value)
		decimal := strings.Trim(fmt.Sprintf("%d", secret[:8]), "[]")
		for _, form := range []string{string(secret), base64.StdEncoding.EncodeToString(secret), decimal, strings.ReplaceAll(decimal, " ", ",")} {
			assert.NotContains(t, out.String(), form, "%T", value)
		}
	}
}

func TestNilResultAnswersEveryQuestion(t *testing.T) {
	var res *sm.Result
	assert.Empty(t, res.Changed())
	assert.Zero(t, res.Step("ca"))
	assert.Nil(t, res.Data("ca"))
	assert.Empty(t, res.Checksum("ca"))
}
