package session

import (
	"context"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/sqltext"
	"github.com/pool/pool/internal/stmtcache"
)

// maxInlineStmtCloses is how many evicted statements a borrower without a deadline
// closes itself. More are left to RunCleanup, or one ALTER would delay its caller
// by a round trip for every cached statement.
const maxInlineStmtCloses = 2

// borrowState is what the current borrower has opened on a session, and done to it.
type borrowState struct {
	ctx   context.Context // the borrower's; nil once the return hooks have run
	stmts []*stmt         // bound statements, unordered
	rows  []*rows

	result     BorrowResult
	lastEffect sqltext.Effect // of the borrower's last statement
	callCount  int            // see isDueToReturn
	rerouteAt  clock.Instant  // see Handle.isDueToReroute
	ddl        ddlScope

	inHook             bool
	hasUndoneHooks     bool // a rollback or an earlier caller may have undone the hooks, which must run again
	changedNames       bool // name resolution may have changed, or may change at a rollback
	leftState          bool // the borrower has run a stateful statement
	ownsRawTx          bool // the raw transaction is rolled back at the return
	isInWrapperTx      bool // the raw transaction is a sql.Tx, which a wrapper has begun with SQL
	disabledAutocommit bool // the connection is closed at the return
}

// BorrowResult is what the pool needs to know about a borrow that has ended.
type BorrowResult struct {
	HadRoundTrip bool // the server responded
	Wrote        bool // it accepted a write
	RefusedWrite bool // it refused a write as read-only, although the session had not asked for that
	BadConn      bool // the borrower got driver.ErrBadConn, after which database/sql retries
	HookFailed   bool // a return hook failed on a healthy connection

	KeyHits, KeySwitches int32
}

// BeginBorrow initializes the session for a borrower with ctx and the session key
// key. If it fails, the session is marked for closing.
func (s *Session) BeginBorrow(ctx context.Context, key string) error {
	s.borrow.ctx = ctx
	if s.needsFirstReset {
		if err := s.RunFirstReset(ctx); err != nil {
			return err
		}
	}
	return s.initSession(ctx, key)
}

// BorrowContext returns the borrower's context, or nil if the borrow state has been cleared.
func (s *Session) BorrowContext() context.Context { return s.borrow.ctx }

// HasOpenResources reports whether any rows, statement or driver.Tx is open.
func (s *Session) HasOpenResources() bool { return len(s.borrow.stmts) > 0 || s.hasRowsOrTx() }

// hasRowsOrTx reports whether database/sql has certainly not released the connection.
func (s *Session) hasRowsOrTx() bool { return len(s.borrow.rows) > 0 || s.isInTx() }

// isInTx reports whether a sql.Tx or driver.Tx is open.
func (s *Session) isInTx() bool { return s.Activity.inTx.Load() || s.borrow.isInWrapperTx }

// EndBorrow cleans up after the borrower, as far as that cannot delay it beyond
// its deadline. It returns the time afterwards. If needsCleanup is true, the pool
// must call RunCleanup on another goroutine.
func (s *Session) EndBorrow(now clock.Instant) (_ clock.Instant, needsCleanup bool) {
	ctx := s.borrow.ctx
	err := s.shared.Log.CallWithRecover("returning a connection", func() error {
		s.inspectAtReturn(now)
		if s.closeReason != Reusable || !s.hasReturnWork() && s.stmts.CountPendingClose() == 0 {
			return nil
		}
		if ctx.Err() == nil {
			s.runReturnWorkWithTimeout(ctx, s.shared.CleanUpTimeout)
		}
		// driver.Stmt.Close takes no context, so it could overrun a deadline.
		_, hasDeadline := ctx.Deadline()
		hasTime := !hasDeadline && ctx.Err() == nil
		if !s.IsNetworked() || hasTime && s.stmts.CountPendingClose() <= maxInlineStmtCloses {
			s.closePendingStmts(func() bool { return true })
		}
		now = s.shared.Clock.Now()
		needsCleanup = s.hasReturnWork() || s.stmts.CountPendingClose() > 0
		return nil
	})
	if err != nil {
		s.MarkForClose(Discarded)
	}
	return now, needsCleanup && s.closeReason == Reusable
}

