package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
)

// showSharing sends many more requests at once than there are connections.
func showSharing(ctx context.Context, out io.Writer, connector *pool.Connector, query *sql.Stmt) error {
	const requestCount = 200
	before := connector.Stats()
	var group errgroup.Group
	for range requestCount {
		group.Go(func() error { return runSlowRequest(ctx, query) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("a concurrent request: %w", err)
	}
	after := connector.Stats()
	fmt.Fprintf(out, "Sharing:  %d concurrent requests ran on a pool of %d connections; %d found it full and waited.\n",
		after.Borrows-before.Borrows, after.Idle+after.Active, after.Waits-before.Waits)
	return nil
}

// runSlowRequest holds its connection for 5 ms, to simulate network latency.
func runSlowRequest(ctx context.Context, query *sql.Stmt) error {
	rows, err := query.QueryContext(ctx)
	if err != nil {
		return err
	}
	defer rows.Close()
	time.Sleep(5 * time.Millisecond)
	return rows.Err()
}

// showLimit borrows maxSize connections and then requests one more. The error message
// lists the holders and the option to change.
func showLimit(ctx context.Context, out io.Writer, connector *pool.Connector, db *sql.DB, query *sql.Stmt) error {
	for range maxSize {
		conn, err := db.Conn(ctx)
		if err != nil {
			return fmt.Errorf("filling the pool: %w", err)
		}
		defer conn.Close()
	}

	// A caller waits until its deadline. With pool.WithMaxWait(0) it fails at once.
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	_, err := listEmployees(ctx, query)
	if !errors.Is(err, pool.ErrLimitReached) {
		return errors.Join(errors.New("expected ErrLimitReached from a full pool"), err)
	}
	fmt.Fprintf(out, "Limit:    with %d connections active, the next request got ErrLimitReached.\n",
		connector.Stats().Active)
	return nil
}

// showEviction waits until the idle timeout has reduced the pool to minSize.
func showEviction(ctx context.Context, out io.Writer, connector *pool.Connector) error {
	before := connector.Stats()
	after := before
	for after.Idle+after.Closing > minSize {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for idle connections to close: %w", ctx.Err())
		case <-time.After(50 * time.Millisecond):
			after = connector.Stats()
		}
	}
	fmt.Fprintf(out, "Eviction: after %v unused, %d idle connections were closed and the minimum of %d stay open.\n",
		idleTimeout, after.Closes[pool.ClosedIdle]-before.Closes[pool.ClosedIdle], after.Idle)
	return nil
}
