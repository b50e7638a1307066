package session

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/stmtcache"
)

// stmt is the driver.Stmt that database/sql gets: a query that is bound to one of
// the driver's statements for at most one borrow. An execution after that binds
// it again. The handle's mutex guards it.
type stmt struct {
	handle *Handle
	query  string
	entry  *stmtcache.Entry // nil while it is not bound
	index  int32            // in borrowState.stmts

	openRowsCount int32
	kind          stmtcache.Kind
	isOnConn      bool // a sql.Conn or sql.Tx prepared it
	hasOption     bool // the driver's statement has consumed an argument as an option, as godror's do
	isClosed      bool
}

var _ interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
	driver.NamedValueChecker
} = (*stmt)(nil)

var errStmtClosed = errors.New("pool: the statement is closed")

// isShared reports whether st is for a sql.Stmt from sql.DB.Prepare.
func (st *stmt) isShared() bool {
	return st.kind == stmtcache.InitialPrepare || st.kind == stmtcache.Reprepare
}

// startCall is Handle.startCall for an execution.
func (st *stmt) startCall(ctx context.Context, call func(*Session) error) error {
	h := st.handle
	h.mu.Lock()
	defer h.mu.Unlock()
	if st.isClosed && !h.isClosed {
		return errStmtClosed
	}
	site := caller.Unknown
	if !h.isDirect && h.maySwitchSession() {
		site = st.detectSite()
	}
	return h.call(func() error {
		if err := h.ensureSession(ctx, site); err != nil {
			return err
		}
		return call(h.session)
	})
}

// isBound reports whether the driver's statement may be called. The handle's mutex must be held.
func (st *stmt) isBound() bool { return st.entry != nil && st.handle.session != nil }

// canCheckArgs reports whether the next execution will use the driver's statement that st has now.
func (st *stmt) canCheckArgs() bool { return st.entry != nil && !st.handle.maySwitchSession() }

// NumInput returns -1 unless canCheckArgs. The execution then checks the count.
func (st *stmt) NumInput() int {
	h := st.handle
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasRawArgs = !st.canCheckArgs()
	if h.hasRawArgs {
		return -1
	}
	return st.entry.Stmt.NumInput()
}

// CheckNamedValue leaves the conversion to the execution unless canCheckArgs.
func (st *stmt) CheckNamedValue(arg *driver.NamedValue) error {
	h := st.handle
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasRawArgs = !st.canCheckArgs()
	if h.hasRawArgs {
		return nil
	}
	err := h.checkArg(st.entry.Stmt, arg)
	if errors.Is(err, driver.ErrRemoveArgument) {
		st.recordOption()
	}
	return err
}

func (st *stmt) convertArgs(rawArgs []driver.NamedValue) ([]driver.NamedValue, error) {
	args, err := st.handle.convertArgs(st.entry.Stmt, rawArgs)
	if len(args) < len(rawArgs) {
		st.recordOption()
	}
	if expected := st.entry.Stmt.NumInput(); err == nil && expected >= 0 && expected != len(args) {
		err = fmt.Errorf("sql: expected %d arguments, got %d", expected, len(args))
	}
	return args, err
}

// recordOption keeps an option that is stored on the driver's statement from reaching another sql.Stmt.
func (st *stmt) recordOption() {
	if _, hasChecker := st.entry.Stmt.(driver.NamedValueChecker); hasChecker {
		st.hasOption = true
		if !st.handle.session.stmts.HasSingleOwner(st.entry) {
			st.entry.IsUncacheable = true
		}
	}
}

func (st *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return st.ExecContext(noContext, drivercall.Named(args))
}

func (st *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return st.QueryContext(noContext, drivercall.Named(args))
}

func (st *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = st.startCall(ctx, func(s *Session) error {
		result, err = st.exec(ctx, s, args)
		return err
	})
	return result, err
}

func (st *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (result driver.Rows, err error) {
	err = st.startCall(ctx, func(s *Session) error {
		result, err = st.queryRows(ctx, s, args)
		return err
	})
	return result, err
}

func (st *stmt) exec(ctx context.Context, s *Session, args []driver.NamedValue) (driver.Result, error) {
	defer st.releaseIfDone()
	args, err := st.beforeExecution(ctx, s, args)
	if err != nil {
		return nil, err
	}
	if st.entry.LeftActiveByExec {
		st.entry.IsUncacheable = true
	}
	s.markCallStart(statementCall)
	result, err := drivercall.ExecStmt(ctx, st.entry.Stmt, args)
	st.afterExecution(ctx, s, err)
	return s.detachResult(result, err)
}

func (st *stmt) queryRows(ctx context.Context, s *Session, args []driver.NamedValue) (driver.Rows, error) {
	defer st.releaseIfDone()
	args, err := st.beforeExecution(ctx, s, args)
	if err != nil {
		return nil, err
	}
	s.markCallStart(statementCall)
	inner, err := drivercall.QueryStmt(ctx, st.entry.Stmt, args)
	st.afterExecution(ctx, s, err)
	if err != nil {
		return nil, err
	}
	if s.dialect.RetainsLOBs && hasLOBColumn(inner) {
		st.entry.IsUncacheable = true
	}
	st.openRowsCount++
	return st.handle.openRows(ctx, s, inner, st), nil
}

func hasLOBColumn(rows driver.Rows) bool {
	if typed, ok := rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		for i := range rows.Columns() {
			if dialect.IsLOBColumn(typed.ColumnTypeDatabaseTypeName(i)) {
				return true
			}
		}
	}
	return false
}

