package retry_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/internal/retry"
)

func TestDeadlineIsNoSuccess(t *testing.T) {
	assert.ErrorIs(t, retry.OnConflict(func() error { return context.DeadlineExceeded }), context.DeadlineExceeded)
}
