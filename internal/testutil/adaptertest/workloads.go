package adaptertest

import (
	"context"
	"database/sql/driver"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
)

// ErrLoginRefused is PostgreSQL's error for a wrong password.
const ErrLoginRefused = fakedriver.SQLError("28P01")

// Each workload creates a pool with the option metrics, and brings it to a known state.

// FillPool needs a synctest bubble. Its pool has a max size of 1, and a dial that took 250 ms. It returns
// the borrowed connection, while a second caller waits out its max wait of 3 seconds.
func FillPool(t *testing.T, metrics pool.Option) (*pool.Connector, driver.Conn) {
	f := NewFixture(t, metrics, pool.WithMaxSize(1), pool.WithMaxWait(3*time.Second), pool.WithIdleTimeout(time.Minute))
	f.Server.SetFault(fakedriver.Connect, func(fakedriver.Call) error {
		time.Sleep(250 * time.Millisecond)
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // The return must be recorded although the borrower's context has ended.
	held, err := f.Connector.Connect(ctx)
	require.NoError(t, err)
	go func() {
		_, err := f.Connector.Connect(t.Context())
		assert.ErrorIs(t, err, pool.ErrLimitReached)
	}()
	synctest.Wait()
	return f.Connector, held
}

// StartJobs needs a synctest bubble. It starts one request and 5 background jobs at a background limit
// of 2. Each holds its connection for a second.
func StartJobs(t *testing.T, metrics pool.Option) {
	f := NewFixture(t, metrics, pool.WithMaxSize(5), pool.WithBackgroundLimit(2))
	job := pool.Background(t.Context())
	for _, ctx := range []context.Context{t.Context(), job, job, job, job, job} {
		go func() {
			conn, err := f.Connector.Connect(ctx)
			if assert.NoError(t, err) {
				time.Sleep(time.Second)
				assert.NoError(t, conn.Close())
			}
		}()
	}
}

// SwitchSessionKeys makes 3 borrows that find their session key, and 2 that switch it.
func SwitchSessionKeys(t *testing.T, metrics pool.Option) {
	var tenant string
	f := NewFixture(t, metrics, pool.WithMaxSize(1),
		pool.WithSessionKey(func(context.Context) string { return tenant }),
		pool.WithBorrowHook(func(context.Context, pool.Session) error { return nil }))
	for _, tenant = range []string{"a", "a", "a", "b", "b"} {
		borrowAndReturn(t, f.Connector)
	}
}

// FailDial makes one dial, which fails.
func FailDial(t *testing.T, metrics pool.Option) {
	f := NewFixture(t, metrics)
	errRefused := errors.New("connection refused")
	f.Server.FailCalls(fakedriver.Connect, errRefused)
	_, err := f.Connector.Connect(t.Context())
	require.ErrorIs(t, err, errRefused)
}

// FailRotation makes one rotation, which fails. The result makes another, which succeeds.
func FailRotation(t *testing.T, metrics pool.Option) (rotateAgain func()) {
	f := NewFixture(t, metrics)
	target := fakedriver.New(fakedriver.Full)
	target.FailCalls(fakedriver.Connect, ErrLoginRefused)
	require.ErrorIs(t, f.Connector.RotateConnector(t.Context(), target), ErrLoginRefused)
	return func() { require.NoError(t, f.Connector.RotateConnector(t.Context(), f.Server)) }
}

// AssertNoAddedAllocations compares a borrow's allocations with and without the option metrics.
func AssertNoAddedAllocations(t *testing.T, metrics pool.Option) {
	countAllocations := func(opts ...pool.Option) float64 {
		f := NewFixture(t, opts...)
		return testing.AllocsPerRun(1000, func() { borrowAndReturn(t, f.Connector) })
	}
	assert.Equal(t, countAllocations(), countAllocations(metrics))
}

func borrowAndReturn(t *testing.T, connector *pool.Connector) {
	conn, err := connector.Connect(t.Context())
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}
