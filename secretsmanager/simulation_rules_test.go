package secretsmanager_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

// checkWrite judges one write as it reaches the store. Old is nil for a creation, next for a deletion.
func (o *simOracle) checkWrite(op *simOp, name string, old, next *simRecord) {
	if strings.HasPrefix(name, simAsidePrefix) {
		o.require(old == nil || op.destroys, op, name, "only Destroy touches what was set aside")
		o.count("key set aside", old == nil)
		return
	}
	if old != nil {
		owner, labelled := old.secret.Labels[sm.IdentityLabel]
		o.require(owner == sm.DefaultIdentity || !labelled && (old.readable() || op.imports), op, name, "foreign secrets are left alone")
		o.require(old.Format == 0 || old.readable(), op, name, "a newer format is left alone")
		o.require(old.Revision <= op.revision || next != nil || !op.cleanup, op, name, "a lower revision neither reverts nor deletes")
	}
	if op.adopts && next != nil {
		o.tainted[next.Version.Lineage] = true // a copy has no history
	}
	if op.abandons != "" {
		o.shaken = true
	}
	switch {
	case op.destroys || op.abandons == name:
		return
	case next == nil:
		o.checkDeletion(op, name, old)
		return
	case old != nil:
		o.checkUpdate(op, name, old, next)
	case next.Root && !op.imports:
		o.require(!o.proven(op, name), op, name, "a lost root is not made anew")
	}
	if name == ledgerName || op.imports || op.purge == name {
		return
	}
	for input, version := range next.Inputs {
		i := slices.IndexFunc(o.versions[input], func(r *simRecord) bool { return r.Version == version })
		o.require(i >= 0, op, name, "only what the store accepted is used")
		o.require(i < 0 || !o.versions[input][i].Root || o.noted[version.Lineage], op, name, "a root is noted before it is used")
		o.require(o.backAt[input] != math.MaxInt || o.goneAt[input] > op.began, op, name, "nothing is made from a lost root")
	}
	if cert := next.cert(); cert != nil {
		o.require(o.signers[string(cert.AuthorityKeyId)] > 0, op, name, "only what the store accepted is used")
	}
}

// proven reports whether the operation could see, all along, that a root had been stored.
func (o *simOracle) proven(op *simOp, name string) bool {
	if o.shaken && o.forcedAt > op.began {
		return false // an outsider may have hidden the proof for a while
	}
	for _, r := range o.witnesses(name) {
		if r.step < op.began && !op.stale && !o.mixed() {
			return true
		}
	}
	return !o.mixed() && o.notedAt[name] > 0 && o.notedAt[name] < op.began
}

// mixed reports whether the store has records of two sets, so that it is a matter of view which belong there.
func (o *simOracle) mixed() bool {
	id := ""
	for name, r := range o.held {
		if r.readable() && !strings.HasPrefix(name, simAsidePrefix) {
			if id != "" && r.Set.Lineage != id {
				return true
			}
			id = r.Set.Lineage
		}
	}
	return false
}

func (o *simOracle) checkDeletion(op *simOp, name string, old *simRecord) {
	o.require(op.cleanup && !op.wants(name) && name != ledgerName, op, name, "only Cleanup deletes, and only what is unwanted")
	o.require(!old.Root || slices.Contains(op.named, name), op, name, "a root is deleted only by name")
	for _, r := range o.held {
		if _, names := r.Inputs[name]; names && r.step < op.began && !r.misplaced() && r != old {
			o.require(op.stale || r.secret.Labels[sm.IdentityLabel] == "", op, name, "nothing in use is deleted")
		}
	}
	o.gaveUp = o.gaveUp || old.Root
	o.count("root deleted by name", old.Root)
	o.count("leaf cleaned up", !old.Root)
}