// beforeExecution binds st and converts args, if that has not been done yet.
func (st *stmt) beforeExecution(
	ctx context.Context, s *Session, args []driver.NamedValue,
) (_ []driver.NamedValue, err error) {
	hasRawArgs := st.handle.hasRawArgs || st.entry == nil
	st.handle.hasRawArgs = false
	if st.entry == nil {
		err = st.bind(ctx, s)
	} else if s.Activity.lastSQL.Load() != &st.query {
		s.Activity.lastSQL.Store(&st.query)
	}
	if err == nil && hasRawArgs {
		args, err = st.convertArgs(args)
	}
	if err == nil && st.kind != stmtcache.Uncached {
		err = st.matchArgTypes(ctx, s, args)
	}
	if err != nil {
		return nil, err
	}
	if s.dialect.RetainsLOBs && slices.ContainsFunc(args, stmtcache.IsLOB) {
		st.entry.IsUncacheable = true
	}
	st.entry.RecordExecution()
	s.stmts.RecordParse(st.entry, false) // See dialect.Server.ParsesAtExecution.
	if err := s.checkRawTx(st.entry.Effect, st); err != nil {
		return nil, err
	}
	s.recordStatementStart(st.entry.Effect)
	s.unblockDDL(ctx, st.entry.Effect)
	return args, nil
}

// matchArgTypes replaces a statement that has been executed with other argument
// types. They were not known when it was taken from the cache.
func (st *stmt) matchArgTypes(ctx context.Context, s *Session, args []driver.NamedValue) error {
	// A query's only sql.Stmt sees the effect of its own earlier types, as under database/sql.
	for s.dialect.CachesValueTypes && st.entry.RecordArgTypes(args) && !s.stmts.HasSingleOwner(st.entry) {
		st.entry.IsUncacheable = true
		if err := st.replaceEntry(ctx, s, 0); err != nil {
			return err
		}
	}
	if !s.dialect.CachesArgumentTypes {
		return nil
	}
	signature := stmtcache.ComputeArgSignature(args)
	switch {
	case st.entry.ArgSignature == 0 || st.entry.ArgSignature == signature:
	case st.hasOption || st.openRowsCount > 0:
		st.entry.IsUncacheable = true
	default:
		if err := st.replaceEntry(ctx, s, signature); err != nil {
			return err
		}
	}
	st.entry.ArgSignature = signature
	return nil
}

func (st *stmt) replaceEntry(ctx context.Context, s *Session, signature stmtcache.ArgSignature) error {
	entry, err := s.takeOrPrepare(ctx, st.query, st.kind, signature)
	if err != nil {
		return err
	}
	s.stmts.Put(st.entry, s.shared.Clock.Now())
	st.entry = entry
	return s.closeOldStmts(st.query, st.kind) // An uncacheable one may hold a database link.
}

func (st *stmt) afterExecution(ctx context.Context, s *Session, err error) {
	class := s.recordRoundTrip(ctx, err)
	if err != nil {
		st.recordFailure(s, class)
	}
	st.handle.recordEffect(s, st.entry.Effect, st, err)
}

func (st *stmt) recordFailure(s *Session, class dialect.Class) {
	if class == dialect.Stale {
		s.shared.queries.Invalidate(st.query)
	}
	if st.kind == stmtcache.AutoPrepare && st.entry != nil {
		st.recordAutoPrepareFailure(s, class)
	}
}

// Close does nothing after the borrow, which is when database/sql closes the
// statements of sql.DB.Prepare. By then they are in the cache.
func (st *stmt) Close() error {
	h := st.handle
	h.mu.Lock()
	defer h.mu.Unlock()
	st.isClosed = true
	if !st.isBound() {
		return nil
	}
	return h.call(st.close)
}

func (st *stmt) close() error {
	s := st.handle.session
	switch {
	case st.entry == nil:
	case st.kind != stmtcache.Uncached && st.openRowsCount == 0 && !st.entry.IsUncacheable:
		st.returnToCache(s, s.shared.Clock.Now())
	default:
		err := s.stmts.Close(st.unbind(s))
		s.recordResult(context.Background(), err)
		return err
	}
	return nil
}

// releaseIfDone caches the statement of an ad hoc call as soon as it has no open rows. Nothing closes it.
func (st *stmt) releaseIfDone() {
	if st.kind == stmtcache.AutoPrepare && st.entry != nil && st.openRowsCount == 0 {
		s := st.handle.session
		st.returnToCache(s, s.shared.Clock.Now())
	}
}

func (st *stmt) returnToCache(s *Session, now clock.Instant) { s.stmts.Put(st.unbind(s), now) }

// unbind removes st from borrowState.stmts by swapping it with the last element.
func (st *stmt) unbind(s *Session) *stmtcache.Entry {
	bound, entry := s.borrow.stmts, st.entry
	last := len(bound) - 1
	bound[last].index = st.index
	bound[st.index] = bound[last]
	s.borrow.stmts = slices.Delete(bound, last, last+1)
	st.entry = nil
	st.openRowsCount = 0
	st.hasOption = false
	return entry
}
