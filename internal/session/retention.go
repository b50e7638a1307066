package session

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/pool/pool/internal/caller"
)

// If a wrapper hides IsValid, as most tracing libraries do, sql.DB retains the handle after its use, and
// gives it to one caller after another. The rules in this file then end a borrow without a Close. None of
// them moves a caller to another session unnoticed: that caller gets driver.ErrBadConn, and sql.DB retries.

// reclaimDelay is how long a retained handle keeps an unused connection. It must exceed the pause between
// the statements that a wrapper sends for one caller.
const reclaimDelay = 50 * time.Millisecond

// minCallsBeforeYield is how many calls a borrow serves before a waiter can end it. Each such end costs one
// of a caller's three attempts, so it must be rare.
const minCallsBeforeYield = 32

var errNoConnectStatements = errors.New("pool: the call was not sent: its connection has not had the statements " +
	"that the wrapper sends in Connect; send them with WithConnectHook, or call SetMaxIdleConns(0) on the sql.DB")

// callerKind is how long the caller of a handle needs its session.
type callerKind uint8

const (
	unknownCaller callerKind = iota // until further notice: it is a wrapper's own call, or has no frame of sql.DB
	dbCaller                        // for one call on the sql.DB or a sql.Stmt
	connCaller                      // until its sql.Conn is closed, which the pool does not see
)

// trackCaller ends the borrow if the call at site shows a new caller, or if the session cannot serve it.
func (h *Handle) trackCaller(ctx context.Context, site caller.CallSite) {
	if h.session != nil && h.session.hasRowsOrTx() {
		return
	}
	if site == caller.Unknown {
		site = caller.DetectCallSite()
	}
	previous := h.lastCaller
	switch {
	case site == caller.Tx: // A wrapper's own call, after the commit. Its failure would fail a committed sql.Tx.
		return
	case site.IsOnDB():
		h.lastCaller = dbCaller
	case site.IsOnConn():
		h.lastCaller = connCaller
	default:
		h.lastCaller = unknownCaller
	}
	h.isUnderDB = h.isUnderDB || site != caller.Unknown
	h.isInConnect = !h.isReused && (site == caller.DBConnect || site == caller.Opener)

	hasChangedKind := h.lastCaller != unknownCaller && h.lastCaller != previous
	isInWrappersReset := site == caller.DBConnect
	isNewCaller := hasChangedKind || isInWrappersReset || site == caller.DBPing
	switch {
	case previous != unknownCaller && isNewCaller:
		h.endBorrowForNewCaller()
	case h.session == nil:
	case previous == dbCaller && h.hasNewMark(ctx):
		h.endBorrowForNewCaller()
	case previous == dbCaller && (h.isDueToReturn() || h.isDueToReroute(ctx)):
		h.interrupt()
	}
}

// isDueToReturn reports whether the session must not serve another call before its return. Under steady
// load, a wrapper that also hides ResetSession would otherwise keep it after a rotation or a failover, and
// keep it from the callers that wait.
func (h *Handle) isDueToReturn() bool {
	if h.wasSkipped || h.wasPrepared {
		return false // The same caller's statement follows, perhaps in sql.DB's last attempt.
	}
	s := h.session
	s.borrow.callCount++
	if s.borrow.ownsRawTx || s.borrow.result.RefusedWrite {
		return true
	}
	// The call may be a wrapper's own, after its caller's write. sql.DB would then repeat that write.
	mayHaveCommitted := s.borrow.lastEffect != 0 && s.closeReason == Reusable && !s.rawTx.isOpen
	canYield := s.borrow.callCount >= minCallsBeforeYield
	return (canYield || !mayHaveCommitted) && h.shared.Pool.IsDueToReturn(s, canYield)
}

// adoptCaller prepares the borrow for a call on the sql.DB, which may be from a new caller with the same key.
func (s *Session) adoptCaller(ctx context.Context) {
	if ctx != noContext {
		s.borrow.ctx = ctx // The caller that began the borrow may have left, and cancelled its context.
	}
	if s.keyState == keyInvalid {
		s.borrow.hasUndoneHooks = true
	}
}

// ResetSession is called by sql.DB before it gives a retained handle to another caller. It does not report
// driver.ErrBadConn to have the handle closed, because that would use up sql.DB's three attempts.
func (h *Handle) ResetSession(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isClosed {
		return sql.ErrConnDone
	}
	h.lastCaller = unknownCaller
	h.endBorrowForNewCaller()
	h.borrowContext = ctx
	// sql.DB retries a refusal here, but not at the first call of a sql.Conn. After a failed borrow, that call
	// borrows again and returns the error.
	if h.hasConnectStatements && h.borrowAtCall(ctx) == nil {
		return h.checkConnectStatements()
	}
	return nil
}

// checkConnectStatements refuses a session that lacks the statements of the wrapper's Connect, such as a
// SET. sql.DB then retries with another Connect, which sends them.
func (h *Handle) checkConnectStatements() error {
	if h.hasConnectStatements && !h.session.hasConnectStatements {
		return h.refuse(errNoConnectStatements)
	}
	return nil
}

// endBorrowForNewCaller lets the next call borrow again.
func (h *Handle) endBorrowForNewCaller() {
	h.detachBorrower()
	h.returnSession()
	h.isInterrupted = false
	h.isReused = true
	h.borrowContext = nil
	if h.router != nil {
		h.shared = nil
	}
}

// scheduleReclaim runs after each call. It never schedules for a sql.Conn or an unknown caller, which may
// still need the session.
func (h *Handle) scheduleReclaim() {
	switch {
	case h.isDirect || h.session == nil:
	case h.lastCaller != dbCaller:
		h.session.Activity.setMayBeRetained(h.isUnderDB)
	case !h.session.hasRowsOrTx():
		if h.reclaimTimer == nil {
			h.reclaimTimer = time.AfterFunc(math.MaxInt64, h.reclaim) // reclaim must not run before this assignment.
		}
		h.reclaimTimer.Reset(reclaimDelay)
	}
}

func (h *Handle) reclaim() {
	// Blocking on the mutex for a whole driver call would stop the clock of a synctest bubble.
	if !h.mu.TryLock() {
		h.reclaimTimer.Reset(reclaimDelay)
		return
	}
	defer h.mu.Unlock()
	if h.session == nil || h.lastCaller != dbCaller || h.session.hasRowsOrTx() {
		return
	}
	hasLaterCall := h.reclaimTimer.Stop() // A call has ended, and set the timer, since it fired.
	if hasLaterCall {
		h.reclaimTimer.Reset(reclaimDelay)
		return
	}
	h.detachBorrower()
	h.interrupt()
}

// detachBorrower precedes a return that the borrower does not wait for. The return hooks then run in the
// background, as after a cancellation, and cannot block the handle's next caller beyond its deadline.
func (h *Handle) detachBorrower() {
	if s := h.session; s != nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(s.borrow.ctx))
		cancel()
		s.borrow.ctx = ctx
	}
	h.logRetention()
}

func (h *Handle) logRetention() {
	if h.isUnderDB && h.shared != nil && h.shared.isRetentionLogged.CompareAndSwap(false, true) {
		h.shared.Log.Log(slog.LevelInfo, "pool: sql.DB keeps connections after their use, because a wrapper "+
			"hides IsValid; SetMaxIdleConns(0) on the sql.DB returns them at once, which is faster")
	}
}
