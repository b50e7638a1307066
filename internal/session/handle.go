package session

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"time"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/drivercall"
)

// Handle is the driver.Conn that database/sql gets. Open borrows a Session, and Close returns it. The end
// of a call never ends a borrow, because a wrapper may send several statements for one caller.
//
// A Handle has every optional interface, whatever the driver has. key.go compares each call's session key
// with the borrow's, and retention.go handles a wrapper under which sql.DB keeps the handle after its use.
type Handle struct {
	router Router // nil unless the handle belongs to a cluster
	// isDirect is set if sql.DB called Connect with no wrapper in between. The handle then serves one caller.
	isDirect bool
	isHook   bool // the session belongs to another borrower, for which a hook is running

	mu       sync.Mutex // held during each driver call; guards the fields below and *session
	shared   *Shared    // the pool to borrow from; nil until router has chosen one
	session  *Session   // nil while no session is borrowed
	isClosed bool
	// isOnPrimary is set if shared was the primary when router chose it.
	isOnPrimary bool
	// isInterrupted is set if the pool has ended the borrow. The caller may have relied on that session,
	// so only a new caller may borrow again.
	isInterrupted bool
	// isReleased is set if sql.DB will close the handle because of the handle's last result. A Close for any
	// other reason may mean that the connection is broken.
	isReleased bool
	// isUnderDB is set once sql.DB is known to make the calls, directly or through a wrapper.
	isUnderDB bool
	// isFromOpener is set if sql.DB connected in the background, so that no caller's context reached Connect.
	isFromOpener bool
	// isForStmt is set if the first Prepare is known to be for an open sql.Stmt.
	isForStmt bool
	// wasSkipped is set if the last call returned driver.ErrSkip, after which database/sql calls Prepare.
	wasSkipped bool
	// wasPrepared is set if the last call prepared a statement that the same caller executes next.
	wasPrepared bool
	// hasRawArgs is set if CheckNamedValue last left the conversion of arguments to the call.
	hasRawArgs bool
	// isConverting is set during that conversion, which runs the application's driver.Valuers.
	isConverting bool
	// isReused is set once the handle has ended a borrow for a new caller.
	isReused bool
	// isInConnect is set if the last call outside a transaction came from a wrapper's Connect.
	isInConnect bool
	// hasConnectStatements is set if a wrapper's Connect has sent a statement, on which every later call may rely.
	hasConnectStatements bool

	lastCaller    callerKind      // of the last call outside a transaction; unknownCaller if isDirect
	borrowContext context.Context // identifies the caller while there is no session, as after ResetSession
	reclaimTimer  *time.Timer
}

var _ interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
} = (*Handle)(nil)

// Origin describes a call of Connect.
type Origin struct {
	caller.Connect
	// Context is nil for driver.Driver.Open, which takes none.
	Context context.Context
}

// ErrNestedPool is the error of a pool whose inner connector is another pool.
var ErrNestedPool = errors.New("pool: the inner connector is itself a pool; " +
	"give all the options to one pool, over the driver's own connector")

// OpenOnPool initializes a zero Handle on the pool that shared belongs to. It is a function, so that it
// stays out of the method set that callers of sql.Conn.Raw see.
func OpenOnPool(h *Handle, shared *Shared, origin Origin) error {
	h.shared = shared
	return h.open(origin)
}

func (h *Handle) open(origin Origin) error {
	h.isDirect = origin.IsDirect
	h.isFromOpener = origin.Site == caller.Opener
	h.isUnderDB = origin.Site == caller.DBConnect || h.isFromOpener
	h.isForStmt = origin.Purpose == caller.Stmt
	switch {
	case origin.Context == nil || h.isFromOpener:
		return nil // The first call borrows, with its own context. sql.DB may never use a handle from its opener.
	case !h.isDirect && isPoolDial(origin.Context):
		return ErrNestedPool
	}
	return h.borrowSession(origin.Context)
}

func (h *Handle) borrowSession(ctx context.Context) error {
	var err error
	if h.shared == nil {
		h.session, h.isOnPrimary, err = h.router.Borrow(ctx)
	} else {
		h.session, err = h.shared.Pool.Borrow(ctx)
	}
	if err != nil {
		return err
	}
	h.shared = h.session.shared
	err = h.checkBorrower(ctx)
	if err != nil {
		h.returnSession()
	}
	return err
}

// returnSession gives the session, if any, back to the pool or to the code that runs a hook.
func (h *Handle) returnSession() {
	s := h.session
	h.session = nil
	if h.reclaimTimer != nil {
		h.reclaimTimer.Stop()
	}
	switch {
	case s == nil:
	case h.isHook:
		s.borrow.inHook = false
	default:
		s.shared.Pool.Return(s)
	}
}

