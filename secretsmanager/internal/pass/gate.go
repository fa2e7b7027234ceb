package pass

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

const (
	// maxHeld bounds the text of an objection that a record keeps.
	maxHeld = 1024
	// retryHeld is the number of seconds after which a held rotation is due again.
	retryHeld = 60
)

// gateAnswer is what the gate has said about one secret. It holds only for the phase that it was asked in.
type gateAnswer struct {
	phase record.Phase
	since int64
	err   error
}

// answer returns what the gate has said about the task's present phase, or nil.
func (t *task) answer() *gateAnswer {
	a := t.gate
	if a == nil || t.Record == nil || a.phase != t.Record.Rotation.Phase || a.since != t.Record.Rotation.Since {
		return nil
	}
	return a
}

// gateFor returns the gate as the task's kind sees it, or nil if the manager has none.
func (p *pass) gateFor(t *task) *kinds.Gate {
	if p.Gate == nil {
		return nil
	}
	switch a := t.answer(); {
	case a == nil:
		return &kinds.Gate{}
	case a.err == nil:
		return &kinds.Gate{Open: true}
	default:
		text := cmp.Or(a.err.Error(), "the gate gave no reason")
		return &kinds.Gate{Held: strings.ToValidUTF8(text[:min(len(text), maxHeld)], "")}
	}
}

// askGate asks about the steps that wait for an answer, and reports whether there were any. The
// secrets of a request are one question, since they move together or not at all.
func (p *pass) askGate(ctx context.Context) (asked bool) {
	var requested []*task
	var groups [][]*task
	for _, t := range p.order {
		switch {
		case t.decision.Awaits == "" || t.answer() != nil:
		case t.decision.Advances:
			requested = append(requested, t)
		default:
			groups = append(groups, []*task{t})
		}
	}
	if requested != nil {
		groups = append(groups, requested)
	}
	if groups == nil {
		return false
	}
	dependants, gate := p.dependants(), p.Gate(p.present())
	for _, group := range groups {
		err := p.checkCaughtUp(group, dependants)
		if err == nil {
			err = gate(ctx, namesOf(group))
		}
		if err != nil && group[0].decision.Advances {
			p.holdRequest(group, err)
		}
		for _, t := range group {
			t.gate = &gateAnswer{phase: t.Record.Rotation.Phase, since: t.Record.Rotation.Since, err: err}
			t.Changes++
		}
	}
	return true
}

// checkCaughtUp returns an error if a dependant of a group lags. No consumer can run on what is not stored yet.
func (p *pass) checkCaughtUp(group []*task, dependants map[string][]*set.Entry) error {
	for _, t := range group {
		if behind := p.lagging(t.Entry, dependants); len(behind) > 0 {
			return fmt.Errorf("%w: %q is behind %q", outcome.ErrLagging, behind[0], t.Name)
		}
	}
	return nil
}

// present returns the secrets that consumers can be running on.
func (p *pass) present() *Report {
	present := p.report()
	// The gate may keep what it is given, while the pass goes on.
	stored := map[string]*record.Record{}
	for _, t := range p.order {
		if t.usable && p.survey.Judge(t.Entry) == nil {
			stored[t.Name] = t.Record
		}
	}
	present.Usable = func(name string) *record.Record { return stored[name] }
	return present
}

// holdRequest keeps the rest of a request, such as a password, back with the secrets that the gate holds.
func (p *pass) holdRequest(group []*task, cause error) {
	p.held = fmt.Errorf("%q cannot enter %s: %w: %w", namesOf(group), p.job.Request.To, outcome.ErrHeld, cause)
	for _, t := range p.order {
		if t.request != nil && t.decision.Awaits == "" {
			t.request = nil
			t.Changes++
		}
	}
}

func namesOf(tasks []*task) []string {
	names := make([]string, len(tasks))
	for i, t := range tasks {
		names[i] = t.Name
	}
	return names
}

// heldVerdict names the gate as the reason for a secret that would otherwise have moved on.
func heldVerdict(v outcome.Verdict, awaits record.Phase) outcome.Verdict {
	switch {
	case v.Action == outcome.Keep:
		v.Action = outcome.Skip
	case v.Reason != outcome.Metadata:
		return v
	}
	return outcome.Because(v.Action, outcome.Held, "waits to enter %s", awaits)
}
