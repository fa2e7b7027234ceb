package set

import (
	"bytes"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Memory is what a manager keeps between calls.
type Memory struct {
	mu sync.Mutex
	// versions were written or read live. A cache that has not caught up with them cannot make the
	// manager return older secrets than it did before.
	versions map[string]record.Version
	// records have their own copy of the data. Comparing that costs far less than reading a record.
	// The map is nil until the second list, since many managers make only one call.
	records map[string]*record.Record
	listed  bool
}

// read is record.Read for data that is probably the same as last time. The memory may be nil.
func (m *Memory) read(secret *corev1.Secret, catalog record.Catalog) *record.Record {
	if m == nil {
		return record.Read(secret, catalog)
	}
	m.mu.Lock()
	last, keeps := m.records[secret.Name], m.records != nil
	m.mu.Unlock()
	if last != nil && maps.EqualFunc(last.Secret.Data, secret.Data, bytes.Equal) {
		return last.As(secret)
	}
	r := record.Read(secret, catalog)
	if keeps && r.Untouchable == nil {
		data := make(map[string][]byte, len(secret.Data))
		for key, value := range secret.Data {
			data[key] = slices.Clone(value)
		}
		m.mu.Lock()
		m.records[secret.Name] = r.As(&corev1.Secret{Data: data})
		m.mu.Unlock()
	}
	return r
}

// afterList forgets the data of the secrets that are gone.
func (m *Memory) afterList(s *Set) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.listed && m.records == nil {
		m.records = map[string]*record.Record{}
	}
	m.listed = true
	maps.DeleteFunc(m.records, func(name string, _ *record.Record) bool { return s.byName[name] == nil })
}

// Remember takes in what an operation has seen live.
func (m *Memory) Remember(s *Set) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range s.byName {
		if e.ReadAt == 0 || e.Err != nil {
			continue
		}
		seen, known := m.versions[e.Name]
		switch {
		case e.Record == nil && known:
			m.versions[e.Name] = record.Version{} // It is gone, so a cache that still shows it is stale.
			delete(m.records, e.Name)
		case e.Record == nil:
		case m.versions == nil:
			m.versions = map[string]record.Version{e.Name: e.Record.Version}
		case !seen.After(e.Record.Version):
			m.versions[e.Name] = e.Record.Version
		}
	}
}

// Stale returns the entries that show something other than, and not later than, what was seen.
func (m *Memory) Stale(s *Set) (stale []*Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, seen := range m.versions {
		e := s.byName[name]
		if e == nil {
			continue
		}
		caughtUp := e.Record != nil && (e.Record.Version == seen || e.Record.Version.After(seen))
		if !caughtUp {
			stale = append(stale, e)
		}
	}
	return stale
}
