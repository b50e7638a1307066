package session

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"sync"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/sqltext"
)

// Handle is the driver.Conn that database/sql gets. It borrows a Session,
// forwards calls to it, and returns it when its returnPolicy says so. It has
// every optional interface, whatever the driver has.
type Handle struct {
	shared *Shared // nil in a hook

	mu      sync.Mutex // held during each driver call; guards the fields below and *session
	policy  returnPolicy
	session *Session // nil while no session is borrowed
	closed  bool
	// isBroken is set if the handle closed itself while sql.DB may still reuse it.
	// Calls then return driver.ErrBadConn, so that sql.DB drops it.
	isBroken bool
	// hasRawArgs is set if CheckNamedValue has left the conversion of arguments to the next call.
	hasRawArgs bool
	// isConverting is set during that conversion, which runs the application's driver.Valuers.
	isConverting bool
	// isForStmt is set if the first Prepare is known to be for an open sql.Stmt.
	isForStmt bool
	// wasSkipped is set if the last call returned driver.ErrSkip, after which database/sql calls Prepare.
	wasSkipped bool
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

// Init prepares a zero Handle for the caller that origin describes. If it
// returns true, the caller must borrow a session now and pass it to Attach.
// Otherwise the handle borrows at its first call.
//
// Init and Attach are functions so that they stay out of the handle's public method set.
func Init(h *Handle, shared *Shared, origin Origin) (borrowsNow bool) {
	h.shared, h.isForStmt = shared, origin.WrapperID == 0 && origin.Purpose == caller.Stmt
	h.policy, borrowsNow = selectPolicy(shared, origin)
	return borrowsNow
}

// Attach gives h a session that was borrowed with ctx. It fails, and returns the
// session, if ctx asks the driver for a login of its own.
func Attach(ctx context.Context, h *Handle, s *Session) error {
	h.session = s
	err := s.shared.refuseLoginInContext(ctx)
	if err != nil {
		h.returnSession()
	}
	return err
}

func (h *Handle) borrowSession(ctx context.Context) error {
	s, err := h.shared.Pool.Borrow(ctx)
	if err != nil {
		return err
	}
	return Attach(ctx, h, s)
}

// returnSession gives the session, if any, back to the pool or to the code that runs a hook.
func (h *Handle) returnSession() {
	s := h.session
	h.session = nil
	switch {
	case s == nil:
	case s.borrow.inHook:
		s.borrow.inHook = false
	default:
		s.shared.Pool.Return(s)
	}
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

// continueCall runs call on the session already borrowed, for open rows or a transaction.
func (h *Handle) continueCall(call func(*Session) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.session == nil {
		return sql.ErrConnDone
	}
	return h.call(func() error { return call(h.session) })
}

// call wraps every use of the driver through the handle. Afterwards the policy may
// return the session. h.mu must be held.
func (h *Handle) call(call func() error) error {
	hasReturned := false
	defer func() {
		if !hasReturned {
			h.handlePanic()
		}
	}()
	err := call()
	hasReturned = true
	h.wasSkipped = drivercall.Skipped(err)
	h.policy.afterCall(h)
	return err
}

// handlePanic keeps a panic from leaking the session. It does not recover.
func (h *Handle) handlePanic() {
	wasConverting := h.isConverting
	h.isConverting, h.wasSkipped = false, false
	switch {
	case !wasConverting: // The driver may have stopped in the middle of a message.
		h.discard()
	case !h.policy.isUnderDB() || caller.ReleasesOnPanic(): // The caller will release the handle as usual.
		h.policy.afterCall(h)
	default: // The connection is intact, but database/sql will never release it.
		h.closeEarly()
	}
}

// ensureSession leaves h.session initialized for the caller with ctx. site is
// caller.Unknown if the stack has not been inspected yet.
func (h *Handle) ensureSession(ctx context.Context, site caller.CallSite) error {
	switch {
	case h.isBroken:
		return driver.ErrBadConn // Nothing has been sent, so database/sql may retry.
	case h.closed:
		return sql.ErrConnDone
	}
	if err := h.policy.ensureSession(ctx, h, site); err != nil {
		return err
	}
	if s := h.session; s.borrow.hasUndoneHooks && !s.borrow.inHook {
		return h.rerunHooks(withValuesOf(ctx, s.borrow.ctx))
	}
	return nil
}

// rerunHooks initializes the borrowed session for ctx, as if it had been returned
// and borrowed again. If a hook fails, the session is discarded.
func (h *Handle) rerunHooks(ctx context.Context) error {
	s := h.session
	err := s.changeBorrower(ctx)
	if err != nil && s.closeReason != Reusable {
		if s.closeReason == Dead {
			err = driver.ErrBadConn // The caller's own statement has not been sent.
		}
		h.discard()
	}
	return err
}

// discard closes the handle, and has the pool close the driver's connection.
func (h *Handle) discard() {
	if h.session != nil {
		h.session.MarkForClose(Discarded)
	}
	h.closeEarly()
}

// closeEarly closes the handle before database/sql has asked for that.
func (h *Handle) closeEarly() {
	h.closed, h.isBroken = true, h.isBroken || !h.closed && h.policy.canOutliveBorrow()
	h.returnSession()
}

func (h *Handle) close() {
	h.closed, h.isBroken = true, false
	h.returnSession()
}

// IsValid is called by sql.DB at every release. Under sql.DB it returns the
// session and reports false, so that sql.DB keeps no idle connection of its own.
func (h *Handle) IsValid() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.policy.validate(h)
}

// ResetSession is called by sql.DB before it gives a handle to another caller.
func (h *Handle) ResetSession(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.isBroken:
		return driver.ErrBadConn
	case h.closed:
		return sql.ErrConnDone
	}
	return h.policy.resetSession(ctx, h)
}

