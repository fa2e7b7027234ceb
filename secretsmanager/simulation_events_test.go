package secretsmanager_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

const simLastRevision = 9

func newSimWorld(seed uint64, store sm.Store) *simWorld {
	w := &simWorld{simOracle: newSimOracle(store), rand: rand.New(rand.NewPCG(seed, 0)), now: epoch()}
	w.faults, w.staleness, w.mishaps = simPick(w, 0, 1, 4), simPick(w, 0, 30, 80), simPick(w, 0, 10, 30)
	w.rivals, w.revisions = simPick(w, 2, 10, 40), w.chance(25)
	w.disasters, w.wrongClocks = simPick(w, 0, 0, 12, 25), w.chance(15)
	w.keepsID, w.gated = w.chance(30), w.chance(15)
	w.backup, w.target, w.fastest = newSimPlace("backup"), newSimPlace("target"), day

	// Each schedule has a small part of all kinds, so that its operations meet on the same secrets.
	w.base = []sm.Spec{sm.CASpec{Name: "ca", Key: pki.Ed25519, Validity: 100 * day}}
	parts := [][]sm.Spec{
		{sm.CASpec{Name: "sub", Key: pki.Ed25519, Parent: "ca", Validity: 60 * day}, sm.CertificateSpec{Name: "client", Key: pki.Ed25519, CA: "sub", CommonName: "client", Validity: 30 * day}},
		{sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}}, sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"}},
		{sm.EncryptionKeySpec{Name: "encryption"}},
		{simPick[sm.Spec](w, sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256}, sm.SSHKeySpec{Name: "ssh"})},
	}
	w.rand.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	w.base = append(w.base, slices.Concat(parts[:simPick(w, 1, 1, 2)]...)...)
	w.extras = []sm.Spec{simPick[sm.Spec](w,
		sm.CASpec{Name: "extra", Key: pki.Ed25519, Validity: 100 * day}, sm.CASpec{Name: "extra", Key: pki.Ed25519, Validity: 100 * day},
		sm.SigningKeySpec{Name: "extra", Key: pki.ECDSAP256}, sm.TLSAuthSpec{Name: "extra"},
		sm.KubeconfigSpec{Name: "extra", Key: pki.Ed25519, CA: "ca", Server: "api.example.com", CommonName: "admin", Validity: 20 * day},
	)}

	specs := w.someSpecs()
	for _, name := range []string{"A", "B", "C"}[:simPick(w, 2, 3)] {
		skew := simPick(w, 0, 0, time.Second, -time.Second, 2*time.Minute, -2*time.Minute, simPick(w, day, -day))
		w.actors = append(w.actors, &simActor{world: w, name: name, skew: skew, specs: specs})
	}
	w.plant("theirs", "other", `{}`)
	return w
}

func (w *simWorld) plant(name, owner, state string) {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{sm.IdentityLabel: owner}}
	w.must(w.force(name, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{stateKey: []byte(state)}}, false))
}

// someSpecs returns one release's idea of the set.
func (w *simWorld) someSpecs() []sm.Spec {
	server := sm.CertificateSpec{Name: "server", Key: pki.Ed25519, CA: "ca", Hosts: []string{simPick(w, "a.example.com", "b.example.com")}, Validity: 20 * day}
	specs := slices.Clone(w.base)
	if w.chance(40) {
		specs = append(specs, w.extras...)
		if _, isCA := w.extras[0].(sm.CASpec); isCA && w.chance(30) {
			server.CA = "extra"
		}
	}
	for i, spec := range specs {
		if w.chance(70) {
			continue
		}
		switch spec := spec.(type) {
		case sm.CASpec:
			spec.Validity /= 2
			specs[i] = spec
		case sm.EncryptionKeySpec:
			spec.Provider = "aescbc"
			specs[i] = spec
		case sm.StaticTokensSpec:
			spec.Users = []sm.TokenUser{{Name: "probe"}, {Name: "guest"}}
			specs[i] = spec
		}
	}
	return append(specs, server)
}

// ours returns the stored secrets of the set that a test accepts, by name.
func (w *simWorld) ours(accept func(*simRecord) bool) (records []*simRecord) {
	for _, name := range slices.Sorted(maps.Keys(w.held)) {
		if r := w.held[name]; r.readable() && !strings.HasPrefix(name, simAsidePrefix) && accept(r) {
			records = append(records, r)
		}
	}
	return records
}

