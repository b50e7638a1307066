package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/logging"
	"github.com/pool/pool/internal/session"
)

var (
	// ErrLimitReached matches, through [errors.Is], the error of a caller that timed out or was rejected at a
	// full pool. If its context ended the wait, the error also matches the context's error. The text gives the
	// pool's state and the option to change.
	ErrLimitReached = errors.New("pool: connection limit reached")

	// ErrClosed is returned by a pool that has been closed. If sql.DB.Close closed it, ErrClosed is wrapped
	// in an error that names the caller of that, so test for it with [errors.Is].
	ErrClosed = errors.New("pool: closed")

	errNilConnector = errors.New("pool: the inner connector is nil")
)

// ErrorClass is what a driver's error means to the pool. It decides what
// happens to the connection, and never changes the error that a caller sees.
type ErrorClass uint8

const (
	// ClassUnknown passes the error to the next classifier. If none recognizes it, the connection is checked
	// before its next borrow.
	ClassUnknown = ErrorClass(dialect.Unknown)
	// ClassOrdinary is a response from a healthy server, such as a constraint violation.
	ClassOrdinary = ErrorClass(dialect.Ordinary)
	// ClassStaleStatement drops the statement from every connection's cache.
	ClassStaleStatement = ErrorClass(dialect.Stale)
	// ClassReadOnly retires the connections, as after a failover, unless the
	// transaction asked to be read-only.
	ClassReadOnly = ErrorClass(dialect.ReadOnly)
	// ClassLoginRefused delays the following dials, so that the account is not locked.
	ClassLoginRefused = ErrorClass(dialect.LoginRefused)
	// ClassDead closes the connection, and has the others checked.
	ClassDead = ErrorClass(dialect.Dead)
)

// WithErrorClassifier adds a classifier that is called before the built-in one, which knows the common
// servers' codes and network errors. Several are called in order. [driver.ErrBadConn] is always
// [ClassDead].
func WithErrorClassifier(classify func(error) ErrorClass) Option {
	return func(c *config) {
		c.session.Classifiers = append(c.session.Classifiers, func(err error) dialect.Class {
			return dialect.Class(classify(err))
		})
		c.require(classify != nil, "WithErrorClassifier(nil)", "needs a function")
	}
}

// waitError describes a wait that got no connection. It is created under the pool's mutex, for every
// caller during overload, so it holds counts and formats its text only in Error.
type waitError struct {
	limit   string // the setting that ended a wait at a full pool; empty if the pool was not full
	waited  time.Duration
	cause   error // the context's error, if that ended the wait
	dialErr error
	// dialAge is the age of the oldest running dial, if slow dials and not the holders caused the wait.
	dialAge time.Duration

	maxSize, sizeLimit, active, idle, opening, waiting, abandoned int

	holders         *holderSnapshot // nil if limit is empty
	backgroundLimit int             // positive if the background limit, not the max size, blocked the caller
	isHookFailing   bool
}

// isCausedByDials reports whether the pool had room for the caller, but could not open a connection.
func (e *waitError) isCausedByDials() bool {
	hasRoom := e.active < e.sizeLimit && e.backgroundLimit == 0
	return hasRoom && (e.dialErr != nil || e.dialAge > 0)
}

// formatSummary returns the start of the text, which names the cause.
func (e *waitError) formatSummary() string {
	const notReady = "no connection was ready"
	switch {
	case e.isCausedByDials() && e.dialErr != nil:
		return fmt.Sprintf("pool: dials are failing: %s; %s", summarizeError(e.dialErr), notReady)
	case e.isCausedByDials():
		return fmt.Sprintf("pool: dials are not completing: one has run for %v; %s", roundDuration(e.dialAge), notReady)
	case e.limit != "":
		return ErrLimitReached.Error()
	}
	return "pool: " + notReady
}

