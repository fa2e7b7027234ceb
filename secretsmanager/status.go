package secretsmanager

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Status describes one stored secret. It holds nothing secret.
type Status struct {
	Name string
	Kind Kind
	Root bool
	// Version is the secret's own, and Inputs those of the secrets that it was made from.
	Version Version
	Inputs  map[string]Version
	// Keys are the data keys that consumers read.
	Keys []string

	// Subject, Issuer and Key are those of a CA's, a certificate's or a kubeconfig's certificate.
	Subject, Issuer string
	Key             pki.KeyAlgorithm
	// NotAfter is the expiry and RenewAt the renewal time. Both are zero for what does not expire.
	NotAfter, RenewAt time.Time
	// Due means that RenewAt has passed. That lasts only for a CA that we may not replace or that is
	// being rotated, and for a leaf that ends with its CA.
	Due bool

	// Phase and RotationID are those of the latest rotation. One that the clock started has no ID.
	Phase      Phase
	RotationID string
	// PhaseSince is when that phase was entered, and KeySince when the present key began to be used.
	PhaseSince, KeySince time.Time
	// Held, HeldUntil and FormerCA are as in [Step].
	Held      string
	HeldUntil time.Time
	FormerCA  string
	// Pending is as in [Step].
	Pending string
	// Retired counts the keys that [Retired] returns.
	Retired int

	// Err is set for a secret that is lost, damaged, rolled back, replaced or not readable by this release.
	Err error
}

// Inventory is the status of a whole set, by name.
type Inventory []Status

// Status lists the stored secrets, with one List that may be stale and live reads that confirm each
// fault. It needs no specs, and writes nothing.
func (m *Manager) Status(ctx context.Context) (Inventory, error) {
	findings, err := set.Inventory(ctx, m.config.Location)
	if err != nil {
		return nil, publicError(err)
	}
	now := m.now()
	inventory := make(Inventory, len(findings))
	for i, f := range findings {
		if f.Record == nil {
			inventory[i] = Status{Name: f.Name, Root: f.Root, Err: publicError(f.Err)}
			continue
		}
		s := statusOf(f.Record, f.Err, now)
		s.Root = f.Root
		if s.Err == nil {
			s.Subject, s.Issuer, s.Key = kinds.DescribeCertificate(f.Record)
		}
		inventory[i] = s
	}
	return inventory, nil
}

// Inspect is [Manager.Status] for one Secret that a manager or [Apply] wrote. It parses no
// certificate, so it is cheap, and Subject, Issuer and Key stay empty.
func Inspect(secret *corev1.Secret, now time.Time) Status {
	r := record.Read(secret, kinds.Catalog)
	return statusOf(r, r.CheckData(), now)
}

func statusOf(r *record.Record, fault error, now time.Time) Status {
	s := Status{Name: r.Name(), Err: publicError(fault)}
	if r.Untouchable != nil {
		return s
	}
	s.Kind, s.Root, s.Version, s.Keys = Kind(r.Kind), r.Root, Version(r.Version), r.Visible().Keys()
	if r.Inputs != nil {
		s.Inputs = make(map[string]Version, len(r.Inputs))
	}
	for name, version := range r.Inputs {
		s.Inputs[name] = Version(version)
	}
	s.Phase, s.RotationID = Phase(r.Rotation.Phase), r.Rotation.ID
	s.PhaseSince, s.KeySince = record.Time(r.Rotation.Since), record.Time(generations.KeySince(r))
	s.Held, s.HeldUntil, s.FormerCA = r.Held, record.Time(r.HeldUntil), r.FormerCA
	s.Pending, s.Retired = r.Pending, generations.CountRetired(r)
	if s.Err != nil {
		return s // The dates may be those of other bytes.
	}
	s.NotAfter, s.RenewAt = record.Time(r.NotAfter), record.Time(r.RenewAt)
	s.Due = r.RenewAt != 0 && now.Unix() >= r.RenewAt
	return s
}

// String returns a table.
func (inv Inventory) String() string {
	rows := [][]string{{"NAME", "KIND", "ISSUER", "EXPIRES", "RENEWS", "PHASE", "NOTE"}}
	for _, s := range inv {
		var notes []string
		if s.Err != nil {
			notes = append(notes, s.Err.Error())
		}
		if s.Due {
			notes = append(notes, "due")
		}
		rows = append(rows, []string{
			s.Name, cmp.Or(string(s.Kind), "-"), cmp.Or(s.Issuer, "-"), date(s.NotAfter), date(s.RenewAt), cmp.Or(string(s.Phase), "-"),
			strings.Join(slices.Concat(notes, heldNote(s.Held, s.HeldUntil), pendingNote(s.Pending)), "; "),
		})
	}
	return table(rows)
}
