package secretsmanager_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	clocktesting "k8s.io/utils/clock/testing"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

// simAudit asks every call about the store as it is now. Each gets a copy of its own, so the
// schedule goes on undisturbed.
type simAudit struct {
	*simWorld
	op *simOp
}

// audit runs if the store or the time has changed since it last did.
func (w *simWorld) audit(specs []sm.Spec, revision int64) {
	if len(w.broken) > 0 || w.auditedAt.Equal(w.now) && w.audited == w.changes {
		return
	}
	w.audited, w.auditedAt = w.changes, w.now
	if len(w.ours(simListed)) == 0 && len(w.ours(func(*simRecord) bool { return true })) > 0 {
		return // in a set that looks new, Generate does not look for records that have lost their label
	}
	if ledger := w.held[ledgerName]; (ledger == nil || ledger.misplaced()) && w.mixed() && len(w.ours(simListed)) < len(w.ours(func(*simRecord) bool { return true })) {
		return // the majority says which set this is, and calls with specs count records that others cannot find
	}
	w.log("audit")
	defer w.catch()
	a := simAudit{w, &simOp{what: "the audit", specs: specs, revision: revision}}
	ctx := context.Background()
	plan, planErr := a.manager().Plan(ctx, specs...)
	result, err := a.manager().Generate(ctx, specs...)
	if a.require((plan == nil) == (result == nil), a.op, fmt.Sprint(planErr, ", not ", err), "Plan says what Generate does"); plan == nil || result == nil {
		return
	}
	for _, step := range plan.Steps {
		if step.Action == sm.ActionFail && a.healsItsWitnesses(step, result) {
			return
		}
	}
	for _, step := range result.Steps {
		planned := plan.Step(step.Name)
		// Once the pass has rebuilt the record of roots, it can say more about a root in the wrong place.
		misplaced := planned.Reason == sm.ReasonError && step.Reason == sm.ReasonReplaced
		if a.unforeseeable(step, result) {
			continue
		}
		if planned.Action != step.Action || planned.Reason != step.Reason && !misplaced {
			said := fmt.Sprintf("%s: %s %s, not %s %s (%s, not %s)", step.Name, planned.Action, planned.Reason, step.Action, step.Reason, planned.Detail, step.Detail)
			a.require(false, a.op, said, "Plan says what Generate does")
		}
	}
	a.checkRoots(ctx, result)
	a.checkTokens(result)
}

// healsItsWitnesses reports whether all that shows a fault of a root are records which should not be made
// from it at all, such as swapped ones. The pass mends those, and then nothing shows the fault.
func (a simAudit) healsItsWitnesses(step sm.Step, result *sm.Result) bool {
	held := a.held[step.Name]
	witnesses := slices.DeleteFunc(a.witnesses(step.Name), func(r *simRecord) bool {
		return held != nil && r.Inputs[step.Name].Lineage == held.Version.Lineage && !r.Inputs[step.Name].After(held.Version)
	})
	return len(witnesses) > 0 && !slices.ContainsFunc(witnesses, func(r *simRecord) bool {
		healed := result.Secret(r.secret.Name)
		return healed == nil || simRead(healed).Inputs[step.Name] == r.Inputs[step.Name]
	})
}

// unforeseeable reports whether a step is of one of the kinds that Plan is known to get wrong.
func (a simAudit) unforeseeable(step sm.Step, result *sm.Result) bool {
	// A later revision's record in the wrong place is kept on its own terms, and fails its dependants late.
	if a.swapped && a.revisions && step.Reason == sm.ReasonError {
		return true
	}
	// Plan foresees one step of a CA. A second in the same pass can reach what hangs on its intermediate.
	if ca, after := a.held["ca"], result.Secret("ca"); step.Detail == `follows "sub"` && ca != nil && after != nil {
		return simRead(after).Version.Counter > ca.Version.Counter+1
	}
	// Only its state could show that a leaf has the key to which a CA that was put back switches again.
	if held := a.held[step.Name]; a.shaken && held != nil && !held.readable() && step.Action == sm.ActionRepair {
		return true
	}
	// How a leaf's move goes on depends on the key that the same pass gives to one of its two CAs.
	leaf := a.held[step.Name]
	if leaf == nil || leaf.Root || !leaf.rotating() {
		return false
	}
	for input := range leaf.Inputs {
		before, signer := a.held[input].signer()
		expired := signer.cert != nil && !a.now.Before(signer.cert.NotAfter)
		if after := result.Data(input); expired || after != nil && string(after["ca.key"]) != before {
			return true
		}
	}
	return false
}

// simAuditor is the store and the clock of a manager that lasts, since one that is kept need not
// decode every record again.
type simAuditor struct {
	*simScratch
	*clocktesting.FakePassiveClock
	manager *sm.Manager
}

// manager returns a manager on a fresh copy of the store.
func (a simAudit) manager() *sm.Manager {
	auditor := a.auditors[a.op.revision]
	if auditor == nil {
		auditor = &simAuditor{FakePassiveClock: clocktesting.NewFakePassiveClock(a.now)}
		var err error
		auditor.manager, err = sm.New(auditor, append(simOptions(a.op.revision), sm.WithClock(auditor))...)
		a.must(err)
		a.auditors[a.op.revision] = auditor
	}
	auditor.simScratch = a.scratch()
	auditor.SetTime(a.now)
	return auditor.manager
}

