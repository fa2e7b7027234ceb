package kinds

import "github.com/planekeys/planekeys/secretsmanager/internal/record"

// Gate is the manager's gate as one secret sees it.
type Gate struct {
	// Open means that the gate lets the secret leave its present phase.
	Open bool
	// Held is the gate's objection. It is empty while the gate is open or has not been asked.
	Held string
}

// mustWait reports whether a step into the next phase cannot be taken yet.
func (in *Situation) mustWait() bool { return in.Gate != nil && !in.Gate.Open }

// noteHold puts the gate's objection into the facts of a secret that stays in its phase. One that was
// stored stays until the gate is asked again.
func (in *Situation) noteHold(facts *record.Facts, until int64) {
	own := in.Own
	if own == nil || own.Rotation.Phase != facts.Rotation.Phase || own.Rotation.Since != facts.Rotation.Since {
		return
	}
	facts.Held = own.Held
	if in.Gate != nil && in.Gate.Held != "" {
		facts.Held = in.Gate.Held
	}
	if facts.Held != "" {
		facts.HeldUntil = until
	}
}
