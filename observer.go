package pool

import (
	"context"
	"strconv"
	"time"
)

// Observer receives a pool's events. Any field may be nil.
//
// The functions run without the pool's mutex, concurrently, on callers'
// goroutines and on the pool's own. They should be fast, and must not borrow
// from the pool. A panic in one is logged and otherwise ignored.
type Observer struct {
	// Start is called once, during construction and before any other event. An
	// error is treated as an invalid option.
	Start func(*Connector) error
	// Stop is called when the pool is closed, if Start did not fail. Connections
	// that are still borrowed cause events after it.
	Stop func()

	// Dial is called when a dial and its connect hooks have ended.
	Dial func(DialEvent)
	// Wait is called when a caller that found no connection ready stops waiting.
	Wait func(WaitEvent)
	// Borrow is called for every attempt to borrow, with or without a wait.
	Borrow func(BorrowEvent)
	// Return is called when a connection is returned.
	Return func(ReturnEvent)
	// Check is called when a ping or check query started by the pool has ended.
	Check func(CheckEvent)
	// Close is called when a connection has been closed.
	Close func(CloseEvent)
}

// DialEvent describes one attempt to open a connection.
type DialEvent struct {
	ConnID   uint64 // identifies the connection within its pool
	Duration time.Duration
	Err      error
}

// WaitEvent describes a wait for a connection to be returned, opened or checked.
type WaitEvent struct {
	Context  context.Context // the caller's
	Duration time.Duration
	Err      error
}

// BorrowEvent describes one attempt to borrow.
type BorrowEvent struct {
	Context  context.Context // the caller's
	ConnID   uint64          // 0 if Err is set
	Duration time.Duration   // with any wait, session reset and borrow hooks
	Err      error
}

// ReturnEvent describes the end of a borrow.
type ReturnEvent struct {
	Context  context.Context // the borrower's, which may have ended
	ConnID   uint64
	Duration time.Duration // how long the connection was held
}

// CheckEvent describes one health check or keepalive.
type CheckEvent struct {
	ConnID   uint64
	Duration time.Duration
	Err      error
}

// CloseEvent describes the closing of a connection.
type CloseEvent struct {
	ConnID   uint64
	Reason   CloseReason
	HookErr  error // the error of the hook whose failure closed the connection, or nil
	Duration time.Duration
	Err      error // from the driver's Close
}

// CloseReason is why a connection was closed.
type CloseReason uint8

// The reasons for closing a connection.
const (
	ClosedIdle      CloseReason = iota // the idle timeout
	ClosedForAge                       // the max lifetime
	ClosedDead                         // a fatal error or a failed check
	ClosedSuspect                      // it may have been dead, and the driver cannot ping
	ClosedReadOnly                     // its server no longer accepts writes
	ClosedDiscarded                    // a cancellation, an open transaction or a panic left it unusable
	ClosedByHook                       // a hook failed
	ClosedByRefresh                    // Refresh, RotateConnector or RotateDSN
	ClosedByResize                     // SetMaxSize
	ClosedWithPool                     // Close or Shutdown
)

var closeReasonNames = [...]string{
	"idle", "age", "dead", "suspect", "read_only", "discarded", "hook", "refresh", "resize", "pool_closed",
}

// String returns a name suitable for a metric label.
func (r CloseReason) String() string {
	if int(r) < len(closeReasonNames) {
		return closeReasonNames[r]
	}
	return "CloseReason(" + strconv.Itoa(int(r)) + ")"
}

// WithObserver attaches an observer. Several are called in order.
func WithObserver(o Observer) Option {
	return func(c *config) { c.observers = append(c.observers, o) }
}

type event interface {
	DialEvent | WaitEvent | BorrowEvent | ReturnEvent | CheckEvent | CloseEvent
}

// emit passes e to the given field of each observer. p.mu must not be held.
func (p *pool) emit[E event](field func(*Observer) func(E), e E) {
	for i := range p.cfg.observers {
		if handle := field(&p.cfg.observers[i]); handle != nil {
			_ = p.log.CallWithRecover("an observer", func() error { // A panic is logged.
				handle(e)
				return nil
			})
		}
	}
}
