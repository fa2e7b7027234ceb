package secretsmanager

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
)

// maxHistory bounds each list of a history, so that a record stays under the size of a Secret.
const maxHistory = 2048

// history is what a secret remembers beyond its present keys. An unchanged pass never reads it.
type history struct {
	// Keys are the marks of all keys that the secret has held or trusted.
	Keys []string `json:"keys,omitempty"`
	// Rotations are the ones that have ended.
	Rotations []rotation `json:"rotations,omitempty"`
}

func (r *record) history() (h history) {
	if json.Unmarshal(r.get(historyKey), &h) != nil {
		return history{}
	}
	return h
}

func (h *history) hold(marks []string) {
	for _, mark := range marks {
		if !slices.Contains(h.Keys, mark) {
			h.Keys = appendBounded(h.Keys, mark)
		}
	}
}

func (h history) holds(marks []string) bool {
	return !slices.ContainsFunc(marks, func(mark string) bool { return !slices.Contains(h.Keys, mark) })
}

func (h *history) ended(r rotation) {
	if r.ID != "" {
		h.Rotations = appendBounded(h.Rotations, rotation{ID: r.ID, Phase: r.Phase, Immediate: r.Immediate})
	}
}

func (h history) find(id string) *rotation {
	if i := slices.IndexFunc(h.Rotations, func(r rotation) bool { return r.ID == id }); i >= 0 {
		return &h.Rotations[i]
	}
	return nil
}

func appendBounded[T any](list []T, item T) []T {
	return append(list[max(0, len(list)+1-maxHistory):], item)
}

// vouch refuses keys that we did not put there. Almost any bytes make a key, so only the history can
// tell that one was altered, and rewriting what follows from it would drop the key that is in use.
func (r *ring) vouch(own *record) error {
	if own.intact() || len(r.history.Keys) == 0 && !own.stated() {
		return nil
	}
	marks, _ := encryptionMarks(own.get(DataEncryptionConfig)) // an unreadable file is written again
	for _, g := range r.accepted() {
		marks = append(marks, g.marks...)
	}
	if !r.history.holds(marks) {
		return errors.New("it holds a key that was altered, or put there by someone else")
	}
	return nil
}

// markOf names a key without giving it away.
func markOf(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:12])
}

func publicMarks(keys ...crypto.PublicKey) ([]string, error) {
	marks := make([]string, len(keys))
	for i, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, err
		}
		marks[i] = markOf(der)
	}
	return marks, nil
}

// fileMarks returns the marks of the keys in a file that belongs to a root of the given kind.
func fileMarks(kind Kind, file []byte) ([]string, error) {
	if kind == KindEncryptionKey {
		return encryptionMarks(file)
	}
	keys, err := pki.ParsePublicKeys(file)
	if err != nil && kind == KindSSHKey {
		keys, err = parseAuthorizedKeys(file)
	}
	if err != nil {
		return nil, err
	}
	return publicMarks(keys...)
}

// Held reports whether a stored root holds, or once held or trusted, every key in a file of
// certificates, private keys, public keys or encryption configuration. If so, overwriting the file
// with the root's present data destroys nothing that the store has not known. It is false for a
// file that cannot be read.
func Held(root *corev1.Secret, file []byte) bool {
	r := readRecord(root)
	marks, err := fileMarks(r.Kind, file)
	return err == nil && r.history().holds(marks)
}
