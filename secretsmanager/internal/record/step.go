package record

import "github.com/planekeys/planekeys/secretsmanager/internal/outcome"

// Step is the verdict on one secret, with the record that it is about.
type Step struct {
	outcome.Verdict
	Name string
	Kind Kind
	// Record is nil if there is none.
	Record *Record
	// Pending is that of Record, or of the record that is about to replace it.
	Pending string
	// Held and HeldUntil are so too.
	Held        string
	HeldUntil   int64
	ChangedKeys []string
}

// StepOf returns the step for a verdict on a record, which may be nil.
func StepOf(name string, v outcome.Verdict, r *Record) Step {
	step := Step{Verdict: v, Name: name, Record: r}
	if r != nil {
		step.Kind = r.Kind
		step.Describe(r)
	}
	return step
}

// Describe takes from a record what a step shows even before that is stored.
func (s *Step) Describe(r *Record) { s.Pending, s.Held, s.HeldUntil = r.Pending, r.Held, r.HeldUntil }
