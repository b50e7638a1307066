package session

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
)

// tx is the driver.Tx that database/sql gets. The handle's mutex guards it.
type tx struct {
	handle  *Handle
	session *Session
	ctx     context.Context // BeginTx's, which drivers also use for Commit and Rollback
	inner   driver.Tx       // nil once finished
}

// Begin implements driver.Conn.
func (h *Handle) Begin() (driver.Tx, error) { return h.BeginTx(noContext, driver.TxOptions{}) }

// BeginTx implements driver.ConnBeginTx.
func (h *Handle) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	t := &tx{handle: h, ctx: ctx}
	err := h.startCall(ctx, caller.Unknown, func(s *Session) (err error) {
		t.session = s
		s.markCallStart(beginCall)
		t.inner, err = drivercall.Begin(ctx, s.conn, opts)
		s.recordContextResult(ctx, err)
		if err == nil {
			s.Activity.inTx.Store(true)
			s.isReadOnlyTx = s.isReadOnlyTx || opts.ReadOnly
			s.rawTx.wasRolledBack = false
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Commit rolls back after a failure, which leaves the transaction open on some
// servers. The next statement in autocommit mode would otherwise commit it.
func (t *tx) Commit() error {
	return t.finish(commitCall, driver.Tx.Commit, func(s *Session, inner driver.Tx, err error) {
		if err == nil || s.closeReason != Reusable {
			return
		}
		switch s.dialect.SelectCommitRecovery(err) {
		case dialect.NoRecovery:
			return
		case dialect.SendRollback:
			err = s.sendRollback(t.ctx)
		case dialect.CallRollback:
			err = inner.Rollback()
			s.recordRoundTrip(t.ctx, err)
		}
		if err != nil {
			s.MarkForClose(Discarded)
		}
	})
}

func (t *tx) Rollback() error {
	return t.finish(rollbackCall, driver.Tx.Rollback, func(s *Session, _ driver.Tx, err error) {
		if s.mayRemainInTx(err) || s.dialect.RollbackClosesConn {
			s.MarkForClose(Discarded)
		}
		// database/sql discards the connection of a cancelled transaction unless the
		// driver has both of these interfaces, but it sees only the handle's.
		if t.ctx.Err() != nil && (!s.caps.canReset || !s.caps.canValidate) {
			t.handle.discard()
		}
	})
}

// finish calls end on the driver's transaction, and then afterEnd with the result.
func (t *tx) finish(kind callKind, end func(driver.Tx) error, afterEnd func(*Session, driver.Tx, error)) error {
	return t.handle.continueCall(func(s *Session) error {
		inner := t.inner
		if inner == nil || s != t.session {
			return sql.ErrTxDone
		}
		t.inner = nil
		if err := t.handle.checkMember(); err != nil {
			t.handle.discard() // Closing the connection rolls back.
			return err
		}
		s.markCallStart(kind)
		err := end(inner)
		s.recordRoundTrip(t.ctx, err)
		s.finishDDL()
		s.Activity.inTx.Store(false)
		s.borrow.lastEffect = 0
		s.recordPossibleRollback()
		s.endRawTx() // After an error, afterEnd rolls back or closes the connection.
		afterEnd(s, inner, err)
		return err
	})
}
