package session

import (
	"context"
	"errors"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/sqltext"
)

// A raw transaction is one begun by SQL text, of which database/sql knows nothing. If a call on the sql.DB
// itself began it, the program relies on getting the same connection again, so it continues in the next
// borrow with the same session key. One that a sql.Conn or a failed script leaves open is rolled back.

// rawTxState is the part of that which outlives a borrow.
type rawTxState struct {
	isOpen bool
	// mayBeOpen is also set after a statement that the scanner does not recognize.
	mayBeOpen bool
	// containsHooks is set if hooks ran while mayBeOpen, so that a rollback could restore an earlier
	// caller's settings.
	containsHooks bool
	// wasRolledBack is set from the pool's own rollback until the application's next statement that is
	// neither a query nor a write.
	wasRolledBack bool
}

var (
	errCommitAfterRollback = errors.New("pool: COMMIT was not sent: the transaction was rolled back when its " +
		"sql.Conn was closed, its script failed or the session key changed; " +
		"use DB.BeginTx, or one sql.Conn from BEGIN to COMMIT")
	errCommitAfterClose = errors.New("pool: COMMIT was not sent: the transaction was rolled back when the pool " +
		"closed its connection, after a failed check, a timeout or concurrent use of the sql.DB, and later " +
		"statements ran outside it; use DB.BeginTx, or one sql.Conn from BEGIN to COMMIT")
	errCommitWithOtherKey = errors.New("pool: COMMIT was not sent: the open transaction has another session key; " +
		"use DB.BeginTx, or one context from BEGIN to COMMIT")
	errScriptUndoesHooks = errors.New("pool: the script was not sent: it ends a transaction in which the hooks " +
		"ran, so its later statements could run with an earlier caller's settings; " +
		"send COMMIT or ROLLBACK in a call of its own")
)

// InRawTx reports whether a raw transaction is open.
func (s *Session) InRawTx() bool { return s.rawTx.isOpen }

// RecordLostRawTx records that the pool is closing a connection in a raw transaction. The next COMMIT
// outside a transaction must then fail: another connection would accept it, and commit nothing.
func (s *Shared) RecordLostRawTx() { s.hasLostRawTx.Store(true) }

// checkRawTx refuses a statement with effect that would silently lose writes or undo the hooks. st is nil
// for an ad hoc call.
func (s *Session) checkRawTx(effect sqltext.Effect, st *stmt) error {
	if !effect.Has(sqltext.MayRollBack) || s.borrow.inHook {
		return nil
	}
	isInTx := s.rawTx.isOpen || s.borrow.ownsRawTx || s.Activity.inTx.Load()
	mayUndoHooks := s.rawTx.isOpen && s.rawTx.containsHooks && s.shared.Key == nil
	switch {
	case effect.Has(sqltext.ContinuesAfterRollback) && mayUndoHooks:
		return errScriptUndoesHooks
	case !effect.Has(sqltext.LoneCommit) || isInTx:
		return nil
	case s.rawTx.wasRolledBack:
		s.rawTx.wasRolledBack = false
		return errCommitAfterRollback
	case s.shared.hasLostRawTx.Swap(false):
		return errCommitAfterClose
	case s.shared.Pool.HasRawTxOfOtherKey(s.key) && !st.detectSite().IsOnConn():
		return errCommitWithOtherKey // database/sql would send it to that transaction's connection.
	}
	return nil
}

// trackRawTx updates the state after a statement outside a driver.Tx that is neither a query nor a write.
// st is nil for an ad hoc call.
func (h *Handle) trackRawTx(s *Session, effect sqltext.Effect, st *stmt, hasFailed bool) {
	s.rawTx.wasRolledBack = false
	switch {
	case effect.Has(sqltext.Ends) && !hasFailed:
		s.endRawTx()
		s.finishDDL()
	case effect.Has(sqltext.Ends) && s.borrow.isInWrapperTx: // The sql.Tx ends even if its COMMIT fails.
		s.borrow.isInWrapperTx = false
	case s.rawTx.isOpen && (hasFailed || !effect.Has(sqltext.Begins)): // The open transaction continues.
	case effect.Has(sqltext.Begins):
		s.beginRawTx()
		s.borrow.isInWrapperTx = !hasFailed && caller.IsBegin()
		s.borrow.ownsRawTx = hasFailed || s.borrow.isInWrapperTx || h.isCallOnConn(st)
	case effect.Has(sqltext.Savepoint) && !hasFailed: // On SQLite it begins a transaction, which RELEASE may end.
		s.borrow.ownsRawTx = s.borrow.ownsRawTx || h.isCallOnConn(st)
	}
	s.rawTx.mayBeOpen = s.rawTx.mayBeOpen || effect.Has(sqltext.MayBegin)
}

// isCallOnConn reports whether the statement came from a caller that has reserved the connection: a
// sql.Conn, or code that called Connect itself. In doubt it reports false, so that a raw transaction
// continues, as under database/sql.
func (h *Handle) isCallOnConn(st *stmt) bool {
	return !h.isUnderDB || st.detectSite().IsOnConn()
}

// detectSite returns the site of the call that executes st, which is nil for an ad hoc call. A sql.Stmt
// looks the same on the stack whether sql.DB or a sql.Conn prepared it.
func (st *stmt) detectSite() caller.CallSite {
	site := caller.DetectCallSite()
	switch {
	case site != caller.Stmt || st == nil:
	case st.isShared():
		return caller.DB
	case st.isOnConn:
		return caller.Conn
	}
	return site
}

func (s *Session) beginRawTx() {
	s.rawTx.isOpen = true
	s.rawTx.mayBeOpen = true
}

func (s *Session) endRawTx() {
	s.rawTx = rawTxState{}
	s.borrow.ownsRawTx = false
	s.borrow.isInWrapperTx = false
	s.isReadOnlyTx = false
}

// recordPossibleRollback has the hooks run again before the next statement, if they may have been undone.
func (s *Session) recordPossibleRollback() {
	if s.rawTx.containsHooks {
		s.invalidateKey()
		s.borrow.hasUndoneHooks = true
	}
}

// rollBackRawTx ends a transaction that the application has, or may have, left open.
func (s *Session) rollBackRawTx(ctx context.Context) error {
	needsRefusal := s.rawTx.isOpen || s.rawTx.wasRolledBack
	s.recordPossibleRollback()
	err := s.sendRollback(ctx)
	s.endRawTx()
	s.rawTx.wasRolledBack = needsRefusal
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