func (e *waitError) Error() string {
	var b strings.Builder
	b.WriteString(e.formatSummary())
	fmt.Fprintf(&b, " after waiting %v (", roundDuration(e.waited))
	if e.sizeLimit < e.maxSize {
		fmt.Fprintf(&b, "size limit %d, ", e.sizeLimit)
	}
	fmt.Fprintf(&b, "max size %d, %d active, %d idle, %d opening, %d waiting",
		e.maxSize, e.active, e.idle, e.opening, e.waiting)
	if e.abandoned > 0 {
		fmt.Fprintf(&b, ", %d abandoned", e.abandoned)
	}
	b.WriteString(")")
	if e.limit != "" && len(e.holders.holders) > 0 {
		fmt.Fprintf(&b, "; %v", e.holders)
	}
	if e.dialErr != nil && !e.isCausedByDials() {
		fmt.Fprintf(&b, "; dials are failing: %s", summarizeError(e.dialErr))
	}
	if e.isHookFailing {
		b.WriteString("; a borrow or return hook is failing")
	}
	if e.limit != "" {
		fmt.Fprintf(&b, "; %s", e.formatAdvice())
	}
	if e.cause != nil {
		fmt.Fprintf(&b, ": %v", e.cause)
	}
	return b.String()
}

func (e *waitError) formatAdvice() string {
	switch {
	case e.backgroundLimit > 0:
		return fmt.Sprintf("background callers may hold %d connections; "+
			"return connections sooner, or increase WithBackgroundLimit", e.backgroundLimit)
	case e.isCausedByDials() && e.dialErr == nil:
		return "check the network and the server's load"
	case e.isCausedByDials():
		return fmt.Sprintf("only %d of max size %d connections are active because dials are failing; "+
			"fix the dial error or increase %s", e.active, e.maxSize, e.limit)
	case e.sizeLimit < e.maxSize:
		return "the adaptive size limit is below the max size; return connections sooner, or increase WithMinSize"
	case e.active >= e.maxSize && e.holders.outsideDriverCount == len(e.holders.holders):
		return "no holder is in a driver call, so look for nested queries or a connection leak, or increase WithMaxSize"
	case errors.Is(e.cause, context.Canceled):
		return "return connections sooner, or increase WithMaxSize"
	}
	return "return connections sooner, or increase WithMaxSize or " + e.limit
}

func (e *waitError) Unwrap() []error {
	var errs []error
	if e.limit != "" {
		errs = append(errs, ErrLimitReached)
	}
	if e.cause != nil {
		errs = append(errs, e.cause)
	}
	if err := session.DropBadConn(e.dialErr); err != nil {
		errs = append(errs, err)
	}
	return errs
}

// dialTimeoutError is a driver's error from a dial that exceeded the connect timeout. go-ora closes its
// socket then, and reports only "use of closed network connection".
type dialTimeoutError struct {
	timeout time.Duration
	cause   error
}

func (e *dialTimeoutError) Error() string { return e.formatPrefix() + e.cause.Error() }
func (e *dialTimeoutError) Unwrap() error { return e.cause }

func (e *dialTimeoutError) formatPrefix() string {
	return fmt.Sprintf("the dial exceeded the connect timeout of %v: ", e.timeout)
}

// wrapDialTimeout adds timeout to err if ctxErr, the cause of the dial's context, is a timeout and err is not.
func wrapDialTimeout(err, ctxErr error, timeout time.Duration) error {
	if !errors.Is(ctxErr, context.DeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return &dialTimeoutError{timeout, err}
}

// unwrapDialTimeout undoes wrapDialTimeout, because callers get the driver's own error.
func unwrapDialTimeout(err error) error {
	if e, ok := errors.AsType[*dialTimeoutError](err); ok {
		return e.cause
	}
	return err
}

// summarizeError returns an error's text for logs and for other callers. It omits the text of a hook's
// error and of a panic, which may quote a statement's arguments.
func summarizeError(err error) string {
	if e, ok := errors.AsType[*dialTimeoutError](err); ok {
		return e.formatPrefix() + summarizeError(e.cause)
	}
	if e, ok := errors.AsType[*session.HookError](err); ok {
		return fmt.Sprintf("the %s hook failed with a %T", e.Hook, e.Cause)
	}
	if e, ok := errors.AsType[*logging.PanicError](err); ok {
		return e.Call + " panicked"
	}
	return err.Error()
}
