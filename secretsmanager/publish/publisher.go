package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/parallel"
	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	// identityPrefix has a dot, which no manager's identity has.
	identityPrefix = "copy."
	concurrency    = 16
)

// Publisher keeps one group of copies in a target. It is cheap to make and safe for concurrent use.
type Publisher struct {
	identity string
	source   Source
	target   secretsmanager.Store
	public   bool // the target is no place for secrets
}

// New returns a publisher, and calls nothing. Source may be nil if every Copy has Data.
//
// Name is a DNS label of up to 58 characters, and tells this publisher's copies from all others in
// the target: they are labelled [secretsmanager.IdentityLabel]=copy.NAME. Publishers of one name
// prune each other's copies, so where several control planes publish to one namespace, name each
// publisher after its control plane.
func New(name string, source Source, target secretsmanager.Store) (*Publisher, error) {
	problems := validation.IsDNS1123Label(name)
	if limit := validation.LabelValueMaxLength - len(identityPrefix); len(name) > limit {
		problems = []string{validation.MaxLenError(limit)}
	}
	if len(problems) > 0 {
		return nil, fmt.Errorf("publish: name %.100q: %s", name, strings.Join(problems, "; "))
	}
	if target == nil {
		return nil, errors.New("publish: the target is nil")
	}
	return &Publisher{identity: identityPrefix + name, source: source, target: target}, nil
}

// Format prints the identity alone, since the stores may hold keys.
func (p *Publisher) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "Publisher(%s)", p.identity) }

// Publication is what a call of Publish did. Printing it shows no secret.
type Publication struct {
	// Entries are in the order of the copies.
	Entries []Entry

	prune func(context.Context, InUse) ([]string, error) // nil unless every copy is in place
}

// Entry is what became of one [Copy].
type Entry struct {
	// Name is the Copy's. Object is the name in the target, which pods mount. They differ for an
	// immutable copy.
	Name, Object string
	// Checksum is a hash of the published values for a pod annotation, computed as Gardener's is.
	Checksum string
	// Action is ActionKeep, ActionCreate, ActionUpdate or ActionFail.
	Action secretsmanager.Action
	// Replaced means that the update was a deletion and a creation, because the type changed or
	// someone had made the copy immutable.
	Replaced bool
	// Err is set with ActionFail, and Object and Checksum are then empty. With another action it means
	// that the data is in place, but that the target has changed a label or an annotation.
	Err error
}

// Entry returns the entry for a Copy's name, or the zero Entry.
func (p *Publication) Entry(name string) Entry {
	if p != nil {
		for _, entry := range p.Entries {
			if entry.Name == name {
				return entry
			}
		}
	}
	return Entry{}
}

// Publish creates and updates copies, which must be all of this publisher's. It prunes nothing.
//
// Result is the latest of the source's manager, and saves reading the source while nothing changes.
// If it is nil, each copy costs one Get, and all together one List. What is written always comes from a live read, so an
// outdated result does no harm.
//
// A bad Copy ([secretsmanager.SpecError]) or an unreadable target fails the call before any write,
// with a nil Publication. If single copies fail, the others are still done, and Publish returns both
// a Publication and the joined errors. These wrap [secretsmanager.ErrNotFound] for a missing source,
// [secretsmanager.ErrNotOwned] for someone else's object, and [secretsmanager.ErrRefused] for a write
// that would lose data or go backwards.
//
// No copy gives way if it holds, or was made from, a root that the source does not know
// ([UnknownRootError]). If the source has nothing in common with such copies, as after its store was
// wiped, none of its secrets is published.
func (p *Publisher) Publish(ctx context.Context, result *secretsmanager.Result, copies ...Copy) (*Publication, error) {
	if err := validateAll(copies); err != nil {
		return nil, err
	}
	ours, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	byObject, byName := make(map[string]*stored, len(ours)), map[string][]*stored{}
	for _, s := range ours {
		if byObject[s.secret.Name] = s; s.Serial > 0 && s.usableBy(p.identity) == nil {
			byName[s.Name] = append(byName[s.Name], s)
		}
	}

	publication := &Publication{Entries: make([]Entry, len(copies))}
	v := &visit{Publisher: p}
	sameSet := sync.OnceValue(func() error { return v.guardSet(ctx, result, ours) })
	unsettled := map[int]*job{} // by the index of the copy
	var sources []string
	for i, c := range copies {
		j := &job{visit: v, copy: c, listed: byObject, hashed: byName[c.name()], sameSet: sameSet}
		if entry, ok := j.settled(result); ok {
			publication.Entries[i] = entry
			continue
		}
		if unsettled[i] = j; c.From != "" {
			sources = append(sources, c.From)
		}
	}
	v.readTogether(ctx, sources)

	errs := make([]error, len(copies))
	var group parallel.Group
	group.SetLimit(concurrency)
	for i, c := range copies {
		j := unsettled[i]
		if j == nil {
			continue
		}
		group.Go(func() error {
			entry, err := j.run(ctx, result)
			if err != nil {
				errs[i] = fmt.Errorf("publish %q: %w", c.name(), err)
				entry.Name, entry.Action, entry.Err = c.name(), cmp.Or(entry.Action, secretsmanager.ActionFail), errs[i]
			}
			publication.Entries[i] = entry
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	if !slices.ContainsFunc(publication.Entries, func(e Entry) bool { return e.Action == secretsmanager.ActionFail }) {
		stale := without(ours, publication.Entries)
		publication.prune = func(ctx context.Context, inUse InUse) ([]string, error) { return p.prune(ctx, stale, inUse) }
	}
	return publication, errors.Join(errs...)
}

// list leaves out unreadable records. One that stands in a copy's way fails that copy.
func (p *Publisher) list(ctx context.Context) ([]*stored, error) {
	secrets, err := p.target.List(ctx, p.identity)
	if _, damaged := errors.AsType[*secretsmanager.DamagedError](err); err != nil && !damaged {
		return nil, fmt.Errorf("publish: %w", err)
	}
	ours := make([]*stored, len(secrets))
	for i, secret := range secrets {
		ours[i] = read(secret)
	}
	slices.SortFunc(ours, func(a, b *stored) int { return strings.Compare(a.secret.Name, b.secret.Name) })
	return ours, nil
}
