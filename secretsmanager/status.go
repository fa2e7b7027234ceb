package secretsmanager

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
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
	// Pending is as in [Step].
	Pending string
	// Retired counts the keys that [Retired] returns.
	Retired int

	// Err is set for a secret that is lost, damaged or not readable by this release.
	Err error
}

// Inventory is the status of a whole set, by name.
type Inventory []Status

// Status lists the stored secrets, with one List that may be stale. It needs no specs, and writes
// nothing.
func (m *Manager) Status(ctx context.Context) (Inventory, error) {
	v, err := load(ctx, m.store, m.identity)
	if err != nil {
		return nil, err
	}
	var unseen []*slot
	for name := range v.claims(v.ledger) {
		if s := v.slot(name); s.absent() {
			unseen = append(unseen, s)
		}
	}
	if len(unseen) > 0 {
		v.read(ctx, v.ledger)
		v.read(ctx, unseen...)
	}
	now := m.now()
	inventory := make(Inventory, 0, len(v.all))
	for _, s := range v.sorted() {
		status := Status{Name: s.name, Root: v.isRoot(s), Err: v.unusable(s)}
		switch {
		case status.Err != nil:
		case s.damaged != nil:
			status.Err = s.damaged
		case s.rec != nil:
			if status = s.rec.status(now); status.Err == nil {
				status.Subject, status.Issuer, status.Key = s.rec.certificate()
			}
		case status.Root:
			status.Err = lostRoot(s.name, v.ledger.name)
		default:
			continue
		}
		inventory = append(inventory, status)
	}
	return inventory, nil
}

// Inspect is [Manager.Status] for one Secret that a manager or [Apply] wrote. It parses no
// certificate, so it is cheap, and Subject, Issuer and Key stay empty.
func Inspect(secret *corev1.Secret, now time.Time) Status { return readRecord(secret).status(now) }

func (r *record) status(now time.Time) Status {
	s := Status{Name: r.secret.Name}
	if s.Err = r.opaque; s.Err != nil {
		return s
	}
	s.Kind, s.Root, s.Version, s.Inputs, s.Keys = r.Kind, r.Root, r.Version, maps.Clone(r.Inputs), r.visible().keys()
	s.Phase, s.RotationID, s.Pending = r.Rotation.value().Phase, r.Rotation.value().ID, r.Pending
	s.Retired = len(slices.DeleteFunc(slices.Clone(r.Generations), func(g generation) bool { return g.Role != retired }))
	if s.Err = r.sound(); s.Err != nil {
		return s // the dates may be those of other bytes
	}
	s.NotAfter, s.RenewAt, s.Due = timeOf(r.NotAfter), timeOf(r.RenewAt), r.RenewAt != 0 && now.Unix() >= r.RenewAt
	return s
}

// certificate describes the record's own certificate, if it has one.
func (r *record) certificate() (subject, issuer string, key pki.KeyAlgorithm) {
	pem := r.get(corev1.TLSCertKey)
	if r.Kind == KindCA {
		pem = r.get(DataCACert)
	}
	certs, err := pki.ParseCertificates(pem)
	if err != nil {
		return "", "", ""
	}
	return certs[0].Subject.String(), certs[0].Issuer.String(), pki.AlgorithmOf(certs[0].PublicKey)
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
			strings.Join(append(notes, pendingNote(s.Pending)...), "; "),
		})
	}
	return table(rows)
}
