package secretsmanager_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

func cookieSpec() sm.CustomSpec {
	return sm.CustomSpec{
		Name: "cookie", Params: map[string]string{"prefix": "a"}, Needs: []string{"ca-bundle"},
		Generate: func(_ context.Context, in sm.CustomInput) (sm.Material, error) {
			return sm.Material{"value": []byte(in.Params["prefix"] + rand.Text()), "trust": in.Needs["ca-bundle"]["ca.crt"]}, nil
		},
	}
}

func TestCustomKindHealsAndRenews(t *testing.T) {
	spec := cookieSpec()
	spec.Validity = 30 * day
	r, first := generated(t, sm.CASpec{Name: "ca"}, &spec)
	for range 23 {
		r.advance(day)
		require.Equal(t, first.Step("cookie").NotAfter, r.generate().Step("cookie").NotAfter, "the expiry moved")
	}
	r.advance(day)
	requireStep(t, r.generate(), "cookie", sm.ActionRenew, sm.ReasonDue)

	spec.Params = map[string]string{"prefix": "b"}
	requireStep(t, r.generate(), "cookie", sm.ActionRenew, sm.ReasonSpecChanged)
	spec.Validity = day
	requireStep(t, r.generate(), "cookie", sm.ActionRenew, sm.ReasonSpecChanged)
	r.set("cookie", "value", nil)
	requireStep(t, r.generate(), "cookie", sm.ActionRenew, sm.ReasonDamaged)

	res := r.phase("one", sm.PhaseTrust, "ca")
	requireStep(t, res, "cookie", sm.ActionRenew, sm.ReasonInputChanged)
	assert.Equal(t, res.Data("ca-bundle")["ca.crt"], res.Data("cookie")["trust"])
	spec.Verify = func(sm.Material, sm.CustomInput) error { return nil }
	assert.Equal(t, res.Data("cookie"), r.phase("one", sm.PhaseSwitch, "ca").Data("cookie"))
}

func TestCustomRoot(t *testing.T) {
	spec := cookieSpec()
	spec.Root = true
	r, first := generated(t, sm.CASpec{Name: "ca"}, &spec)
	spec.Params = map[string]string{"prefix": "b"}
	res := r.phase("one", sm.PhaseTrust, "ca")
	assert.Equal(t, first.Data("cookie"), res.Data("cookie"))
	assert.Equal(t, "Params", res.Step("cookie").Pending)

	res = r.phase("two", sm.PhaseDone, "cookie")
	assert.EqualValues(t, 'b', res.Data("cookie")["value"][0])
	assert.Empty(t, res.Step("cookie").Pending)

	r.set("cookie", "value", nil)
	_, err := r.try()
	requireRootError(t, err, "cookie", sm.ReasonDamaged)
	r.remove("cookie")
	_, err = r.try()
	requireRootError(t, err, "cookie", sm.ReasonLost)
	r.adopt(sm.Adoption{Spec: spec, Data: res.Data("cookie")})
	assert.Equal(t, res.Data("cookie"), r.generate().Data("cookie"))
}

func TestCustomOutputIsChecked(t *testing.T) {
	for text, data := range map[string]sm.Material{
		"no data": {}, "not a data key": {stateKey: {1}}, "over the limit of 1 MiB": {"big": make([]byte, 1<<20)}, "out of order": nil,
	} {
		r := newRig(t, sm.TLSAuthSpec{Name: "other"}, sm.CustomSpec{Name: "custom", Generate: func(context.Context, sm.CustomInput) (sm.Material, error) {
			if data == nil {
				return nil, errors.New("out of order")
			}
			return data, nil
		}})
		_, err := r.try()
		require.ErrorContains(t, err, text)
		assert.False(t, r.has("custom"))
		assert.True(t, r.has("other"))
	}
}
