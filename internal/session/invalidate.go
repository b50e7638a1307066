package session

import (
	"context"

	"github.com/pool/pool/internal/sqltext"
)

// ddlScope is which cached statements a borrow's schema changes invalidate, on every connection.
type ddlScope uint8

const (
	invalidatesNone ddlScope = iota
	invalidatesAuto
	invalidatesAll
)

// invalidateStmts applies effect to the statement caches. An open sql.Stmt keeps
// the meaning that it would have under database/sql, unless a hook has changed
// name resolution for another tenant.
func (h *Handle) invalidateStmts(effect sqltext.Effect) {
	s := h.session
	mayChangeNames := effect.Has(sqltext.MayChangeNameResolution) ||
		effect.Has(sqltext.NotPlain) && effect.Has(sqltext.MaySet)
	switch {
	case s.dialect.ReplansStatements:
	case s.borrow.inHook && mayChangeNames:
		s.stmts.Reset()
	case effect.Has(sqltext.ChangesNameResolution):
		s.stmts.SetScope(*s.Activity.lastSQL.Load())
	}
	if effect.Has(sqltext.Deallocates) {
		s.stmts.InvalidateAll()
	}
	if effect.Has(sqltext.MayChangeNameResolution) {
		s.stmts.InvalidateAuto()
		s.borrow.changedNames = s.borrow.changedNames || !s.borrow.inHook
	}
	switch {
	case effect.Has(sqltext.Alters) && !s.dialect.DetectsSchemaChanges:
		s.borrow.ddl = invalidatesAll
	case effect.Has(sqltext.MayAlter):
		s.borrow.ddl = max(s.borrow.ddl, invalidatesAuto)
	default:
		return
	}
	s.shared.invalidateAfterDDL(s.borrow.ddl)
	for _, member := range h.listOtherMembers() {
		member.invalidateAfterDDL(s.borrow.ddl)
	}
}

// unblockDDL must precede a statement with effect. A cached statement whose sql.Stmt has been
// closed could make it fail.
func (s *Session) unblockDDL(ctx context.Context, effect sqltext.Effect) {
	if s.dialect.StatementsHoldObjects && effect.Has(sqltext.NeedsUnusedObject) && !s.borrow.inHook {
		s.emptyAllCaches(ctx)
	}
}

// emptyAllCaches closes the cached statements of s and of the idle sessions. The other
// active sessions close theirs when they are returned.
func (s *Session) emptyAllCaches(ctx context.Context) {
	s.shared.queries.InvalidateAll()
	s.shared.Pool.CleanUpIdleConns(ctx)
	s.closeStaleStmts(ctx)
}

// closeStaleStmts closes none while rows are open: MySQL accepts no other command then.
func (s *Session) closeStaleStmts(ctx context.Context) {
	s.stmts.EvictExpired(0)
	s.closePendingStmts(func() bool { return len(s.borrow.rows) == 0 && ctx.Err() == nil })
}

func (s *Shared) invalidateAfterDDL(scope ddlScope) {
	switch scope {
	case invalidatesNone:
	case invalidatesAuto:
		s.queries.InvalidateAuto()
	case invalidatesAll:
		s.queries.InvalidateAll()
	}
}

// finishDDL invalidates once more when a transaction or borrow ends. Until the
// commit, other connections have been preparing against the old schema.
func (s *Session) finishDDL() {
	s.shared.invalidateAfterDDL(s.borrow.ddl)
	s.borrow.ddl = invalidatesNone
}