func (o *simOracle) checkUpdate(op *simOp, name string, old, next *simRecord) {
	was, is := old.secret, next.secret
	o.require(was.Labels[simForeign] == is.Labels[simForeign] && was.Annotations[simForeign] == is.Annotations[simForeign] &&
		bytes.Equal(was.Data[simForeign], is.Data[simForeign]) ||
		op.imports && is.Labels[simForeign] != "", op, name, "foreign metadata survives")
	o.count("foreign metadata kept", was.Labels[simForeign] != "")
	o.require(old.tampered || op.imports || o.shaken || was.Labels[simRelease] <= is.Labels[simRelease] && old.Revision <= next.Revision, op, name, "a lower revision neither reverts nor deletes")
	if (o.shaken || o.mixed()) && (old.Kind != next.Kind || old.Set.Lineage != next.Set.Lineage && !old.Root) {
		return // what an outsider has put in the wrong place
	}
	o.require(!old.Version.After(next.Version), op, name, "no version goes backwards")
	for input, version := range old.Inputs {
		o.require(!version.After(next.Inputs[input]) || o.shaken && op.imports && name != ledgerName, op, name, "no version goes backwards")
		_, stays := next.Inputs[input]
		o.require(stays || name != ledgerName || slices.Contains(op.named, input) || op.abandons == input, op, input, "a root is forgotten only by name")
	}
	if old.tampered || old.Format == 0 {
		o.require(!old.Root || op.imports, op, name, "a damaged root is left alone")
		o.count("damage healed", true)
		return
	}
	o.require(old.Version != next.Version || maps.EqualFunc(simVisible(old), simVisible(next), bytes.Equal), op, name, "new data has a new version")
	switch {
	case op.imports:
		for id := range old.generations() {
			_, kept := next.generations()[id]
			o.require(kept || next.Rotation != old.Rotation || o.shaken, op, name, "no key is lost")
		}
	case (o.tainted[old.Version.Lineage] || o.shaken) && !old.Root:
	case len(old.generations()) > 0:
		o.require(old.Version.Lineage == next.Version.Lineage, op, name, "a root is never replaced")
		o.checkKeys(op, name, old, next)
		o.checkPhase(op, name, old, next)
	case old.cert() != nil && next.cert() != nil:
		o.checkLeaf(op, name, old, next)
	}
}

func simVisible(r *simRecord) map[string][]byte {
	data := maps.Clone(r.secret.Data)
	maps.DeleteFunc(data, func(key string, _ []byte) bool { return strings.HasPrefix(key, "planekeys.") })
	return data
}

func (o *simOracle) checkLeaf(op *simOp, name string, old, next *simRecord) {
	was, is := old.cert(), next.cert()
	if was.Equal(is) {
		return
	}
	if old.rotating() || next.rotating() {
		return // it is moving to another CA
	}
	sameCA := maps.EqualFunc(old.Inputs, next.Inputs, func(a, b sm.Version) bool { return a.Lineage == b.Lineage })
	o.require(!sameCA || o.signers[string(was.AuthorityKeyId)] <= o.signers[string(is.AuthorityKeyId)], op, name, "no signer goes backwards")
	o.require(is.NotAfter.After(op.now), op, name, "an expired CA never signs")

	_, wasChain, _ := bytes.Cut(old.secret.Data["tls.crt"], []byte("-----END"))
	_, isChain, _ := bytes.Cut(next.secret.Data["tls.crt"], []byte("-----END"))
	due := !op.now.Before(simShare(was, 80))
	respecified := !slices.Equal(was.DNSNames, is.DNSNames)
	resigned := !bytes.Equal(was.AuthorityKeyId, is.AuthorityKeyId) || !bytes.Equal(wasChain, isChain)
	forced := op.asks(name) && op.request.To != sm.PhaseTrust && op.request.To != sm.PhaseAborted && o.start(old, op.request)
	o.require(due || respecified || resigned || forced || op.now.Before(was.NotBefore), op, name, "a leaf is issued only for a reason")
	o.count("leaf renewed", due)
	o.count("leaf follows its spec", respecified)
	o.count("leaf follows its CA", resigned)
	o.count("leaf reissued on request", forced)
}

// start reports whether the request is new to the secret. An open rotation may be made immediate.
func (o *simOracle) start(r *simRecord, req sm.Rotation) bool {
	id := r.Version.Lineage + " " + req.ID
	if req.Immediate && r.rotating() && r.Rotation.ID == req.ID && !o.started[id+" immediate"] {
		delete(o.started, id)
	}
	seen := o.started[id]
	o.started[id], o.started[id+" immediate"] = true, req.Immediate || o.started[id+" immediate"]
	return !seen || o.shaken || o.tainted[r.Version.Lineage]
}

