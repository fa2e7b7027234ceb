// Package outcome has the words in which every layer reports: actions, reasons and errors.
// Package secretsmanager documents them, and turns them into its public types.
package outcome

import "fmt"

// Action is what happens to one secret.
type Action string

// The actions.
const (
	Keep   Action = "keep"
	Create Action = "create"
	Renew  Action = "renew"
	Update Action = "update"
	Repair Action = "repair"
	Rotate Action = "rotate"
	Delete Action = "delete"
	Skip   Action = "skip"
	Fail   Action = "fail"
)

// Reason is a stable code for why an action is taken.
type Reason string

// The reasons.
const (
	UpToDate     Reason = "UpToDate"
	Missing      Reason = "Missing"
	Lost         Reason = "Lost"
	Damaged      Reason = "Damaged"
	RolledBack   Reason = "RolledBack"
	Replaced     Reason = "Replaced"
	SpecChanged  Reason = "SpecChanged"
	InputChanged Reason = "InputChanged"
	WrongIssuer  Reason = "WrongIssuer"
	Due          Reason = "Due"
	Expired      Reason = "Expired"
	NotYetValid  Reason = "NotYetValid"
	Requested    Reason = "Requested"
	Metadata     Reason = "Metadata"
	InUse        Reason = "InUse"
	Newer        Reason = "Newer"
	NotOwned     Reason = "NotOwned"
	Blocked      Reason = "Blocked"
	Held         Reason = "Held"
	Error        Reason = "Error"
)

// Verdict says what happens to one secret, and why.
type Verdict struct {
	Action Action
	Reason Reason
	Detail string
	Err    error
}

// Writes reports whether the verdict calls for a write.
func (v Verdict) Writes() bool { return v.Action != Keep && v.Action != Skip && v.Action != Fail }

// Because returns a verdict with a detail for people.
func Because(action Action, reason Reason, format string, args ...any) Verdict {
	return Verdict{Action: action, Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Unchanged is the verdict on a secret that is right as it is.
func Unchanged() Verdict { return Verdict{Action: Keep, Reason: UpToDate} }

// New is the verdict on a secret that was never stored.
func New() Verdict { return Verdict{Action: Create, Reason: Missing} }

// Failure is the verdict on a secret that has an error.
func Failure(err error) Verdict {
	return Verdict{Action: Fail, Reason: ReasonOf(err), Detail: err.Error(), Err: err}
}
