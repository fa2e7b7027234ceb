package secretsmanager_test

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strings"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

// simCustody follows each key and token by its bytes, wherever it is kept. Its rules hold whatever
// outsiders have done to the store.
type simCustody struct {
	heldUntil  map[string]int  // the step at which a key left the store
	released   map[string]bool // keys that a caller has let go
	revokedAt  map[string]int  // the step at which a manager ended the trust in a key or a token
	putBackAt  map[string]int  // the step at which an outsider stored a record that trusts it
	publicPart map[string][]byte
	emptySince int // the step since which the store has had nothing of the set, or 0
}

func newSimCustody() simCustody {
	return simCustody{
		heldUntil: map[string]int{}, released: map[string]bool{}, revokedAt: map[string]int{}, putBackAt: map[string]int{},
		publicPart: map[string][]byte{},
	}
}

// follow takes in a change of the store. Either record may be nil.
func (o *simOracle) follow(old, next *simRecord) {
	others := slices.ContainsFunc(slices.Collect(maps.Values(o.held)), func(r *simRecord) bool { return r != old && r.readable() })
	if o.emptySince = 0; next == nil && !others {
		o.emptySince = o.step
	}
	for id := range old.generations() {
		o.heldUntil[id] = o.step
	}
	for id, key := range next.generations() {
		o.heldUntil[id], o.publicPart[id] = math.MaxInt, key.shown
	}
}

// holds reports whether a key is anywhere in the record, if only among the remains of a damaged one.
func (r *simRecord) holds(id string, key simKey) bool {
	if _, ok := r.generations()[id]; ok || r == nil {
		return ok
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(r.secret.Data)), func(value []byte) bool { return bytes.Equal(value, key.private) })
}

// shows reports whether consumers of the record would accept or present a key or a token.
func (r *simRecord) shows(public []byte) bool {
	if r == nil || len(public) == 0 {
		return false
	}
	for _, key := range []string{"ca.crt", "bundle.crt", "signing.pub", "authorized_keys", "encryption-config.yaml", "static_tokens.csv", "token"} {
		if bytes.Contains(r.secret.Data[key], public) {
			return true
		}
	}
	return false
}

// checkCustody judges a write to the store by what becomes of each key.
func (o *simOracle) checkCustody(op *simOp, name string, old, next *simRecord) {
	for id, key := range old.generations() {
		if key.trusted && next != nil && next.Kind == old.Kind && !next.generations()[id].trusted && !op.imports {
			o.revokedAt[id] = o.step
		}
		if next.holds(id, key) || !old.Root {
			continue
		}
		o.released[id] = o.released[id] || op.asks(name) || op.purge == name || op.givesUp(name)
		o.require(o.released[id] || simKept(o.held, old, id, key), op, name, "a key goes only when a caller lets it go")
	}
	o.checkRevocation(op, name, old, next)
	if (op.restores || op.abandons == name) && name != ledgerName && o.soundSince(name, op.began) {
		o.require(o.untimely(old, op) && op.abandons == name, op, name, "a way out replaces nothing sound")
	}
	if op.setID != "" && next != nil && !op.imports && !strings.HasPrefix(name, simAsidePrefix) {
		o.require(next.Set.Lineage == op.setID || old != nil && next.Set == old.Set, op, name, "a manager with a set's ID works on no other")
		o.require(o.emptySince == 0 || o.emptySince >= op.began || op.stale, op, name, "a manager with a set's ID starts no new one")
	}
}

// simKept reports whether any record but one has a key, such as a record that was set aside.
func simKept(held map[string]*simRecord, except *simRecord, id string, key simKey) bool {
	for _, r := range held {
		if r != except && r.holds(id, key) {
			return true
		}
	}
	return false
}

// soundSince reports whether a root or a credential has been beyond all doubt since a step.
func (o *simOracle) soundSince(name string, since int) bool {
	held, ledger := o.held[name], o.held[ledgerName]
	if held == nil || ledger == nil || held.tampered || o.forcedAt >= since || ledger.step >= since || held.step >= since {
		return false
	}
	noted := ledger.Inputs[name] == held.Version || ledger.Credentials[name] == held.Version
	return noted && !o.doubted(name)
}