// inspectAtReturn caches the bound statements, and decides whether the session can be reused.
func (s *Session) inspectAtReturn(now clock.Instant) {
	s.finishDDL()
	s.returnStmtsToCache(now)
	s.stmts.EvictExpired(now)
	if s.hasRowsOrTx() || s.borrow.disabledAutocommit || s.isUnusable && now >= s.keepUnusableUntil {
		s.MarkForClose(Discarded)
	}
	s.validate(s.borrow.ctx)
}

func (s *Session) returnStmtsToCache(now clock.Instant) {
	for len(s.borrow.stmts) > 0 {
		s.borrow.stmts[len(s.borrow.stmts)-1].returnToCache(s, now)
	}
}

// hasReturnWork reports whether a rollback or the return hooks have yet to run.
func (s *Session) hasReturnWork() bool {
	return s.borrow.ctx != nil && (len(s.shared.ReturnHooks) > 0 || s.borrow.ownsRawTx)
}

func (s *Session) runReturnWorkWithTimeout(ctx context.Context, timeout time.Duration) {
	if s.hasReturnWork() && timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	s.runReturnWork(ctx)
}

func (s *Session) runReturnWork(ctx context.Context) {
	if !s.hasReturnWork() {
		return
	}
	if s.borrow.ownsRawTx {
		if err := s.rollBackRawTx(ctx); err != nil {
			s.MarkForClose(Discarded)
		}
	}
	if s.closeReason == Reusable {
		if len(s.shared.ReturnHooks) > 0 {
			s.invalidateKey() // They undo the borrow hooks.
		}
		wasHealthy := s.health == healthy
		err := s.runHooks(ctx, "return", s.shared.ReturnHooks)
		s.borrow.result.HookFailed = err != nil && wasHealthy && ctx.Err() == nil && s.closeReason == HookFailed
	}
	s.validate(ctx)
	s.borrow.ctx = nil
}

// RunCleanup does what EndBorrow has left, or what is due at NextMaintenanceAt. It
// closes as many statements as the last borrow prepared, and at least one, so
// that they cannot accumulate. It closes more while hasTime returns true.
func (s *Session) RunCleanup(ctx context.Context, hasTime func() bool) {
	s.runReturnWork(ctx)
	s.stmts.EvictExpired(s.shared.Clock.Now())
	requiredCount := max(1, s.stmts.Counts().Misses)
	deadline := s.shared.Clock.Now().DeadlineAfter(s.shared.CleanUpTimeout / 2)
	s.closePendingStmts(func() bool {
		requiredCount--
		return requiredCount >= 0 && s.shared.Clock.Now() < deadline || hasTime()
	})
}

func (s *Session) closePendingStmts(shouldContinue func() bool) {
	for s.closeReason == Reusable && s.stmts.CountPendingClose() > 0 && shouldContinue() {
		s.recordResult(context.Background(), s.stmts.CloseOnePending())
	}
}

// NextMaintenanceAt returns when an idle session next needs RunCleanup.
func (s *Session) NextMaintenanceAt() clock.Instant { return s.stmts.NextMaintenanceAt() }

// TakeBorrowResult returns the outcome of the last borrow or cleanup, and clears the borrow state.
func (s *Session) TakeBorrowResult() (BorrowResult, stmtcache.Counts) {
	result := s.borrow.result
	s.clearBorrowState()
	return result, s.stmts.TakeCounts()
}

// clearBorrowState keeps the capacity of the slices for the next borrow.
func (s *Session) clearBorrowState() {
	s.finishDDL()
	s.borrow = borrowState{stmts: s.borrow.stmts, rows: s.borrow.rows}
}
