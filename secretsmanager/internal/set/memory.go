package set

import (
	"sync"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Memory holds the versions that a manager has written or read live, so that a cache which has not
// caught up cannot make it return older secrets than it did before.
type Memory struct {
	mu       sync.Mutex
	versions map[string]record.Version
}

// Remember takes in what an operation has seen live.
func (m *Memory) Remember(s *Set) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range s.withRoots() {
		if e.ReadAt == 0 || e.Err != nil {
			continue
		}
		seen, known := m.versions[e.Name]
		switch {
		case e.Record == nil && known:
			m.versions[e.Name] = record.Version{} // It is gone, so a cache that still shows it is stale.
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
