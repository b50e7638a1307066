package session

import (
	"context"
	"database/sql/driver"
	"log/slog"
	"slices"
	"strings"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/sqltext"
	"github.com/pool/pool/internal/stmtcache"
)

// Prepare implements driver.Conn.
func (h *Handle) Prepare(query string) (driver.Stmt, error) {
	return h.PrepareContext(noContext, query)
}

// PrepareContext calls the driver, unless it is for an open sql.Stmt that the
// session's cache already has.
func (h *Handle) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	site := caller.Unknown
	switch {
	case h.isForStmt:
		site = caller.Reprepare
		h.isForStmt = false
	case !h.wasSkipped || !h.isDirect: // A wrapper may not have followed driver.ErrSkip with a Prepare.
		site = caller.DetectCallSite()
	}
	st := &stmt{handle: h, query: query, isOnConn: site.IsOnConn()}
	switch {
	case site == caller.Reprepare:
		st.kind = stmtcache.Reprepare
	case site == caller.DBPrepare:
		st.kind = stmtcache.InitialPrepare
	}
	err := h.call(func() error {
		if err := h.ensureSession(ctx, site); err != nil {
			return err
		}
		return st.bind(ctx, h.session)
	})
	if err != nil {
		return nil, err
	}
	return st, nil
}

// bind gives st a driver statement on s, for the rest of the borrow at most.
func (st *stmt) bind(ctx context.Context, s *Session) (err error) {
	s.Activity.setSQL(st.query)
	st.entry, err = s.takeOrPrepare(ctx, st.query, st.kind, 0)
	if err != nil {
		return err
	}
	if st.kind == stmtcache.InitialPrepare {
		s.shared.hasStmts.Store(true)
		for _, member := range st.handle.listOtherMembers() {
			member.queries.Invalidate(st.query)
		}
		st.kind = stmtcache.Reprepare
	}
	st.index = int32(len(s.borrow.stmts))
	s.borrow.stmts = append(s.borrow.stmts, st)
	return nil
}

func (s *Session) takeOrPrepare(ctx context.Context, query string, kind stmtcache.Kind, signature stmtcache.ArgSignature) (*stmtcache.Entry, error) {
	var now clock.Instant
	if kind == stmtcache.AutoPrepare {
		now = s.shared.Clock.Now() // Only these entries have a maximum age.
	}
	if kind == stmtcache.Reprepare || kind == stmtcache.AutoPrepare {
		if entry := s.stmts.Take(query, kind, signature, now); entry != nil {
			return entry, nil
		}
	}
	sentQuery := query
	if kind != stmtcache.Uncached {
		if err := s.closeStaleStmts(query, kind); err != nil {
			return nil, err
		}
	} else if s.dialect.SharesStatements && s.stmts.Find(query) != nil {
		sentQuery += " " // See disambiguateAdHoc.
	}
	entry, err := s.stmts.Prepare(query, kind, now, func() (driver.Stmt, error) { return s.prepareOnDriver(ctx, sentQuery) })
	if err != nil {
		return nil, err
	}
	entry.Effect = s.shared.effects.ScanEffect(query)
	if kind != stmtcache.Uncached && s.dialect.LeavesRowsUnread {
		entry.LeftActiveByExec = sqltext.MayReturnRows(query)
		if sqltext.HasPrepareSideEffects(query) {
			entry.MarkUncacheable()
		}
	}
	return entry, nil
}

// disambiguateAdHoc returns the SQL to send for an ad hoc call. pgx would execute
// a cached statement with the same SQL, whose sql.Stmt may be closed, so trailing
// spaces are added. Their number varies, or pgx's own cache would reuse the
// parameter types of an earlier call that, under database/sql, it would never have seen.
func (s *Session) disambiguateAdHoc(query string, args []driver.NamedValue) string {
	if !s.dialect.SharesStatements || s.stmts.IsEmpty() {
		return query
	}
	if entry := s.stmts.Find(query); entry != nil {
		return query + strings.Repeat(" ", entry.NextVariant())
	}
	if slices.ContainsFunc(args, dialect.RewritesQuery) {
		return query + " "
	}
	return query
}

// closeStaleStmts closes the old statements for query, which a driver may return
// from a new Prepare. It does nothing while rows are open: MySQL accepts no other command then.
func (s *Session) closeStaleStmts(query string, kind stmtcache.Kind) error {
	if len(s.borrow.rows) > 0 {
		return nil
	}
	if err := s.stmts.CloseQuery(query, kind == stmtcache.InitialPrepare); err != nil && s.closeReason == Reusable {
		if s.recordResult(context.Background(), err); s.closeReason != Reusable {
			return driver.ErrBadConn // The caller's statement has not been sent, so it may be retried.
		}
	}
	return nil
}

// closeCachedStmts closes every statement that is not in use.
func (s *Session) closeCachedStmts(ctx context.Context) {
	s.stmts.InvalidateAll()
	if s.stmts.EvictExpired(0); len(s.borrow.rows) == 0 {
		s.closePendingStmts(func() bool { return ctx.Err() == nil })
	}
}

// prepareOnDriver retries once if cached statements caused the failure. That is
// safe because nothing has been executed.
func (s *Session) prepareOnDriver(ctx context.Context, query string) (driver.Stmt, error) {
	s.markCallStart(statementCall)
	prepared, err := drivercall.Prepare(ctx, s.conn, query)
	class := s.recordContextResult(ctx, err)
	if class != dialect.TooManyStatements && class != dialect.NameTaken || !s.stmts.IsEnabled() {
		return prepared, err
	}
	// Behind PgBouncer, one connection's cached statements collide with another's names.
	if class == dialect.NameTaken && s.shared.queries.Disable() {
		s.shared.Log.Log(slog.LevelWarn, "pool: server sessions are shared, as by PgBouncer, so the statement cache is now disabled; set WithStatementCache(0)")
	}
	s.shared.queries.InvalidateAll()
	s.shared.Pool.CleanUpIdleConns(ctx)
	s.closeCachedStmts(ctx)
	isTxAborted := class == dialect.NameTaken && (s.Activity.inTx.Load() || s.rawTx.isOpen) // PostgreSQL aborts it at any error.
	if isTxAborted || ctx.Err() != nil || s.closeReason != Reusable {
		return nil, err
	}
	s.markCallStart(statementCall)
	prepared, err = drivercall.Prepare(ctx, s.conn, query)
	s.recordContextResult(ctx, err)
	return prepared, err
}
