package session

import "github.com/pool/pool/internal/sqltext"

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
	case effect.Has(sqltext.Deallocates):
		s.stmts.InvalidateAll()
	case s.dialect.ReplansStatements:
	case s.borrow.inHook && mayChangeNames:
		s.stmts.InvalidateAll()
	case effect.Has(sqltext.ChangesNameResolution):
		s.stmts.PinAll() // Preparing one again would now resolve its names differently.
	}
	if effect.Has(sqltext.MayChangeNameResolution) {
		s.stmts.InvalidateAuto()
		s.borrow.changedNames = s.borrow.changedNames || !s.borrow.inHook
	}
	switch {
	case effect.Has(sqltext.Alters):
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
