package secretsmanager

import "sync"

// seen holds the versions that a manager has written or read live, so that a cache which has not
// caught up cannot make it return older secrets than it did before.
type seen struct {
	mu       sync.Mutex
	versions map[string]Version
}

func (n *seen) remember(v *view) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range v.all {
		switch {
		case s.readAt == 0 || s.failed != nil:
		case s.rec == nil:
			if _, known := n.versions[s.name]; known {
				n.versions[s.name] = Version{} // it is gone, so a cache that still shows it is stale
			}
		case n.versions == nil:
			n.versions = map[string]Version{s.name: s.rec.Version}
		case !n.versions[s.name].After(s.rec.Version):
			n.versions[s.name] = s.rec.Version
		}
	}
}

// stale returns the slots that show something other than, and not later than, what was seen.
func (n *seen) stale(v *view) (stale []*slot) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, version := range n.versions {
		if s := v.slots[name]; s != nil && (s.rec == nil || s.rec.Version != version && !s.rec.Version.After(version)) {
			stale = append(stale, s)
		}
	}
	return stale
}
