package faults

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// call is the outcome of one use of a sql.DB.
type call struct {
	start, end time.Time
	err        error
}

func (c call) getDuration() time.Duration { return c.end.Sub(c.start) }

type calls []call

func (cs calls) filter(predicate func(call) bool) calls {
	return slices.DeleteFunc(slices.Clone(cs), func(c call) bool { return !predicate(c) })
}

func (cs calls) listErrors() []error {
	var errs []error
	for _, c := range cs {
		if c.err != nil {
			errs = append(errs, c.err)
		}
	}
	return errs
}

func (cs calls) String() string {
	var slowest time.Duration
	for _, c := range cs {
		slowest = max(slowest, c.getDuration())
	}
	return fmt.Sprintf("%d of %d calls failed; the slowest took %v", len(cs.listErrors()), len(cs),
		slowest.Round(time.Millisecond))
}

// work is one operation on a sql.DB.
type work func(context.Context) error

func (c client) newExecWork(query string) work {
	return func(ctx context.Context) error {
		_, err := c.ExecContext(ctx, query)
		return err
	}
}

func (c client) selectOne(ctx context.Context) error {
	var one int
	return c.QueryRowContext(ctx, "SELECT 1").Scan(&one)
}

func (c client) newTxWork(options *sql.TxOptions, body func(context.Context, *sql.Tx) error) work {
	return func(ctx context.Context) error {
		tx, err := c.BeginTx(ctx, options)
		if err != nil {
			return err
		}
		if err := body(ctx, tx); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	}
}

func runCall(t *testing.T, timeout time.Duration, do work) call {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	start := time.Now()
	err := do(ctx)
	return call{start, time.Now(), err}
}

func runSequentially(t *testing.T, n int, timeout time.Duration, do work) calls {
	results := make(calls, n)
	for i := range results {
		results[i] = runCall(t, timeout, do)
	}
	return results
}

func runConcurrently(callers int, caller func() calls) calls {
	results := make([]calls, callers)
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() { results[i] = caller() })
	}
	running.Wait()
	return slices.Concat(results...)
}

// forEachHeldConn holds n connections concurrently, and calls visit with each.
func (c client) forEachHeldConn(t *testing.T, n int, visit func(*sql.Conn)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	for range n {
		conn, err := c.Conn(ctx)
		require.NoError(t, err)
		defer conn.Close()
		visit(conn)
	}
}

// warmConns leaves n connections idle that have just been used.
func (c client) warmConns(t *testing.T, n int) {
	t.Helper()
	// pgx pings at a connection's first reuse, so a second pass is needed to reach steady state.
	for range 2 {
		c.forEachHeldConn(t, n, func(conn *sql.Conn) { require.NoError(t, conn.PingContext(t.Context())) })
	}
}

func (c client) mustExec(t *testing.T, query string) {
	t.Helper()
	require.NoError(t, runCall(t, testTimeout, c.newExecWork(query)).err)
}

type rowQuerier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func queryInt(t *testing.T, db rowQuerier, query string) int64 {
	t.Helper()
	var n int64
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&n))
	return n
}
