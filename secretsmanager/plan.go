package secretsmanager

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Action is what happens to one secret.
type Action string

// The actions.
const (
	ActionKeep   Action = Action(outcome.Keep)   // nothing is written
	ActionCreate Action = Action(outcome.Create) // it did not exist
	ActionRenew  Action = Action(outcome.Renew)  // it gets a new certificate, key or password
	ActionUpdate Action = Action(outcome.Update) // its credential stays, and something around it changes
	ActionRepair Action = Action(outcome.Repair) // its credential stays, and damage around it is undone
	ActionRotate Action = Action(outcome.Rotate) // it enters another phase, or is replaced on request
	ActionDelete Action = Action(outcome.Delete)
	ActionSkip   Action = Action(outcome.Skip) // it is deliberately left alone
	ActionFail   Action = Action(outcome.Fail) // see Step.Err
)

// Reason is a stable code for why an action is taken, fit for events and metrics.
type Reason string

// The reasons.
const (
	ReasonUpToDate     Reason = Reason(outcome.UpToDate)
	ReasonMissing      Reason = Reason(outcome.Missing)      // it was never stored, as far as the set can tell
	ReasonLost         Reason = Reason(outcome.Lost)         // it was stored once, and is gone
	ReasonDamaged      Reason = Reason(outcome.Damaged)      // its bytes are not usable as they are
	ReasonRolledBack   Reason = Reason(outcome.RolledBack)   // it is older than what was made from it
	ReasonReplaced     Reason = Reason(outcome.Replaced)     // another set's root stands in its place
	ReasonSpecChanged  Reason = Reason(outcome.SpecChanged)  // it is not what its spec asks for
	ReasonInputChanged Reason = Reason(outcome.InputChanged) // a secret that it is made from has changed
	ReasonWrongIssuer  Reason = Reason(outcome.WrongIssuer)  // it is not signed by its CA's current key
	ReasonDue          Reason = Reason(outcome.Due)          // its renewal time or a deadline of its rotation has come
	ReasonExpired      Reason = Reason(outcome.Expired)
	ReasonNotYetValid  Reason = Reason(outcome.NotYetValid)
	ReasonRequested    Reason = Reason(outcome.Requested) // by Rotate, Adopt or Cleanup
	ReasonMetadata     Reason = Reason(outcome.Metadata)  // nothing that consumers read changes
	ReasonInUse        Reason = Reason(outcome.InUse)     // Cleanup keeps it
	ReasonNewer        Reason = Reason(outcome.Newer)     // a later release or revision wrote it
	ReasonNotOwned     Reason = Reason(outcome.NotOwned)
	ReasonBlocked      Reason = Reason(outcome.Blocked) // a secret that it needs has failed
	ReasonHeld         Reason = Reason(outcome.Held)    // the gate keeps it in its phase
	ReasonError        Reason = Reason(outcome.Error)   // any other failure, such as the store's
)

// Step is the decision about one secret.
type Step struct {
	Name   string
	Kind   Kind
	Action Action
	Reason Reason
	// Detail is for people, and may be empty.
	Detail string
	// Pending says how a root differs from its spec. That takes effect at its next rotation.
	Pending string
	// Phase is set while a rotation is under way.
	Phase Phase
	// Held is the gate's latest objection to the next phase. HeldUntil is the expiry at which the rotation
	// goes on all the same, or zero if it can wait for ever.
	Held      string
	HeldUntil time.Time
	// FormerCA is set while a certificate moves to the CA that its spec now names.
	FormerCA string
	// TookOver means that the latest rotation had switched keys before its ID took it over. The key that
	// signed when it was asked for therefore stays, and replacing that takes a rotation under another ID.
	TookOver bool
	// NotAfter is the expiry, and Due the time at which a pass has work to do. Either may be zero.
	// In a Plan they describe what is stored now.
	NotAfter, Due time.Time
	// ChangedKeys are the data keys whose content the call changed for consumers. A Plan has none.
	ChangedKeys []string
	// Err is set with ActionFail. With another action it is a warning, such as [ErrDue].
	Err error
}

func publicStep(s record.Step) Step {
	step := Step{
		Name: s.Name, Kind: Kind(s.Kind), Action: Action(s.Action), Reason: Reason(s.Reason), Detail: s.Detail,
		Pending: s.Pending, Held: s.Held, HeldUntil: record.Time(s.HeldUntil), ChangedKeys: s.ChangedKeys,
	}
	if s.Err != nil {
		step.Err = publicError(s.Err)
	}
	if r := s.Record; r != nil {
		step.NotAfter, step.Due = record.Time(r.NotAfter), record.Time(r.Due)
		step.TookOver, step.FormerCA = r.Rotation.Late, r.FormerCA
		if r.Rotation.UnderWay() {
			step.Phase = Phase(r.Rotation.Phase)
		}
	}
	return step
}

func publicPlan(steps []record.Step) *Plan {
	plan := &Plan{Steps: make([]Step, len(steps))}
	for i, step := range steps {
		plan.Steps[i] = publicStep(step)
	}
	return plan
}

// Plan is a list of decisions, each after those of the secrets that it needs.
type Plan struct {
	Steps []Step
}

// Step returns the step for a name, or the zero Step.
func (p *Plan) Step(name string) Step {
	if p == nil {
		return Step{}
	}
	for _, step := range p.Steps {
		if step.Name == name {
			return step
		}
	}
	return Step{}
}

// String returns a table of name, action, reason and expiry.
func (p *Plan) String() string {
	rows := [][]string{{"NAME", "ACTION", "REASON", "EXPIRES", "NOTE"}}
	for _, s := range p.Steps {
		var notes []string
		if s.Detail != "" {
			notes = append(notes, s.Detail)
		}
		if s.Err != nil && s.Action != ActionFail {
			notes = append(notes, s.Err.Error())
		}
		if s.Phase != "" && s.Action != ActionRotate {
			notes = append(notes, "in phase "+string(s.Phase))
		}
		note := strings.Join(slices.Concat(notes, heldNote(s.Held, s.HeldUntil), pendingNote(s.Pending)), "; ")
		rows = append(rows, []string{s.Name, string(s.Action), string(s.Reason), date(s.NotAfter), note})
	}
	return table(rows)
}

func heldNote(held string, until time.Time) []string {
	switch {
	case held == "":
		return nil
	case until.IsZero():
		return []string{"held: " + held}
	}
	return []string{"held until " + date(until) + " at the latest: " + held}
}

func pendingNote(pending string) []string {
	switch pending {
	case "":
		return nil
	case kinds.Unchecked:
		return []string{"the next Generate checks it against its spec"}
	}
	return []string{"pending until its next rotation: " + pending}
}

func date(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format(time.DateOnly)
}

func table(rows [][]string) string {
	var padded, out strings.Builder
	w := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.Join(strings.Fields(cell), " ")
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	for line := range strings.Lines(padded.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}
