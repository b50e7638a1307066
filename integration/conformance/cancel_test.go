package conformance

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testCancelBeforeCall(r *run) {
	isSessionKept := r.markSession()
	insert := r.prepare(r.db, insertItem)
	ctx, cancel := context.WithCancel(r.Context())
	cancel()
	assert.Same(r, context.Canceled, r.recordResult(r.db.ExecContext(ctx, r.rebind(insertItem), 4, "four")))
	assert.Same(r, context.Canceled, r.recordResult(insert.ExecContext(ctx, 4, "four")))
	assert.EqualValues(r, 3, r.countItems(r.db))
	assert.True(r, isSessionKept())
}

// cancelRunningCall cancels a call once the server is running its slow statement.
func (r *run) cancelRunningCall(call func(context.Context) error) error {
	sqliteStarted.Store(false)
	running := sqliteStarted.Load
	if r.dialect != sqliteSQL {
		id := r.queryInt(r.db, r.dialect.sessionID)
		running = func() bool { return r.queryInt(r.other, r.dialect.isSlow, id) > 0 }
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- call(ctx) }()
	require.Eventually(r, running, testTimeout, pollInterval)
	cancel()
	return <-ended
}

// waitForRelease polls, because database/sql handles a cancelled context on a separate goroutine.
func (r *run) waitForRelease() {
	require.Eventually(r, func() bool { return r.db.Stats().InUse == 0 }, testTimeout, pollInterval)
}

func testCancelledStatement(r *run) {
	query := r.rebind(r.dialect.slow)
	stmt := r.prepare(r.db, query)
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return r.recordResult(r.db.ExecContext(ctx, query, 1)) },
		func(ctx context.Context) error { return r.recordResult(stmt.ExecContext(ctx, 1)) },
		func(ctx context.Context) error { return r.db.QueryRowContext(ctx, query, 1).Scan(new(any)) },
	} {
		require.Error(r, r.cancelRunningCall(call))
		r.waitForRelease()
		assert.Len(r, r.query(r.db, selectItem, 1).rows, 1)
	}
}

func testCancelledRows(r *run) {
	for range 2 {
		ctx, cancel := context.WithCancel(r.Context())
		rows, err := r.db.QueryContext(ctx, r.rebind("select id from item where id > ? order by id"), 0)
		require.NoError(r, err)
		require.True(r, rows.Next())
		cancel()
		r.waitForRelease()
		r.record("after the cancel", rows.Next(), rows.Err())
		assert.ErrorIs(r, rows.Err(), context.Canceled)
		require.NoError(r, r.exec(r.db, "update item set name = 'x' where id = ?", 1))
	}
}

func cancelTransaction(r *run) {
	ctx, cancel := context.WithCancel(r.Context())
	tx := r.begin(ctx)
	r.mustExec(tx, insertItem, 4, "four")
	cancel()
	r.waitForRelease()
	r.record("commit", tx.Commit())
}

func testCancelledTransaction(r *run) {
	isSessionKept := r.markSession()
	cancelTransaction(r)
	isSessionKept()
	assert.EqualValues(r, 3, r.countItems(r.db))
	require.NoError(r, r.exec(r.other, insertItem, 4, "four"), "no lock is left")
}
