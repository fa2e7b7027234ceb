package kinds

import (
	"encoding/json"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// declaration is a kind's struct of fields.
type declaration interface{ Compile() (*Spec, error) }

// Compile is the declaration's own Compile, for fields that a record can store as JSON.
func Compile[D declaration](d D) (*Spec, error) {
	spec, err := d.Compile()
	if err != nil {
		return nil, err
	}
	spec.Fields = d
	return spec, nil
}

func readSpec[D declaration](fields []byte) (*Spec, error) {
	var d D
	if err := json.Unmarshal(fields, &d); err != nil {
		return nil, err
	}
	return Compile(d)
}

// StoredSpec returns the spec for which a record was written. It returns nil if the record has none,
// or if this release reads it differently than the one that wrote it.
func StoredSpec(r *record.Record) *Spec {
	t, _ := traitsOf(r.Kind)
	if t.readSpec == nil {
		return nil
	}
	spec, err := t.readSpec(r.Get(record.SpecKey))
	if err != nil || spec.Name != r.Name() || spec.ShortSpecHash() != r.Spec {
		return nil
	}
	return spec
}