// checkKeys finds a cause for each key that comes, signs, loses trust or goes.
func (o *simOracle) checkKeys(op *simOp, name string, old, next *simRecord) {
	var req sm.Rotation
	if op.asks(name) && op.request.ID == next.Rotation.ID {
		req = op.request
	}
	from, encryption := old.Rotation.Phase, old.Kind == sm.KindEncryptionKey
	wasID, was := old.signer()
	isID, is := next.signer()
	past := func(key simKey, percent int) bool {
		return key.cert != nil && !op.now.Before(simShare(key.cert, percent))
	}
	expired := past(was, 100)
	o.require(is.trusted, op, name, "the key that signs is trusted")

	for id := range next.generations() {
		if _, held := old.generations()[id]; held {
			continue
		}
		if req.Immediate || req.To == sm.PhaseTrust && !old.rotating() {
			o.require(o.start(old, req), op, name, "an ID starts one rotation")
			o.count("immediate rotation", req.Immediate)
			continue
		}
		selfSigned := was.cert != nil && bytes.Equal(was.cert.RawIssuer, was.cert.RawSubject)
		o.require(selfSigned && (expired || past(was, 80) && !old.rotating()), op, name, "a root is never replaced")
		o.count("expired CA replaced", expired)
		o.count("trust by the clock", !expired)
	}

	// halfway reports whether the clock may end the phase trust.
	halfway := slices.ContainsFunc(slices.Collect(maps.Values(old.generations())), func(key simKey) bool {
		return from == sm.PhaseTrust && key.trusted && key.cert != nil && 2*op.now.Unix() >= old.Rotation.Since+key.cert.NotAfter.Unix()
	})
	if isID != wasID {
		o.require(o.signers[isID] == 0 || o.shaken, op, name, "no signer goes backwards")
		o.require(req.Immediate || expired || old.generations()[isID].trusted && (req.To == sm.PhaseSwitch || halfway),
			op, name, "a key signs only once it is trusted and its time has come")
		o.count("switch by the clock", req.ID == "" && !expired)
	}

	for id, key := range old.generations() {
		now, kept := next.generations()[id]
		ended := req.To == sm.PhaseDone && from == sm.PhaseSwitch && !req.Immediate && (req.Rewritten || !encryption) ||
			req.To == sm.PhaseAborted && from == sm.PhaseTrust || req.Immediate && !encryption
		if key.trusted && !now.trusted {
			byClock := expired || past(key, 100) || from == sm.PhaseSwitch && past(was, 80)
			o.require(ended || byClock, op, name, "a key stays trusted until its rotation ends")
			o.count("encryption key retired", encryption && req.Rewritten)
			o.count("done by the clock", !ended && !expired)
		}
		purged := op.purge == name && !key.trusted
		o.require(kept || purged || key.trusted && ended && !encryption, op, name, "no key is lost")
		o.count("key purged", !kept && purged)
	}
}

func (o *simOracle) checkPhase(op *simOp, name string, old, next *simRecord) {
	from, to := old.Rotation, next.Rotation
	if from == to {
		return
	}
	o.require(next.Version.After(old.Version), op, name, "new data has a new version")
	o.require(from.Phase == to.Phase || to.Since == op.now.Unix(), op, name, "a phase starts at the time of its pass")
	for id := range next.generations() {
		if _, held := old.generations()[id]; !held {
			o.count("trust on request", to.ID != "" && to.Phase == sm.PhaseTrust)
			return // a new rotation, which checkKeys has judged
		}
	}
	rank := map[sm.Phase]int{sm.PhaseTrust: 1, sm.PhaseSwitch: 2, sm.PhaseDone: 3, sm.PhaseAborted: 3}
	o.require(old.rotating() && rank[from.Phase] <= rank[to.Phase], op, name, "no phase goes backwards")
	if from.ID != to.ID {
		o.require(from.ID == "" && op.asks(name) && o.start(old, op.request), op, name, "an ID starts one rotation")
		o.count("automatic rotation taken over", true)
	}
	if from.Phase == to.Phase || !op.asks(name) || op.request.To != to.Phase || op.request.ID != to.ID {
		return
	}
	o.count(fmt.Sprint(to.Phase, " on request"), true)
	byClock := old.Due != 0 && op.now.Unix() >= old.Due
	o.require(!op.held || byClock || to.Phase == sm.PhaseAborted, op, name, "a phase waits for the gate")
	expired := func(key simKey) bool { return key.trusted && key.cert != nil && !op.now.Before(key.cert.NotAfter) }
	if to.Phase == sm.PhaseAborted || slices.ContainsFunc(slices.Collect(maps.Values(old.generations())), expired) {
		return
	}
	for dependant, r := range o.held {
		lags := r.step < op.began && !r.misplaced() && op.wants(dependant) && old.Version.After(r.Inputs[name])
		hidden := op.stale && r.forced // a stale list shows it as it was before it was put back
		o.require(!lags || hidden, op, dependant, "a phase waits for its dependants")
	}
}
