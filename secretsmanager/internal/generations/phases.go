package generations

import (
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Request asks for one phase of a rotation.
type Request struct {
	ID        string
	To        record.Phase
	Immediate bool
	Rewritten bool
	Exclusive bool
	// Successors are the caller's own new keys, by the name of the secret.
	Successors map[string]record.Data
}

// Move is what a request calls for.
type Move int

// The moves.
const (
	Stay     Move = iota // The request has been carried out already.
	Start                // A new generation begins a rotation.
	TakeOver             // A rotation that has no ID gets the request's, and keeps its phase.
	Advance              // The rotation enters the phase that is asked for.
)

// MoveFor returns the move that a request calls for where a rotation stands, or why it is refused.
func MoveFor(req *Request, now record.Rotation, history record.History) (Move, error) {
	if ended, ok := history.Ended(req.ID); ok {
		return Stay, req.checkRepeats(ended)
	}
	switch {
	case req.Immediate && now.Immediate && now.ID == req.ID:
		return Stay, nil
	case req.Immediate:
		return Start, nil
	case !now.UnderWay() && req.To == record.Trust:
		return Start, nil
	case !now.UnderWay():
		return Stay, fmt.Errorf("rotation %q has not started; ask for %s first", req.ID, record.Trust)
	case now.ID != "" && now.ID != req.ID:
		return Stay, fmt.Errorf("rotation %q is in phase %s, and must end before %q starts", now.ID, now.Phase, req.ID)
	}

	reached := req.To == now.Phase || req.To == record.Trust
	switch {
	case reached && now.ID == "":
		return TakeOver, nil
	case reached:
		return Stay, nil
	case req.To == record.Done && now.Phase == record.Trust:
		return Stay, fmt.Errorf("rotation %q is in phase %s, and %s cannot be skipped", req.ID, now.Phase, record.Switch)
	case req.To == record.Aborted && now.Phase == record.Switch:
		return Stay, fmt.Errorf("rotation %q has switched to the new key, and can only go on to %s", req.ID, record.Done)
	}
	return Advance, nil
}

// checkRepeats returns nil if a request for a rotation that has ended asks for nothing new.
func (req *Request) checkRepeats(ended record.Rotation) error {
	aborted := ended.Phase == record.Aborted
	switch {
	case req.Immediate && !ended.Immediate:
		return fmt.Errorf("the ID %q was used for another rotation; choose a new one", req.ID)
	case aborted && (req.To == record.Switch || req.To == record.Done):
		return fmt.Errorf("rotation %q was aborted; start another under a new ID", req.ID)
	case !aborted && req.To == record.Aborted:
		return fmt.Errorf("rotation %q is done, and cannot be aborted", req.ID)
	}
	return nil
}

// ReplaceOnce reports whether a request replaces a secret whose old and new value cannot overlap.
// If so, it notes the ID in the history.
func ReplaceOnce(req *Request, history *record.History, now int64) (bool, error) {
	if ended, ok := history.Ended(req.ID); ok {
		return false, req.checkRepeats(ended)
	}
	if !req.Immediate && (req.To == record.Trust || req.To == record.Aborted) {
		return false, nil
	}
	history.AddEnded(record.Rotation{ID: req.ID, Phase: record.Done, Since: now, Immediate: req.Immediate})
	return true, nil
}

// Enter moves the keyring to a phase. With keepKeys, the keys that lose their trust stay as retired.
func (k *Keyring[P]) Enter(phase record.Phase, now int64, keepKeys bool) {
	switches := phase == record.Switch || phase == record.Done
	if switches && k.First(record.Next) != nil {
		k.changeRole(record.Current, record.Previous)
		k.changeRole(record.Next, record.Current)
		k.Current().Since = now
	}
	switch phase {
	case record.Done:
		k.Release(k.outgoing(), keepKeys)
	case record.Aborted:
		k.Release(k.With(record.Next), keepKeys)
	}
	k.Rotation.Phase, k.Rotation.Since = phase, now
	if !k.Rotation.UnderWay() {
		k.History.AddEnded(k.Rotation)
	}
}

// outgoing returns the previous generations, and whatever else would keep their keys trusted.
func (k *Keyring[P]) outgoing() []*Generation[P] {
	previous := k.With(record.Previous)
	outgoing := slices.Clone(previous)
	for _, g := range k.With(record.Trusted) {
		if slices.ContainsFunc(previous, g.SameKey) {
			outgoing = append(outgoing, g)
		}
	}
	return outgoing
}

// TakeOver gives a rotation the ID of a request.
func (k *Keyring[P]) TakeOver(id string) {
	if k.Rotation.ID == "" {
		k.Rotation.ID, k.Rotation.Late = id, k.Rotation.Phase == record.Switch
	}
}

// Begin starts a rotation to a successor, and takes it to its phase. It ends one that is under way.
func (k *Keyring[P]) Begin(started record.Rotation, successor *Generation[P], now int64, keepKeys bool) {
	if k.Rotation.UnderWay() && k.Rotation.ID != started.ID {
		k.History.AddEnded(record.Rotation{ID: k.Rotation.ID, Phase: record.Done, Since: now})
	}
	k.changeRole(record.Next, record.Previous)
	k.Add(successor, record.Next)
	k.Rotation = started
	k.Enter(started.Phase, now, keepKeys)
}