// Close returns the session to the pool. A second Close does nothing.
func (h *Handle) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		h.isBroken = false
		return nil
	}
	return h.policy.close(h)
}

// Ping implements driver.Pinger.
func (h *Handle) Ping(ctx context.Context) error {
	return h.startCall(ctx, caller.Unknown, func(s *Session) error {
		if !s.caps.canPing {
			return nil
		}
		s.markCallStart(pingCall)
		err := s.conn.(driver.Pinger).Ping(ctx)
		s.recordRoundTrip(ctx, err)
		return err
	})
}

// Unwrap returns the wrapped connection, or nil once the handle is closed.
// Some drivers' helper functions look for this method.
func (h *Handle) Unwrap() driver.Conn {
	conn, _ := h.unwrapDriverConn() // The method has no error result, and conn is nil on failure.
	return conn
}

// unwrapDriverConn assumes that the caller changes the session, since calls on
// the driver's connection bypass the pool.
func (h *Handle) unwrapDriverConn() (conn driver.Conn, err error) {
	err = h.startCall(noContext, caller.Conn, func(s *Session) error {
		if s.dialect.SharesStatements && !s.borrow.inHook {
			s.closeCachedStmts(noContext) // pgx would use them for the caller's own queries.
		}
		h.recordEffect(s, sqltext.UnknownEffect, nil, nil)
		s.hasState = s.hasState || h.policy.isUnderDB() // sql.Conn.Raw is how pgx users LISTEN.
		conn = s.conn
		return nil
	})
	return conn, err
}

// handleEmbedder is a Handle, or the root package's struct that embeds one.
type handleEmbedder interface{ getHandle() *Handle }

func (h *Handle) getHandle() *Handle { return h }

// DriverConn unwraps raw through handles, and through wrappers above and below them.
func DriverConn(raw any) (driver.Conn, error) {
	conn, ok := raw.(driver.Conn)
	if !ok {
		return nil, fmt.Errorf("pool: DriverConn needs the connection from sql.Conn.Raw, not %T", raw)
	}
	for {
		var next driver.Conn
		if handle, ok := conn.(handleEmbedder); ok {
			var err error
			if next, err = handle.getHandle().unwrapDriverConn(); err != nil {
				return nil, err
			}
		} else {
			next = dialect.UnwrapConn(conn)
		}
		if next == nil {
			return conn, nil
		}
		conn = next
	}
}