// happen lets time pass and things go wrong, whatever the managers are in the middle of.
func (w *simWorld) happen() {
	if w.chance(30) {
		then := w.now.Add(simPick(w, time.Hour, 17*day, 45*day, 120*day))
		if due := w.ours(func(r *simRecord) bool { return r.Due > w.now.Unix() && (r.Root || w.chance(30)) }); len(due) > 0 && w.chance(75) {
			then = time.Unix(simPick(w, due...).Due, 0).UTC()
		}
		w.now = then
		w.log("time", then.Sub(epoch()).String())
	}
	if all := w.ours(func(*simRecord) bool { return true }); len(all) > 0 && w.chance(w.mishaps) {
		w.damage(simPick(w, all...))
		w.snapshot()
	}
	if w.chance(1) && !w.shaken && w.held[ledgerName] != nil && w.held["future"] == nil {
		w.log("a later release writes")
		w.plant("future", sm.DefaultIdentity, `{"format":99}`)
		w.snapshot()
	}
	if w.chance(w.disasters) {
		w.disaster()
	}
	if !w.shaken && w.chance(15) && w.restore() {
		w.snapshot()
	}
}

func (w *simWorld) damage(r *simRecord) {
	name, secret := r.secret.Name, r.secret.DeepCopy()
	mishap := simPick(w, "lose", "lose", "empty", "mark", "unlabel", "unstate", "roll back")
	if r.Root && (mishap == "unstate" || mishap == "roll back") || (name == ledgerName || r.Kind == "roots") && mishap != "lose" && mishap != "unlabel" {
		mishap = "mark"
	}
	w.log(mishap, name)
	tampers := r.tampered
	switch mishap {
	case "lose":
		secret = nil
	case "empty":
		key, _ := r.files()
		if key == "" {
			key = simPick(w, slices.Sorted(maps.Keys(simVisible(r)))...)
		}
		secret.Data[key], tampers = nil, true
	case "mark":
		metav1.SetMetaDataLabel(&secret.ObjectMeta, simForeign, "label")
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, simForeign, "annotation")
		secret.Data[simForeign] = []byte("data")
	case "unlabel":
		delete(secret.Labels, sm.IdentityLabel)
	case "unstate":
		metav1.SetMetaDataLabel(&secret.ObjectMeta, sm.IdentityLabel, sm.DefaultIdentity) // or it would be nobody's
		secret.Data[stateKey], tampers = []byte("{"), true
	case "roll back":
		earlier := simPick(w, w.versions[name]...)
		secret, tampers = earlier.secret, earlier.tampered || !earlier.Root
	}
	w.must(w.force(name, secret, tampers))
	w.lostItsNotes = w.lostItsNotes || w.held[ledgerName] == nil
	w.shaken = w.shaken || w.lostItsNotes && w.lacksARoot()
}

// lacksARoot reports whether a root is lost, or is yet to be made for some actor. Without the record
// of roots, only a person can tell which.
func (w *simWorld) lacksARoot() bool {
	return slices.ContainsFunc(slices.Concat(w.base, w.extras), func(spec sm.Spec) bool {
		switch spec.(type) {
		case sm.CASpec, sm.SigningKeySpec, sm.SSHKeySpec, sm.EncryptionKeySpec:
			return w.held[spec.SecretName()] == nil
		}
		return false
	})
}

// restore is the person who puts back, from a perfect backup, each root that the set misses.
func (w *simWorld) restore() (restored bool) {
	for _, name := range slices.Sorted(maps.Keys(w.goneAt)) {
		held, lineage := w.held[name], ""
		if ledger := w.held[ledgerName]; ledger != nil {
			lineage = ledger.Inputs[name].Lineage
		}
		missed := held != nil || len(w.ours(func(r *simRecord) bool { return r.Inputs[name].Lineage != "" })) > 0
		if !missed || w.backAt[name] != math.MaxInt && (lineage == "" || lineage == held.Version.Lineage) {
			continue
		}
		for _, r := range slices.Backward(w.versions[name]) {
			if !r.tampered && (lineage == "" || r.Version.Lineage == lineage) {
				w.log("restore", name)
				w.must(w.force(name, r.secret, false))
				w.count("root restored", true)
				restored = true
				break
			}
		}
	}
	return restored
}

