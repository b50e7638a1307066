package session

import "github.com/pool/pool/internal/sqltext"

// IsStateful reports whether the application may rely on getting this session again, because it has run
// a statement other than a plain query, a write or DDL, which was not local to a driver.Tx.
func (s *Session) IsStateful() bool { return s.stateSeq > 0 }

// GetStateSeq returns Shared.LastBorrowSeq as of the start of the last stateful statement, or 0.
func (s *Session) GetStateSeq() int64 { return s.stateSeq }

// recordStatementStart must precede the execution of a statement with effect. It does not wait for the
// result, because a script can fail after it has left state.
func (s *Session) recordStatementStart(effect sqltext.Effect) {
	statefulEffects := sqltext.LeavesState
	switch {
	case s.borrow.inHook:
		return
	case !s.Activity.inTx.Load():
		statefulEffects |= sqltext.LeavesTxState | sqltext.SetsLocal
	case !s.dialect.HasTxLocalSettings:
		statefulEffects |= sqltext.SetsLocal
	}
	if effect.Has(statefulEffects) {
		s.stateSeq = s.shared.LastBorrowSeq.Load()
		s.borrow.leftState = true
	}
}

// recordEffect updates the session's state after a statement with effect has
// returned err. st is nil for an ad hoc call.
func (h *Handle) recordEffect(s *Session, effect sqltext.Effect, st *stmt, err error) {
	inHook, inTx := s.borrow.inHook, s.Activity.inTx.Load()
	s.borrow.lastEffect = effect
	if err == nil {
		s.recordSuccess()
	}
	if err == nil && h.isInConnect {
		h.hasConnectStatements = true
		s.hasConnectStatements = true
	}
	if effect.Has(sqltext.Writes) && err == nil && !inHook {
		s.borrow.result.Wrote = true
	}
	if effect.Has(sqltext.Writes) && s.isAutocommitOff && !inHook && !inTx {
		s.beginRawTx()
	}
	if effect&^sqltext.Writes == 0 {
		return
	}

	h.invalidateStmts(effect)
	switch {
	case effect.Has(sqltext.ReadOnlySession):
		s.isReadOnlySession = true
	case effect.Has(sqltext.ReadWriteSession) && err == nil && !inTx && !s.rawTx.isOpen: // A rollback could undo it.
		s.isReadOnlySession = false
	}
	if inHook {
		return
	}

	if effect.Has(sqltext.MaySet) {
		s.invalidateKey()
	}
	if effect.Has(sqltext.MayRollBack | sqltext.MayBegin) {
		s.recordPossibleRollback()
	}
	if effect.Has(sqltext.ReadOnlyTx) {
		s.isReadOnlyTx = true
	}
	if effect.Has(sqltext.NotPlain) && !inTx {
		h.trackRawTx(s, effect, st, err != nil)
	}
	if effect.Has(sqltext.StopsAutocommit|sqltext.StartsAutocommit) && err == nil {
		s.isAutocommitOff = effect.Has(sqltext.StopsAutocommit)
		s.borrow.disabledAutocommit = s.isAutocommitOff && h.isCallOnConn(st)
	}
}
