package session

import (
	"context"
	"database/sql/driver"
	"errors"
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
	switch site {
	case caller.Reprepare:
		st.kind = stmtcache.Reprepare
	case caller.DBPrepare:
		st.kind = stmtcache.InitialPrepare
	default:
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
	h.wasPrepared = site != caller.DBPrepare
	return st, nil
}

var errBatchOutsideTx = errors.New("pool: the statement was not executed: on this driver only Commit sends " +
	"its rows; execute it through Tx.Stmt")

// bind gives st a driver statement on s, for the rest of the borrow at most.
func (st *stmt) bind(ctx context.Context, s *Session) (err error) {
	s.Activity.lastSQL.Store(&st.query)
	if s.dialect.PrepareOpensBatch && st.kind == stmtcache.Reprepare && !s.Activity.inTx.Load() {
		return errBatchOutsideTx
	}
	st.entry, err = s.takeOrPrepare(ctx, st.query, st.kind, 0)
	if err != nil {
		return err
	}
	st.index = int32(len(s.borrow.stmts))
	s.borrow.stmts = append(s.borrow.stmts, st)
	if st.kind != stmtcache.InitialPrepare {
		return nil
	}

	st.kind = stmtcache.Reprepare
	s.shared.hasStmts.Store(true)
	for _, member := range st.handle.listOtherMembers() {
		member.queries.RecordPrepare(st.query)
	}
	if s.dialect.PrepareOpensBatch {
		st.returnToCache(s, 0)
		return s.commitEmptyBatch(ctx)
	}
	return nil
}

// commitEmptyBatch frees the connection from the batch that sql.DB.Prepare has opened. A rollback
// would close the connection, and with it the session.
func (s *Session) commitEmptyBatch(ctx context.Context) error {
	batch, err := drivercall.Begin(ctx, s.conn, driver.TxOptions{})
	if err == nil {
		err = batch.Commit()
	}
	s.recordContextResult(ctx, err)
	return err
}

func (s *Session) takeOrPrepare(
	ctx context.Context, query string, kind stmtcache.Kind, signature stmtcache.ArgSignature,
) (*stmtcache.Entry, error) {
	var now clock.Instant
	if kind == stmtcache.AutoPrepare {
		now = s.shared.Clock.Now() // Only these entries have a maximum age.
	}
	if kind == stmtcache.Reprepare || kind == stmtcache.AutoPrepare {
		entry := s.stmts.Take(query, kind, signature, now)
		if entry != nil {
			return entry, nil
		}
	}
	sentQuery := query
	if kind != stmtcache.Uncached {
		if err := s.closeOldStmts(query, kind); err != nil {
			return nil, err
		}
	} else if s.dialect.SharesStatements && s.stmts.Find(query) != nil {
		sentQuery += " " // See disambiguateAdHoc.
	}
	entry, err := s.stmts.Prepare(query, kind, now, func() (driver.Stmt, error) {
		return s.prepareOnDriver(ctx, sentQuery)
	})
	if err != nil {
		return nil, err
	}
	entry.Effect = s.shared.effects.Scan(query).Effect
	if kind != stmtcache.Uncached {
		s.applyCacheRules(entry)
	}
	return entry, nil
}

// applyCacheRules records what the query of a new statement means for caching it on this driver.
func (s *Session) applyCacheRules(entry *stmtcache.Entry) {
	d, query := s.dialect, entry.Query
	entry.LeftActiveByExec = d.LeavesRowsUnread && sqltext.MayReturnRows(query)
	needsEachPrepare := d.LeavesRowsUnread && sqltext.HasPrepareSideEffects(query)
	if needsEachPrepare || d.StatementsHoldObjects && dialect.MayUseDatabaseLink(query) {
		entry.IsUncacheable = true
	}
	if !d.ParsesAtExecution {
		s.stmts.RecordParse(entry, d.PrepareRunsScript && sqltext.IsScript(query))
	}
}

// disambiguateAdHoc returns the SQL to send for an ad hoc call. pgx would execute
// a cached statement with the same SQL, whose sql.Stmt may be closed, so trailing
// spaces are added. Their number varies, or pgx's own cache would reuse the
// parameter types of an earlier call that, under database/sql, it would never have seen.
func (s *Session) disambiguateAdHoc(query string, args []driver.NamedValue) string {
	if !s.dialect.SharesStatements || s.stmts.CountQueries() == 0 {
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

// closeOldStmts closes the old statements for query, which a driver may return
// from a new Prepare. It does nothing while rows are open: MySQL accepts no other command then.
func (s *Session) closeOldStmts(query string, kind stmtcache.Kind) error {
	if len(s.borrow.rows) > 0 {
		return nil
	}
	err := s.stmts.CloseQuery(query, kind == stmtcache.InitialPrepare)
	if err == nil || s.closeReason != Reusable {
		return nil
	}
	s.recordResult(context.Background(), err)
	if s.closeReason != Reusable {
		return driver.ErrBadConn // The caller's statement has not been sent, so it may be retried.
	}
	return nil
}

// prepareOnDriver retries once if cached statements caused the failure. That is
// safe because nothing has been executed.
func (s *Session) prepareOnDriver(ctx context.Context, query string) (driver.Stmt, error) {
	s.markCallStart(statementCall)
	prepared, err := drivercall.Prepare(ctx, s.conn, query)
	class := s.recordContextResult(ctx, err)
	mayBeCausedByCache := class == dialect.TooManyStatements || class == dialect.NameTaken
	if !mayBeCausedByCache || !s.stmts.IsEnabled() {
		return prepared, err
	}
	// Behind PgBouncer, one connection's cached statements collide with another's names.
	if class == dialect.NameTaken && s.shared.queries.Disable() {
		s.shared.Log.Log(slog.LevelWarn, "pool: server sessions are shared, as by PgBouncer, "+
			"so the statement cache is now disabled; set WithStatementCache(0)")
	}
	s.emptyAllCaches(ctx)
	// PostgreSQL aborts a transaction at any error.
	isTxAborted := class == dialect.NameTaken && (s.Activity.inTx.Load() || s.rawTx.isOpen)
	if isTxAborted || ctx.Err() != nil || s.closeReason != Reusable {
		return nil, err
	}
	s.markCallStart(statementCall)
	prepared, err = drivercall.Prepare(ctx, s.conn, query)
	s.recordContextResult(ctx, err)
	return prepared, err
}