// operate has an idle actor, perhaps after an upgrade, call its manager.
func (w *simWorld) operate(a *simActor) {
	if w.chance(12) {
		a.specs = w.someSpecs()
		if w.revisions {
			a.revision, a.manager = w.rand.Int64N(3), nil
		}
	}
	if w.wrongClocks && w.chance(25) {
		w.setClock(a)
	}
	ctx := context.Background()
	retiring := w.ours(func(r *simRecord) bool { return r.Root && !r.rotating() && len(r.generations()) > 1 })
	switch n := w.rand.IntN(100); {
	case w.chance(3) || w.backAt["ca"] == math.MaxInt && w.chance(30) || w.shaken && w.chance(20):
		w.recover(a)
	case n < 32 || len(w.held) < 4:
		op := &simOp{what: "Generate", specs: a.specs}
		if w.chance(5) {
			op.specs = append(slices.Clone(a.specs), sm.TLSAuthSpec{Name: simPick(w, "theirs", "future")})
		}
		w.start(a, op, func(m *sm.Manager) func() {
			res, err := m.Generate(ctx, op.specs...)
			return func() { w.checkPass(a, res, err) }
		})
	case n < 40:
		op := &simOp{what: "Cleanup", cleanup: true, specs: a.specs}
		if w.chance(60) {
			op.specs = without(replacing(a.specs, sm.CertificateSpec{Name: "server", Key: pki.Ed25519, CA: "ca", Hosts: []string{"a.example.com"}}), "extra")
			op.named = simPick(w, nil, []string{"extra"}, []string{"extra"}, []string{"extra"}, []string{"ca"})
		}
		op.what += fmt.Sprint(op.named)
		w.start(a, op, func(m *sm.Manager) func() {
			_, err := m.Cleanup(ctx, op.specs, op.named...)
			return func() { w.count("cleanup refused", errors.Is(err, sm.ErrRefused)) }
		})
	case n < 48:
		w.backUp(a)
	case n < 58:
		w.publish(a)
	case n < 63 && len(retiring) > 0:
		op := &simOp{what: "Purge", purge: simPick(w, retiring...).secret.Name}
		w.start(a, op, func(m *sm.Manager) func() {
			_ = m.Purge(ctx, op.purge)
			return func() {}
		})
	default:
		req := w.someRequest(a)
		op := &simOp{what: fmt.Sprintf("Rotate %+v", req), specs: a.specs, request: req}
		w.start(a, op, func(m *sm.Manager) func() {
			res, err := m.Rotate(ctx, req, op.specs...)
			return func() { w.checkPass(a, res, err) }
		})
	}
}

// someRequest is mostly the next legal step. Otherwise it is an old request that comes late, or
// anything at all.
func (w *simWorld) someRequest(a *simActor) sm.Rotation {
	if len(w.requests) > 0 && w.chance(15) {
		return simPick(w, w.requests...)
	}
	req := sm.Rotation{ID: fmt.Sprint("r", len(w.requests)), To: sm.PhaseTrust, Rewritten: w.chance(75)}
	for _, spec := range a.specs {
		if name := spec.SecretName(); name != "probe" && w.chance(35) {
			req.Names = append(req.Names, name)
		}
	}
	if open := w.ours((*simRecord).rotating); len(open) > 0 && w.chance(85) {
		at := simPick(w, open...).Rotation
		req.Names = nil
		for _, r := range open {
			if r.Rotation.ID == at.ID {
				req.Names = append(req.Names, r.secret.Name)
			}
		}
		if req.To = sm.PhaseDone; at.Phase == sm.PhaseTrust {
			req.To = simPick(w, sm.PhaseSwitch, sm.PhaseSwitch, sm.PhaseSwitch, sm.PhaseAborted)
		}
		if at.ID != "" {
			req.ID = at.ID
		}
	}
	if len(req.Names) == 0 {
		req.Names = []string{w.base[1].SecretName()}
	}
	if w.chance(12) {
		req.ID = fmt.Sprint("r", w.rand.IntN(len(w.requests)+1))
		req.To = simPick(w, sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone, sm.PhaseAborted)
	}
	if w.chance(8) {
		req.To, req.Immediate = "", true
	}
	w.requests = append(w.requests, req)
	return req
}

func (w *simWorld) checkPass(a *simActor, res *sm.Result, err error) {
	w.log("end", a.name, fmt.Sprint("failed: ", err != nil))
	w.checkResult(a.op, res, err)
	w.count("request refused", errors.Is(err, sm.ErrRefused))
	w.count("request waits for dependants", errors.Is(err, sm.ErrLagging))
	w.count("request held by the gate", errors.Is(err, sm.ErrHeld))
	w.count("wrong set refused", errors.Is(err, sm.ErrWrongSet))
	if a.result = res; res == nil {
		return
	}
	w.require(a.setID == "" || res.SetID == a.setID, a.op, "", "a manager with a set's ID works on no other")
	if w.keepsID && a.setID == "" && res.SetID != "" {
		a.setID, a.restarts = res.SetID, true
	}
	for _, step := range res.Steps {
		if secret := res.Secret(step.Name); secret != nil {
			version := w.stored(secret).Version
			w.require(!a.returned[step.Name].After(version) || w.tainted[version.Lineage] || w.shaken, a.op, step.Name, "a manager returns nothing older than before")
			a.returned[step.Name] = version
		}
	}
}
