package secretsmanager

import (
	"context"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// CustomSpec declares a secret of a kind of your own. The manager stores, heals, renews, copies and
// cleans it up like any other, and calls Generate when it needs new data.
type CustomSpec struct {
	Name string
	// Params are all that Generate depends on. If they change, it is called again.
	Params map[string]string
	// Needs names the secrets that Generate reads.
	Needs []string
	// Validity, if set, has the secret made again at 80% of that time.
	Validity time.Duration
	// Root makes the secret a root: it is made once, and again only by Rotate. Damage or loss is an
	// error, and changed Params are pending. A root has no Validity.
	Root bool
	// Generate returns the data. It may be called concurrently for several specs, and its result may
	// be thrown away if another manager was faster.
	Generate func(ctx context.Context, in CustomInput) (Material, error)
	// Verify is asked whether data is still good after it, or one of Needs, has changed. If it is nil,
	// the answer is no.
	Verify func(data Material, in CustomInput) error
	Labels map[string]string
}

// SecretName returns Name.
func (s CustomSpec) SecretName() string { return s.Name }

func (s CustomSpec) compile() (*kinds.Spec, error) {
	custom := kinds.Custom{Name: s.Name, Params: s.Params, Needs: s.Needs, Validity: s.Validity, Root: s.Root, Labels: s.Labels}
	if s.Generate != nil {
		custom.Generate = func(ctx context.Context, in kinds.CustomInput) (record.Data, error) {
			data, err := s.Generate(ctx, publicInput(in))
			return record.Data(data), err
		}
	}
	if s.Verify != nil {
		custom.Verify = func(data record.Data, in kinds.CustomInput) error { return s.Verify(Material(data), publicInput(in)) }
	}
	return custom.Compile()
}

// CustomInput is what the functions of a [CustomSpec] work from. They must not change it.
type CustomInput struct {
	Now    time.Time
	Params map[string]string
	// Needs has the data of each secret that the spec needs, by name.
	Needs map[string]Material
}

func publicInput(in kinds.CustomInput) CustomInput {
	needs := make(map[string]Material, len(in.Needs))
	for name, data := range in.Needs {
		needs[name] = Material(data)
	}
	return CustomInput{Now: in.Now, Params: in.Params, Needs: needs}
}
