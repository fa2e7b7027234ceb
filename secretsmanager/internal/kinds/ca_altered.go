package kinds

import "github.com/planekeys/planekeys/secretsmanager/internal/record"

// CheckUnaltered refuses a root certificate whose signature on itself is wrong. No verifier looks at
// that signature, so such a root can be adopted. In a record that someone else has changed, it is the
// one sign that the certificate was damaged.
func (*authority) CheckUnaltered(g *caGeneration, _ *record.Record) error {
	if g.Payload == nil {
		return nil
	}
	return g.Payload.CheckRootSignature()
}