// doubted reports whether a secret was given up, or any record knows a later version of a secret, or another lineage.
func (o *simOracle) doubted(name string) bool {
	held := o.held[name]
	if ledger := o.held[ledgerName]; ledger != nil && slices.Contains(ledger.Former, held.Version.Lineage) {
		return true
	}
	for _, witness := range o.held {
		for other, named := range witness.Inputs {
			if other != name && named.Lineage == held.Version.Lineage {
				return true // it stands under another's name
			}
		}
		if named, ok := witness.Inputs[name]; ok && (named.Lineage != held.Version.Lineage || named.After(held.Version)) {
			return true
		}
	}
	return false
}

// untimely reports whether a CA is expired or not yet valid by an operation's clock.
func (o *simOracle) untimely(r *simRecord, op *simOp) bool {
	_, signer := r.signer()
	return signer.cert != nil && (op.now.Before(signer.cert.NotBefore) || !op.now.Before(signer.cert.NotAfter))
}

// checkElsewhere judges a write to a backup or to a published copy.
func (o *simOracle) checkElsewhere(op *simOp, name string, old, next *simRecord, place *simPlace) {
	for id, key := range old.generations() {
		safe := next.holds(id, key) || !old.Root || o.released[id] || o.heldUntil[id] >= op.began || simKept(place.held, old, id, key) || simKept(o.held, nil, id, key)
		o.require(safe || op.givesUp(old.secret.Name), op, name, "the last copy of a key is not overwritten")
	}
	o.checkRevocation(op, name, old, next)
}

func (o *simOracle) checkRevocation(op *simOp, name string, old, next *simRecord) {
	if strings.Contains(name, simAsidePrefix) {
		return
	}
	for id, revoked := range o.revokedAt {
		public := o.publicPart[id]
		trusted := next.shows(public) || next.generations()[id].trusted // an intermediate may have another certificate
		if o.putBackAt[id] > revoked || !trusted || old.generations()[id].trusted || old.shows(public) {
			continue
		}
		if op.imports && (revoked > op.began || !o.couldTell(name, next, op.began)) {
			o.putBackAt[id] = o.step + 1 // nothing in the store could have told
			continue
		}
		// A dependant that lags is copied as it is.
		o.require(revoked > op.began || op.copies && o.stillShown(id, op.began), op, name, "no revoked credential comes back")
	}
}

// couldTell reports whether the store has shown, since a step, that a record to be imported may be outdated.
func (o *simOracle) couldTell(name string, r *simRecord, since int) bool {
	for input, version := range r.Inputs {
		held := o.held[input]
		replaced := held != nil && held.step < since && held.Version.After(version)
		if !r.Root && (replaced || o.outdated(input, version, since)) {
			return true
		}
	}
	ledger := o.held[ledgerName]
	noted := ledger != nil && ledger.step < since && ledger.Credentials[name].After(r.Version)
	return noted || o.outdated(name, r.Version, since)
}

// outdated reports whether the store has shown, since a step, that a secret has had a later version.
func (o *simOracle) outdated(name string, version sm.Version, since int) bool {
	return slices.ContainsFunc(o.witnesses(name), func(r *simRecord) bool { return r.step < since && r.Inputs[name].After(version) })
}

// stillShown reports whether any record has shown a key or a token since a step.
func (o *simOracle) stillShown(id string, since int) bool {
	for _, versions := range o.versions {
		for _, r := range versions {
			if (r.until == 0 || r.until >= since) && (r.shows(o.publicPart[id]) || r.generations()[id].trusted) {
				return true
			}
		}
	}
	return false
}

func (r *simRecord) notes(lineage string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.Inputs)), func(v sm.Version) bool { return v.Lineage == lineage })
}

// witnesses returns the records that a List shows and that name a secret as their input.
func (o *simOracle) witnesses(name string) (found []*simRecord) {
	for _, r := range o.held {
		named, names := r.Inputs[name]
		ledger := o.held[ledgerName]
		givenUp := ledger != nil && (slices.Contains(ledger.Former, named.Lineage) || slices.Contains(ledger.Abandoned, name) && ledger.notes(named.Lineage))
		if names && simListed(r) && !r.misplaced() && !givenUp {
			found = append(found, r)
		}
	}
	return found
}
