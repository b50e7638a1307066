package session

import (
	"context"
	"errors"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/sqltext"
)

// A raw transaction is one begun by a BEGIN statement, of which database/sql
// knows nothing. If a call on the sql.DB itself began it, the program relies on
// getting the same connection again, so it continues in the next borrow with the
// same session key. Any other is rolled back when the session is returned.

// rawTxState is the part of that which outlives a borrow.
type rawTxState struct {
	isOpen bool
	// containsHooks is set if hooks ran inside it, so that a rollback restores
	// what they had set for an earlier caller.
	containsHooks bool
	// wasRolledBack is set from the pool's own rollback until the application's
	// next BEGIN, COMMIT or ROLLBACK.
	wasRolledBack bool
	isCounted     bool // in Shared.carriedRawTxCount
}

var (
	errCommitAfterRollback = errors.New("pool: COMMIT was not sent: the transaction was rolled back when its sql.Conn was closed, " +
		"its script failed or the session key changed; use DB.BeginTx, or one sql.Conn from BEGIN to COMMIT")
	errCommitAfterClose = errors.New("pool: COMMIT was not sent: the transaction was rolled back when the pool closed its connection, " +
		"after a failed check, a Refresh, a rotation or a timeout, and later statements ran outside it; use DB.BeginTx, or one sql.Conn from BEGIN to COMMIT")
	errCommitWithOtherKey = errors.New("pool: COMMIT was not sent: the open transaction has another session key, and will be rolled back " +
		"unless it is committed with that key; use DB.BeginTx, or pass the same context from BEGIN to COMMIT")
	errScriptUndoesHooks = errors.New("pool: the script was not sent: it ends a transaction in which the hooks ran, so its later statements " +
		"could run with an earlier caller's settings; send COMMIT or ROLLBACK in a call of its own")
)

// InRawTx reports whether a raw transaction is open.
func (s *Session) InRawTx() bool { return s.rawTx.isOpen }

// RecordLostRawTx records that the pool is closing a connection in a raw transaction of the session key
// key. That key's COMMIT must then fail: another connection would accept it, and commit nothing.
func (s *Shared) RecordLostRawTx(key string) { s.lostRawTxKeys.Store(key, nil) }

// takeLostRawTx reports whether RecordLostRawTx was called for key, and deletes that record.
func (s *Shared) takeLostRawTx(key string) bool {
	_, isLost := s.lostRawTxKeys.LoadAndDelete(key)
	return isLost
}

// checkRawTx refuses a statement with effect that would silently lose writes or undo the hooks.
func (s *Session) checkRawTx(effect sqltext.Effect) error {
	if !effect.Has(sqltext.MayRollBack) || s.borrow.inHook {
		return nil
	}
	switch {
	case effect.Has(sqltext.ContinuesAfterRollback) && s.rawTx.containsHooks && s.shared.Key == nil:
		return errScriptUndoesHooks
	case !effect.Has(sqltext.Commits) || s.rawTx.isOpen || s.Activity.inTx.Load():
	case s.rawTx.wasRolledBack:
		s.rawTx.wasRolledBack = false
		return errCommitAfterRollback
	case !caller.DetectCallSite().IsOnDB():
	case s.shared.takeLostRawTx(s.key):
		return errCommitAfterClose
	case s.shared.Key != nil && s.shared.carriedRawTxCount.Load() > 0:
		return errCommitWithOtherKey
	}
	return nil
}

// trackRawTx updates the state after a statement outside a driver.Tx. st is nil for an ad hoc call.
func (h *Handle) trackRawTx(s *Session, effect sqltext.Effect, st *stmt, hasFailed bool) {
	if effect.Has(sqltext.Begins | sqltext.Ends | sqltext.StopsAutocommit) {
		s.rawTx.wasRolledBack = false
		s.shared.lostRawTxKeys.Delete(s.key)
	}
	switch {
	case effect.Has(sqltext.Ends) && !hasFailed:
		s.endRawTx()
		s.finishDDL()
	case s.rawTx.isOpen && (hasFailed || !effect.Has(sqltext.Begins)):
	case effect.Has(sqltext.Begins):
		s.rawTx.isOpen, s.borrow.beganRawTx, s.borrow.ownsRawTx = true, true, hasFailed || h.isCallOnConn(st)
	case effect.Has(sqltext.Savepoint) && !hasFailed:
		s.borrow.beganRawTx, s.borrow.ownsRawTx = true, s.borrow.ownsRawTx || h.isCallOnConn(st)
	}
}

// isCallOnConn reports whether the statement came through a sql.Conn or sql.Tx.
// If the stack does not tell, the transaction continues, as under database/sql.
func (h *Handle) isCallOnConn(st *stmt) bool {
	if !h.policy.isUnderDB() || st != nil && st.isShared() {
		return false
	}
	site := caller.DetectCallSite()
	return site.IsOnConn() || site == caller.Stmt
}

// ownRawTx has a transaction that this borrow began rolled back at the return.
func (h *Handle) ownRawTx() {
	if s := h.session; s != nil {
		s.borrow.ownsRawTx = s.borrow.ownsRawTx || s.borrow.beganRawTx
	}
}

func (s *Session) endRawTx() {
	s.rawTx.isOpen, s.rawTx.containsHooks, s.borrow.beganRawTx, s.borrow.ownsRawTx, s.isReadOnlyTx = false, false, false, false, false
	s.countCarriedRawTx()
}

// recordPossibleRollback has the hooks run again before the next statement, if they may have been undone.
func (s *Session) recordPossibleRollback() {
	if s.rawTx.containsHooks {
		s.invalidateKey()
		s.borrow.hasUndoneHooks = true
	}
}

// countCarriedRawTx keeps Shared.carriedRawTxCount in step with this session.
func (s *Session) countCarriedRawTx() {
	switch isCarried := s.rawTx.isOpen && !s.borrow.ownsRawTx && s.conn != nil; {
	case isCarried && !s.rawTx.isCounted:
		s.rawTx.isCounted = true
		s.shared.carriedRawTxCount.Add(1)
	case !isCarried && s.rawTx.isCounted:
		s.rawTx.isCounted = false
		s.shared.carriedRawTxCount.Add(-1)
	}
}

// rollBackRawTx ends a transaction that the application has left open.
func (s *Session) rollBackRawTx(ctx context.Context) error {
	err := s.sendRollback(ctx)
	s.endRawTx()
	s.rawTx.wasRolledBack = true
	return err
}

// sendRollback returns an error only if the transaction may still be open.
func (s *Session) sendRollback(ctx context.Context) error {
	if !s.IsNetworked() {
		ctx = context.WithoutCancel(ctx) // It cannot hang, and the connection is kept whatever the result.
	}
	handle := s.newHookHandle()
	defer handle.Close()
	err := Exec(ctx, handle, "ROLLBACK", nil)
	if !s.mayRemainInTx(err) {
		return nil
	}
	return err
}

// mayRemainInTx reports whether a rollback that returned err leaves a reason to
// close the connection. An embedded database is kept, since its data may be in memory.
func (s *Session) mayRemainInTx(err error) bool {
	return err != nil && s.IsNetworked() && !dialect.AlreadyRolledBack(err)
}