// simVerdict returns what an error says of a root's health, or "" if it finds nothing wrong with that.
func simVerdict(err error, name string) sm.Reason {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			if verdict := simVerdict(part, name); verdict != "" {
				return verdict
			}
		}
		return ""
	}
	root, ok := err.(*sm.RootError) //nolint:errorlint // this walks the tree itself
	switch {
	case err == nil:
		return ""
	case !ok || root.Name != name:
		return simVerdict(errors.Unwrap(err), name)
	case root.Reason == sm.ReasonExpired || root.Reason == sm.ReasonNotYetValid:
		return ""
	}
	return root.Reason
}

func simIsRoot(kind sm.Kind) bool {
	return slices.Contains([]sm.Kind{sm.KindCA, sm.KindSigningKey, sm.KindSSHKey, sm.KindEncryptionKey}, kind)
}

func (a simAudit) checkRoots(ctx context.Context, result *sm.Result) {
	m := a.manager()
	inventory, err := m.Status(ctx)
	a.must(err)
	backup := &simScratch{secrets: simSecrets{}}
	_, copyErr := sm.Copy(ctx, backup, a.scratch(), "")
	for _, step := range result.Steps {
		name, held := step.Name, a.held[step.Name]
		if !simIsRoot(step.Kind) || held != nil && held.readable() && held.Kind != step.Kind {
			continue // only a call with specs can tell that the kind is wrong
		}
		verdict := simVerdict(step.Err, name)
		a.checkVerdict(step, verdict)
		if verdict == "" && (step.Err != nil || held == nil) {
			continue
		}
		if (held == nil || !simListed(held) || !held.readable()) && !a.knownAsRoot(name) {
			continue
		}
		if verdict == sm.ReasonRolledBack && a.onlyUnlistedShowsRollback(name) {
			continue // a call that has no specs cannot find a record that has lost its label
		}
		a.count("calls agree on a root that is "+string(verdict), verdict != "")
		answers := map[string]error{"Purge": a.manager().Purge(ctx, name)}
		_, answers["Get"] = a.manager().Get(ctx, name)
		if step.Kind == sm.KindCA {
			_, _, answers["CA"] = m.CA(ctx, name)
		}
		if i := slices.IndexFunc(inventory, func(s sm.Status) bool { return s.Name == name }); i >= 0 {
			answers["Status"] = inventory[i].Err
		}
		answers["Copy"] = copyErr
		a.require(verdict == "" || answers["Status"] != nil, a.op, name+" in Status", "all calls agree on a root")
		for call, err := range answers {
			if answer := simVerdict(err, name); answer != verdict {
				a.require(false, a.op, fmt.Sprintf("%s: %s says %q and Generate %q", name, call, answer, verdict), "all calls agree on a root")
			}
		}
		a.require(verdict == "" || backup.secrets[name] == nil, a.op, name, "an unsound root is not backed up")
		a.require(verdict != "" || backup.secrets[name] != nil || !simListed(held), a.op, name, "a sound root is backed up")
	}
}

func (a simAudit) onlyUnlistedShowsRollback(name string) bool {
	version := a.held[name].Version
	unlisted := a.ours(func(r *simRecord) bool { return !simListed(r) && r.Inputs[name].After(version) })
	return len(unlisted) > 0 && !a.outdated(name, version, a.step+1)
}

// knownAsRoot reports whether a call that has no specs can tell that a secret which no List shows is a root.
func (a simAudit) knownAsRoot(name string) bool {
	if ledger := a.held[ledgerName]; ledger != nil {
		return ledger.Kind == "roots" && ledger.Inputs[name].Lineage != ""
	}
	return len(a.witnesses(name)) > 0
}

func simListed(r *simRecord) bool { return r.secret.Labels[sm.IdentityLabel] == sm.DefaultIdentity }

// checkVerdict holds what Generate says of a root against the records, where they leave no doubt.
func (a simAudit) checkVerdict(step sm.Step, verdict sm.Reason) {
	name, held := step.Name, a.held[step.Name]
	if held == nil {
		lost := len(a.witnesses(name)) > 0 || a.held[ledgerName] == nil && a.namesALostRoot()
		a.require(!lost || step.Err != nil, a.op, name, "a lost root is not made anew")
		return
	}
	doubted := held.tampered || !held.Root || a.doubted(name) || a.mixed()
	a.require(doubted || verdict == "", a.op, name, "a sound root is not reported as "+string(verdict))
	a.require(!a.outdated(name, held.Version, a.step+1) || step.Err != nil, a.op, name, "a root that was rolled back is not used")
	if ledger := a.held[ledgerName]; ledger != nil && ledger.Kind == "roots" && held.readable() {
		noted, ok := ledger.Inputs[name]
		a.require(!ok || noted.Lineage == held.Version.Lineage || step.Err != nil, a.op, name, "another set's root is not used")
	}
}

// namesALostRoot reports whether a bundle or a certificate was made from a CA that is gone.
func (a simAudit) namesALostRoot() bool {
	return slices.ContainsFunc([]string{"ca", "sub"}, func(ca string) bool { return a.held[ca] == nil && len(a.witnesses(ca)) > 0 })
}

// checkTokens looks for revoked tokens that an outsider has put back, where a dependant shows that.
func (a simAudit) checkTokens(result *sm.Result) {
	held, returned := a.held["tokens"], result.Secret("tokens")
	if held == nil || returned == nil || !a.outdated("tokens", held.Version, a.step+1) {
		return
	}
	for id, key := range held.generations() {
		a.require(a.revokedAt[id] == 0 || !simRead(returned).shows(key.shown), a.op, "tokens", "no revoked credential comes back")
		a.count("revoked token kept out", a.revokedAt[id] != 0)
	}
}
