package session

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/sqltext"
	"github.com/pool/pool/internal/stmtcache"
)

// WithAutoPrepare reuses statements that the application did not ask to reuse,
// so its rules, which are all in this file, are stricter than those for a sql.Stmt.

// isSafeToAutoPrepare reports whether a cached statement gives the same result as call.
func isSafeToAutoPrepare(s *Session, call *adHocCall) bool {
	savesWork := s.dialect.AutoPrepare != dialect.NeverBenefits && len(call.args) > 0 && s.stmts.IsEnabled()
	if !savesWork || s.borrow.changedNames || call.effect.Has(sqltext.MayChangeNameResolution) {
		return false
	}
	form := sqltext.DetectForm(call.query)
	isPlain := form == sqltext.Write || form == sqltext.Query && call.isQuery
	readsVariable := s.dialect.CachesValueTypes && strings.Contains(call.query, "@")
	return isPlain && !readsVariable && !sqltext.ReadsClock(call.query) &&
		!slices.ContainsFunc(call.args, func(arg driver.NamedValue) bool { return !stmtcache.IsScalar(arg.Value) })
}

// runAutoPrepared makes call through a cached statement, where that saves work.
func (h *Handle) runAutoPrepared(ctx context.Context, s *Session, call *adHocCall) error {
	if s.dialect.AutoPrepare == dialect.BenefitsAfterSkip {
		err := h.sendAdHoc(ctx, s, call)
		if !drivercall.Skipped(err) {
			return err
		}
	}
	st := &stmt{handle: h, query: call.query, kind: stmtcache.AutoPrepare}
	if err := st.bind(ctx, s); err != nil {
		return err
	}
	args, err := st.convertArgs(call.args)
	switch {
	case err != nil: // The ad hoc call gives the error that database/sql would.
		st.returnToCache(s, s.shared.Clock.Now())
		return h.sendAdHoc(ctx, s, call)
	case call.isQuery:
		call.rows, err = st.queryRows(ctx, s, args)
	default:
		call.result, err = st.exec(ctx, s, args)
	}
	return err
}

// recordAutoPrepareFailure drops the statement after any error that its age could have caused.
func (st *stmt) recordAutoPrepareFailure(s *Session, class dialect.Class) {
	if class == dialect.Mismatch || class == dialect.Unknown {
		s.shared.queries.Invalidate(st.query)
	}
	if class != dialect.Ordinary || s.dialect.CachesArgumentTypes { // go-ora reuses a failed statement's state.
		st.entry.IsUncacheable = true
	}
}