// interrupt ends the borrow before the caller has asked for that.
func (h *Handle) interrupt() {
	h.isInterrupted = true
	h.returnSession()
}

// discard interrupts the borrow, and has the pool close the driver's connection.
func (h *Handle) discard() {
	if h.session != nil {
		h.session.MarkForClose(Discarded)
	}
	h.interrupt()
}

// startCall runs call on a session that belongs to the caller with ctx, borrowing one if necessary.
func (h *Handle) startCall(ctx context.Context, site caller.CallSite, call func(*Session) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.call(func() error {
		if err := h.ensureSession(ctx, site); err != nil {
			return err
		}
		return call(h.session)
	})
}

// continueCall runs call on the session already borrowed, for open rows, a transaction or a hook.
func (h *Handle) continueCall(call func(*Session) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.session == nil {
		return sql.ErrConnDone
	}
	return h.call(func() error { return call(h.session) })
}

// call wraps every use of the driver through the handle. h.mu must be held.
func (h *Handle) call(call func() error) error {
	hasReturned := false
	defer func() {
		if !hasReturned {
			h.handlePanic()
		}
	}()
	hasRawArgs := h.hasRawArgs
	err := call()
	hasReturned = true
	h.hasRawArgs = hasRawArgs // The call may have been a wrapper's own, which precedes the one with those arguments.
	h.wasSkipped = drivercall.Skipped(err)
	h.wasPrepared = false
	h.scheduleReclaim()
	return err
}

// handlePanic keeps a panic or runtime.Goexit from leaking the session. It does not recover.
func (h *Handle) handlePanic() {
	wasConverting := h.isConverting
	h.isConverting = false
	h.wasSkipped = false
	switch {
	case !wasConverting: // The driver may have stopped in the middle of a message.
		h.discard()
	case h.isUnderDB && !caller.ReleasesOnPanic(): // The connection is intact, but sql.DB will never release it.
		h.interrupt()
	default:
		h.scheduleReclaim()
	}
}

// ensureSession leaves h.session initialized for the caller with ctx. site is caller.Unknown if the stack
// has not been inspected yet. After an error, the caller's statement has not been sent.
func (h *Handle) ensureSession(ctx context.Context, site caller.CallSite) error {
	if h.isClosed {
		return sql.ErrConnDone
	}
	h.isReleased = false
	if !h.isDirect {
		h.trackCaller(ctx, site)
	}
	switch {
	case h.isInterrupted && h.isDirect:
		return sql.ErrConnDone
	case h.isInterrupted:
		return driver.ErrBadConn
	case h.session == nil:
		if err := h.borrowAtCall(ctx); err != nil {
			return err
		}
	}
	if err := h.matchMember(ctx); err != nil {
		return err
	}
	if site == caller.DBPing {
		return nil // It runs no statement, and sql.DB would not retry it after a refusal.
	}
	if err := h.matchKey(ctx); err != nil {
		return err
	}
	if err := h.checkConnectStatements(); err != nil {
		return err
	}
	if h.lastCaller == dbCaller && !h.session.hasRowsOrTx() {
		h.session.adoptCaller(ctx)
	}
	return h.rerunUndoneHooks(ctx)
}

// maySwitchSession reports whether the next call could run on another session than the current one.
func (h *Handle) maySwitchSession() bool {
	s := h.session
	return s == nil || !s.hasRowsOrTx() && (!h.isDirect || s.shared.Key != nil)
}

// IsValid reports false, so that sql.DB closes the handle and keeps no idle connection of its own.
func (h *Handle) IsValid() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isReleased = true
	return false
}

// Close returns the session to the pool. A second Close does nothing.
func (h *Handle) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isClosed = true
	if h.session != nil && h.isClosingAsBad() {
		h.session.MarkForClose(Discarded)
	}
	h.returnSession()
	return nil
}

// isClosingAsBad reports whether sql.DB is closing the handle after a driver.ErrBadConn, which the pool has
// not seen if a sql.Conn.Raw callback returned it. sql.DB calls IsValid before any other Close.
func (h *Handle) isClosingAsBad() bool {
	if h.isReleased || h.isHook {
		return false
	}
	return h.isDirect || h.lastCaller != dbCaller && caller.IsDiscard()
}

// Ping implements driver.Pinger.
func (h *Handle) Ping(ctx context.Context) error {
	site := caller.Unknown
	if !h.isDirect && caller.DetectCallSite() == caller.DB {
		site = caller.DBPing
	}
	return h.startCall(ctx, site, func(s *Session) error {
		if !s.caps.canPing {
			return nil
		}
		s.markCallStart(pingCall)
		err := s.conn.(driver.Pinger).Ping(ctx)
		s.recordRoundTrip(ctx, err)
		return err
	})
}
