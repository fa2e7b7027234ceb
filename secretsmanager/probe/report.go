package probe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// State is the answer to one question about one part.
type State string

// The states.
const (
	Current  State = "current"  // it was seen to run on the result
	Behind   State = "behind"   // it was seen to run on something else
	Unproven State = "unproven" // it did not answer, or cannot be seen from outside
)

// Part is a kind of consumer.
type Part string

// The parts. The comments say what [Finding.Name] holds.
const (
	APIServer   Part = "API server"  // its address
	Etcd        Part = "etcd"        // a member's address for clients
	EtcdPeer    Part = "etcd peer"   // a member's address for other members
	Kubelet     Part = "kubelet"     // its address
	OtherServer Part = "server"      // the address of one of Cluster.Servers
	Node        Part = "Node"        // its name, or "*" if the Nodes cannot be listed
	ConfigMap   Part = "ConfigMap"   // namespace/name, with "*" for every namespace
	Holder      Part = "holder of"   // the name of a stored credential that something has loaded
	Outside     Part = "outsider of" // the name of a root that something uses from outside the store
)

// Check is a question about a part.
type Check string

// The checks.
const (
	Presents Check = "presents" // Does it show a credential of the key that signs now?
	Accepts  Check = "accepts"  // Does it accept every key that the result accepts?
	Refuses  Check = "refuses"  // Has it stopped accepting the keys that the result has dropped?
	Signs    Check = "signs"    // Does it sign tokens with the present key?
	Encrypts Check = "encrypts" // Has it loaded the present encryption configuration?
	Uses     Check = "uses"     // Has it loaded the present data? This is never seen.
)

// Finding is the answer to one question about one part. It holds nothing secret.
type Finding struct {
	Part  Part
	Name  string
	Check Check
	// Secrets are the secrets whose rotation depends on the answer.
	Secrets []string
	State   State
	// Reason and Cure are for people. A current finding has no cure.
	Reason, Cure string
	// Unseen marks what is unproven because it cannot be seen from outside. Vouched means that
	// [Cluster.Vouch] gave your word for it.
	Unseen, Vouched bool
}

// String returns the finding as a sentence.
func (f Finding) String() string {
	text := fmt.Sprintf("%s %s is %s: %s", f.Part, f.Name, f.State, f.Reason)
	if f.Cure != "" {
		text += "; " + f.Cure
	}
	return text
}

func (f Finding) about(check Check, secrets ...string) Finding {
	f.Check, f.Secrets = check, secrets
	return f
}

func (f Finding) current(reason string) Finding {
	f.State, f.Reason = Current, reason
	return f
}

func (f Finding) behind(reason, cure string) Finding {
	f.State, f.Reason, f.Cure = Behind, reason, cure
	return f
}

func (f Finding) unproven(reason, cure string) Finding {
	f.State, f.Reason, f.Cure = Unproven, reason, cure
	return f
}

func (f Finding) unseen(reason, cure string) Finding {
	f.Unseen = true
	return f.unproven(reason, cure)
}

// urgency puts first what needs a person most.
func (f Finding) urgency() int {
	switch {
	case f.State == Behind:
		return 0
	case f.State == Unproven && !f.Unseen:
		return 1
	case f.Unseen:
		return 2
	}
	return 3
}

func compareFindings(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(a.urgency(), b.urgency()),
		cmp.Compare(a.Part, b.Part), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Check, b.Check),
		slices.Compare(a.Secrets, b.Secrets), cmp.Compare(a.Reason, b.Reason),
	)
}

// Report is all that one [Run] found.
type Report struct {
	// Findings are in a fixed order: behind, unproven, unseen, current.
	Findings []Finding

	// related has, for each secret of the result, the secrets whose findings concern its rotation.
	related map[string][]string
	// rotating has the secrets that are in trust or switch.
	rotating map[string]bool
}

// Err returns nil if every finding about the named secrets is current or vouched for, and otherwise a
// [*NotCurrentError]. With no names it covers all findings. A name that the result lacks is an error.
//
// The check [Refuses] does not count for a secret in trust or switch. To accept a key too many cuts
// nobody off, and what one rotation has left behind must not hold the next.
func (r *Report) Err(names ...string) error {
	concerned, mustRefuse := map[string]bool{}, map[string]bool{}
	for _, name := range names {
		if r.related[name] == nil {
			return fmt.Errorf("probe: the result has no secret %.100q, so nothing is known of its consumers", name)
		}
		for _, secret := range r.related[name] {
			concerned[secret] = true
			mustRefuse[secret] = mustRefuse[secret] || !r.rotating[name]
		}
	}
	var open []Finding
	for _, f := range r.Findings {
		counts := concerned
		if f.Check == Refuses {
			counts = mustRefuse
		}
		matters := len(names) == 0 || slices.ContainsFunc(f.Secrets, func(secret string) bool { return counts[secret] })
		if matters && f.State != Current && !f.Vouched {
			open = append(open, f)
		}
	}
	if open == nil {
		return nil
	}
	return &NotCurrentError{Findings: open}
}

// String returns a table of the findings.
func (r *Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "STATE\tPART\tCHECK\tNOTE")
	for _, f := range r.Findings {
		state, note := string(f.State), f.Reason
		if f.Vouched {
			state = "vouched"
		} else if f.Cure != "" {
			note += "; " + f.Cure
		}
		_, _ = fmt.Fprintf(table, "%s\t%s %s\t%s\t%s\n", state, f.Part, f.Name, f.Check, note)
	}
	_ = table.Flush() // a strings.Builder takes every write
	return text.String()
}

// NotCurrentError lists the findings that hold a gate.
type NotCurrentError struct {
	Findings []Finding
}

// Error describes the first few parts, each by its first finding, and counts the rest.
func (e *NotCurrentError) Error() string {
	const shown = 5
	var lines []string
	parts := map[[2]string]bool{}
	for _, f := range e.Findings {
		part := [2]string{string(f.Part), f.Name}
		if !parts[part] && len(parts) < shown {
			lines = append(lines, f.String())
		}
		parts[part] = true
	}
	if len(parts) > shown {
		lines = append(lines, fmt.Sprintf("and %d more are not known to be current", len(parts)-shown))
	}
	return strings.Join(lines, "\n")
}
