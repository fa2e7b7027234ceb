package parallel_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/internal/parallel"
)

func TestPanicReachesTheCallerAfterAllCallsHaveEnded(t *testing.T) {
	var group parallel.Group
	var ended atomic.Int32
	group.SetLimit(2)
	group.Go(func() error { panic("a bug") })
	for range 5 {
		group.Go(func() error {
			ended.Add(1)
			return nil
		})
	}
	assert.PanicsWithValue(t, "a bug", func() { _ = group.Wait() })
	assert.EqualValues(t, 5, ended.Load())
}

func TestWaitReturnsAnError(t *testing.T) {
	var group parallel.Group
	failure := errors.New("failed")
	group.Go(func() error { return failure })
	assert.Same(t, failure, group.Wait())
}
