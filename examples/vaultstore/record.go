package vaultstore

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	format = 1
	// pieceSize keeps each base64 string below the 1 MiB that Vault accepts in a JSON string.
	pieceSize = 512 << 10
)

// record is the data of one key.
type record struct {
	Format  int    `json:"planekeys"`
	WriteID string `json:"writeID"`
	Deleted bool   `json:"deleted,omitempty"`

	UID         types.UID               `json:"uid,omitempty"`
	Labels      map[string]string       `json:"labels,omitempty"`
	Annotations map[string]string       `json:"annotations,omitempty"`
	Owners      []metav1.OwnerReference `json:"owners,omitempty"`
	Type        corev1.SecretType       `json:"type,omitempty"`
	Immutable   *bool                   `json:"immutable,omitempty"`
	Data        map[string][][]byte     `json:"data,omitempty"` // each value in pieces
}

func newTombstone() *record { return &record{Format: format, WriteID: rand.Text(), Deleted: true} }

func newRecord(secret *corev1.Secret, uid types.UID) (*record, error) {
	r := &record{
		Format: format, WriteID: rand.Text(), UID: uid,
		Labels: secret.Labels, Annotations: secret.Annotations, Owners: secret.OwnerReferences,
		Type: secret.Type, Immutable: secret.Immutable, Data: map[string][][]byte{},
	}
	size := 0
	for key, value := range secret.Data {
		r.Data[key] = slices.AppendSeq([][]byte{}, slices.Chunk(value, pieceSize))
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		return nil, fmt.Errorf("%q: the data has %d bytes, over the limit of 1 MiB", secret.Name, size)
	}
	return r, nil
}

// secret returns a Secret that shares no memory with the record.
func (r *record) secret(name string, version int) *corev1.Secret {
	secret := (&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: r.UID, ResourceVersion: strconv.Itoa(version),
			Labels: r.Labels, Annotations: r.Annotations, OwnerReferences: r.Owners,
		},
		Type: r.Type, Immutable: r.Immutable, Data: map[string][]byte{},
	}).DeepCopy()
	for key, pieces := range r.Data {
		secret.Data[key] = slices.Concat(pieces...)
	}
	return secret
}

// entry is the newest version of a key.
type entry struct {
	name               string
	version            int // 0 if the key was never written
	data               json.RawMessage
	deleted, destroyed bool // in Vault, by someone else
}

// secret returns the entry's Secret, or nil if the name is free. Its only error is a DamagedError.
func (e entry) secret() (*corev1.Secret, error) {
	var r record
	damaged := &secretsmanager.DamagedError{Name: e.name}
	switch {
	case e.version == 0:
		return nil, nil
	case e.destroyed:
		// Only here is the content surely gone, so only here may the manager write over it.
		damaged.Stub = (&record{UID: types.UID("destroyed-" + strconv.Itoa(e.version))}).secret(e.name, e.version)
		damaged.Err = fmt.Errorf("version %d was destroyed in Vault", e.version)
	case e.deleted:
		damaged.Err = fmt.Errorf(`version %d was deleted in Vault; restore it with "vault kv undelete" or give it up with "vault kv destroy"`, e.version)
	case json.Unmarshal(e.data, &r) != nil || r.Format != format: // the JSON error could quote a key
		damaged.Err = errors.New("the key was written by another program, or in a newer format")
	case r.Deleted:
		return nil, nil
	default:
		return r.secret(e.name, e.version), nil
	}
	return nil, damaged
}

// existing is secret, with ErrNotFound for a free name.
func (e entry) existing() (*corev1.Secret, error) {
	secret, err := e.secret()
	if secret == nil && err == nil {
		err = fmt.Errorf("%q: %w", e.name, secretsmanager.ErrNotFound)
	}
	return secret, err
}

// holds reports whether the entry came from writing r.
func (e entry) holds(r *record) bool {
	var stored record
	return json.Unmarshal(e.data, &stored) == nil && stored.WriteID == r.WriteID
}
