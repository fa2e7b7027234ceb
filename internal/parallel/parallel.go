// Package parallel runs calls side by side, and carries their panics back to the caller's goroutine.
// A controller recovers from a panic in its own goroutine, but one in any other ends the process.
package parallel

import (
	"sync"

	"golang.org/x/sync/errgroup"
)

// Group is an errgroup.Group whose Wait repeats the first panic of its calls.
type Group struct {
	group errgroup.Group

	mu       sync.Mutex
	panicked any
}

// SetLimit bounds the calls that run at once. Go then blocks until one has ended.
func (g *Group) SetLimit(limit int) { g.group.SetLimit(limit) }

// Go starts a call.
func (g *Group) Go(call func() error) {
	g.group.Go(func() error {
		defer g.catch()
		return call()
	})
}

func (g *Group) catch() {
	value := recover()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.panicked == nil {
		g.panicked = value
	}
}

// Wait waits for all calls, and returns the first error. If one of them panicked, so does Wait.
func (g *Group) Wait() error {
	err := g.group.Wait()
	if g.panicked != nil {
		panic(g.panicked)
	}
	return err
}
