package csrapprove

import "fmt"

// Decision is the answer to one request.
type Decision struct {
	Verdict Verdict
	Reason  Reason
	// Rule is the name of the rule that answered, if any did.
	Rule string
	// Message is a sentence for people. On approval or denial the requester can read it.
	Message string
}

// Verdict says what is to be done with a request. If rules differ, the highest verdict wins.
type Verdict uint8

const (
	// NotOurs means that there is nothing to do: no rule recognises the request, or it is settled.
	NotOurs Verdict = iota
	// Deny means that the request can never be approved.
	Deny
	// Pending means that the request may be approved once the cluster has changed.
	Pending
	// Approve means that a rule accepts the request.
	Approve
)

// String returns the name of the constant.
func (v Verdict) String() string {
	if v > Approve {
		return fmt.Sprintf("Verdict(%d)", uint8(v))
	}
	return [...]string{"NotOurs", "Deny", "Pending", "Approve"}[v]
}

// Reason is a stable code for why a verdict was given. It becomes the reason of the condition.
type Reason string

// The reasons, with the verdicts that they come with.
const (
	AutoApproved Reason = "AutoApproved" // Approve

	Settled      Reason = "Settled"      // NotOurs: approved, denied, failed, issued or deleted already
	Unrecognized Reason = "Unrecognized" // NotOurs: another signer, subject, usage or requester

	Malformed      Reason = "Malformed"      // NotOurs if unreadable, else Deny: signature, subject, extensions
	WeakKey        Reason = "WeakKey"        // Deny
	CARequested    Reason = "CARequested"    // Deny
	TooLong        Reason = "TooLong"        // Deny: over Rule.MaxDuration
	WrongRequester Reason = "WrongRequester" // Deny: one node or seed asks for another's name
	HostForbidden  Reason = "HostForbidden"  // Deny: the API server's, or outside the ServingPolicy

	NotAuthorized  Reason = "NotAuthorized"  // Pending: the access review said no
	HostUnverified Reason = "HostUnverified" // Pending: nothing shows yet that the host is the requester's
	APIError       Reason = "APIError"       // Pending: a call to the API server failed

	CheckFailed Reason = "CheckFailed" // Deny or Pending: Rule.Check returned an error
)

// finding is a decision on its way up from a check, with the error behind it if there is one.
type finding struct {
	Decision
	err error
}

func found(verdict Verdict, reason Reason, format string, args ...any) *finding {
	return &finding{Decision: Decision{Verdict: verdict, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

func apiFailed(action string, err error) *finding {
	err = fmt.Errorf("%s: %w", action, err)
	return &finding{Decision{Verdict: Pending, Reason: APIError, Message: err.Error()}, err}
}
