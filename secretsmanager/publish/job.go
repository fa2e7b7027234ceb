package publish

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	maxAttempts = 8
	// replaceTimeout bounds the writes that must follow a deletion even if the caller has given up.
	replaceTimeout = 30 * time.Second
)

// job brings one copy up to date.
//
// A write rests on a read of the target, then a live read of the source, and succeeds only if the
// target is still as read. So it cannot undo a later one, even where versions do not compare, as
// after a lost password was made anew.
type job struct {
	*visit
	copy   Copy
	listed map[string]*stored // shared with other jobs, and perhaps stale
	hashed []*stored          // the listed immutable copies of this name
	// sameSet is guardSet, which runs once in a publication and only if there is something to write.
	sameSet func() error
}

// settled reports whether the copy is listed just as result has it. It calls nothing.
func (j *job) settled(result *secretsmanager.Result) (Entry, bool) {
	source := result.Secret(j.copy.From)
	if source == nil && j.copy.From != "" {
		return Entry{}, false
	}
	w, err := render(j.copy, source, j.public)
	if err != nil {
		return Entry{}, false
	}
	old := j.listed[w.object]
	next, err := j.decide(w, old)
	return w.entry(secretsmanager.ActionKeep), err == nil && old != nil && same(old.secret, next)
}

func (w *wanted) entry(action secretsmanager.Action) Entry {
	return Entry{Name: w.name(), Object: w.object, Checksum: w.checksum, Action: action}
}

func (j *job) run(ctx context.Context, result *secretsmanager.Result) (Entry, error) {
	if from := j.copy.From; from != "" && result != nil && result.Secret(from) == nil {
		return Entry{}, fmt.Errorf("source %q has failed or is not among the result's specs: %w", from, secretsmanager.ErrNotFound)
	}
	fresh := map[string]*stored{} // nil for what is known to be absent
	for attempt := 1; ; attempt++ {
		w, err := j.live(ctx, attempt)
		if err != nil {
			return Entry{}, err
		}
		old, current := fresh[w.object]
		if !current {
			old = j.listed[w.object]
		}
		entry, err := j.write(ctx, w, old)
		raced := errors.Is(err, secretsmanager.ErrConflict) || errors.Is(err, secretsmanager.ErrNotFound)
		refused := errors.Is(err, secretsmanager.ErrRefused) || errors.Is(err, secretsmanager.ErrNotOwned)
		if again := raced || refused && !current; !again || attempt == maxAttempts {
			return entry, err
		}
		switch secret, err := j.target.Get(ctx, w.object); {
		case errors.Is(err, secretsmanager.ErrNotFound):
			fresh[w.object] = nil
		case err != nil:
			return Entry{}, err
		default:
			fresh[w.object] = read(secret)
		}
	}
}

// live renders the copy from a read of its source that is later than the last of the target.
func (j *job) live(ctx context.Context, attempt int) (*wanted, error) {
	if j.copy.From == "" {
		return render(j.copy, nil, j.public)
	}
	if j.source == nil {
		return nil, errors.New("field From: the publisher has no source")
	}
	get := j.get
	if attempt > 1 {
		get = j.getLive
	}
	source, err := get(ctx, j.copy.From)
	if err != nil {
		return nil, err
	}
	return render(j.copy, source, j.public)
}

// decide returns the object that is to take the place of old, which may be nil. It calls nothing.
func (j *job) decide(w *wanted, old *stored) (*corev1.Secret, error) {
	var serial uint64
	if old != nil {
		if err := old.usableBy(j.identity); err != nil {
			return nil, err
		}
		if err := old.notAhead(w.source); err != nil {
			return nil, err
		}
		serial = old.Serial
	}
	// The copy in force has the highest serial. An outdated result thus never finds its own settled.
	for _, other := range j.hashed {
		if err := other.notAhead(w.source); err != nil {
			return nil, err
		}
		if other.secret.Name != w.object {
			serial = max(serial, other.Serial+1)
		}
	}
	if serial = max(serial, 1); !w.Immutable {
		serial = 0
	}
	return w.onto(old, j.identity, serial)
}

// write returns an entry beside an error if the copy's data is in place all the same.
func (j *job) write(ctx context.Context, w *wanted, old *stored) (Entry, error) {
	next, err := j.decide(w, old)
	if err == nil && old != nil && same(old.secret, next) {
		return w.entry(secretsmanager.ActionKeep), nil
	}
	// Of two reasons to refuse, a key at stake is the one that the caller must hear of.
	if err = cmp.Or(j.guard(ctx, w, old), err); err != nil {
		return Entry{}, err
	}
	var written *corev1.Secret
	entry := w.entry(secretsmanager.ActionUpdate)
	switch {
	case old == nil:
		entry.Action = secretsmanager.ActionCreate
		written, err = j.target.Create(ctx, next)
	case old.secret.Type != next.Type || immutable(old.secret) && !sameData(old.secret, next):
		entry.Replaced = true
		written, err = j.replace(ctx, old, next)
	default:
		written, err = j.target.Update(ctx, next)
	}
	if err != nil {
		return Entry{}, err
	}
	for key, value := range w.data {
		if !bytes.Equal(written.Data[key], value) {
			return Entry{}, w.altered("data key", key)
		}
	}
	return entry, w.checkMetadata(next, written)
}

// guard returns an error unless the copies that a write would put out of force may give way.
func (j *job) guard(ctx context.Context, w *wanted, old *stored) error {
	var displaced []*stored
	if old != nil && old.usableBy(j.identity) == nil {
		displaced = append(displaced, old)
	}
	if len(j.hashed) > 0 {
		displaced = append(displaced, slices.MaxFunc(j.hashed, func(a, b *stored) int { return cmp.Compare(a.Serial, b.Serial) }))
	}
	for _, s := range displaced {
		if err := j.guardWrite(ctx, s, w); err != nil {
			return err
		}
	}
	if w.From == "" {
		return nil
	}
	return j.sameSet()
}

// replace makes a change that Kubernetes refuses as an update. A crash in the middle must cost no
// data but ours, which the next pass writes again.
func (j *job) replace(ctx context.Context, old *stored, next *corev1.Secret) (*corev1.Secret, error) {
	if keys := old.foreignKeys(); len(keys) > 0 || len(old.secret.Finalizers) > 0 {
		return nil, fmt.Errorf("%w: it is immutable or of another type, so it must be deleted and made again, but it has someone else's keys %q or finalizers %q",
			secretsmanager.ErrRefused, keys, old.secret.Finalizers)
	}
	if err := j.target.Delete(ctx, old.secret); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), replaceTimeout)
	defer cancel()
	written, err := j.target.Create(ctx, next)
	if err == nil || errors.Is(err, secretsmanager.ErrConflict) {
		return written, err
	}
	if _, undo := j.target.Create(ctx, old.secret); undo != nil && !errors.Is(undo, secretsmanager.ErrConflict) {
		return nil, fmt.Errorf("it was deleted to be made again, and is gone with any labels and annotations of others: %w", errors.Join(err, undo))
	}
	return nil, fmt.Errorf("make it again: %w", err)
}
