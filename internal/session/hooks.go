package session

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/stmtcache"
)

// Hook gets a handle that is valid until it returns.
type Hook func(context.Context, *Handle) error

// HookError is the failure of a hook.
type HookError struct {
	Hook  string // its kind, such as "borrow"
	Cause error
}

func (e *HookError) Error() string { return "pool: " + e.Hook + " hook: " + e.Cause.Error() }
func (e *HookError) Unwrap() error { return DropBadConn(e.Cause) }

// DropBadConn returns nil in place of a cause that matches driver.ErrBadConn.
// If the pool's own errors matched that, database/sql would retry the call.
func DropBadConn(cause error) error {
	if errors.Is(cause, driver.ErrBadConn) {
		return nil
	}
	return cause
}

// HookErr returns the error of the hook that marked the session for closing, if one did.
func (s *Session) HookErr() error { return s.hookErr }

// keyState says whether the session is initialized for Session.key.
type keyState uint8

const (
	noKey keyState = iota
	// keyInvalid needs the borrow hooks again. Session.key is kept, so that a
	// sequential caller is still matched with this session.
	keyInvalid
	keyValid
)

// Key returns the session key that the borrow hooks last ran for, if they have run.
func (s *Session) Key() (key string, ok bool) { return s.key, s.keyState != noKey }

func (s *Session) invalidateKey() { s.keyState = min(s.keyState, keyInvalid) }

// GetKey returns the session key of the caller with ctx.
func (s *Shared) GetKey(ctx context.Context) string {
	if s.Key == nil {
		return ""
	}
	return s.Key(ctx)
}

func (c *Config) hasPerBorrowHooks() bool { return len(c.BorrowHooks)+len(c.ReturnHooks) > 0 }

// initSession runs the borrow hooks, unless the session is already initialized for key.
func (s *Session) initSession(ctx context.Context, key string) error {
	if s.shared.Key == nil {
		return s.runHooks(ctx, "borrow", s.shared.BorrowHooks)
	}
	if s.keyState == keyValid && s.key == key {
		s.borrow.result.KeyHits++
		return nil
	}
	// Inside the previous key's transaction, a rollback would restore that key's settings.
	if s.key != key && (s.rawTx.isOpen || s.borrow.ownsRawTx) {
		if err := s.rollBackRawTx(ctx); err != nil {
			s.MarkForClose(Dead) // The caller then gets another connection.
			return &HookError{"borrow", err}
		}
	}
	s.borrow.result.KeySwitches++
	s.key, s.keyState = key, keyInvalid
	err := s.runHooks(ctx, "borrow", s.shared.BorrowHooks)
	if err == nil {
		s.keyState = keyValid
	}
	return err
}

// changeBorrower runs the return hooks for the current borrower, and then initializes the session for ctx.
func (s *Session) changeBorrower(ctx context.Context) error {
	if err := ctx.Err(); err != nil && s.shared.hasPerBorrowHooks() {
		return err // The hooks would fail, which closes the connection.
	}
	if err := s.shared.refuseLoginInContext(ctx); err != nil {
		return err
	}
	if len(s.shared.ReturnHooks) > 0 {
		if err := s.runHooks(valuesOnly{ctx, context.WithoutCancel(s.borrow.ctx)}, "return", s.shared.ReturnHooks); err != nil {
			return err
		}
	}
	if inner := s.findInnerPool(); inner != nil {
		inner.nextBorrower = ctx
	} else if s.dialect.ResetRunsUserCode && s.caps.canReset && !s.IsStateful() && ctx != noContext && ctx.Err() == nil {
		// The application's reset function may set the tenant, but may also discard a sql.Conn's state.
		if err := s.resetDriver(ctx); s.closeReason != Reusable {
			return err
		}
	}
	s.borrow.hasUndoneHooks = false
	s.borrow.borrowerCount++
	return s.BeginBorrow(ctx, s.shared.GetKey(ctx))
}

// valuesOnly has the deadline of one caller's context, and only the values of another's.
type valuesOnly struct {
	context.Context
	values context.Context
}

func (c valuesOnly) Value(key any) any { return c.values.Value(key) }

// runHooks marks the session for closing if it returns an error.
func (s *Session) runHooks(ctx context.Context, kind string, hooks []Hook) error {
	if len(hooks) == 0 {
		return nil
	}
	s.rawTx.containsHooks = s.rawTx.isOpen
	handle := s.newHookHandle()
	err := s.shared.Log.CallWithRecover("a hook", func() error {
		defer handle.Close()
		for _, hook := range hooks {
			if err := hook(ctx, handle); err != nil {
				return err
			}
		}
		return nil
	})
	s.borrow.lastEffect = 0
	if err == nil && s.closeReason != Reusable {
		err = errors.Join(errors.New("the connection was left unusable"), ctx.Err())
	}
	return s.recordHookResult(kind, err)
}

func (s *Session) recordHookResult(kind string, err error) error {
	if err == nil {
		return nil
	}
	s.MarkForClose(HookFailed)
	s.hookErr = &HookError{kind, err}
	return s.hookErr
}

// newHookHandle returns a handle on s, which someone else has borrowed. It must be closed.
func (s *Session) newHookHandle() *Handle {
	s.borrow.inHook = true
	return &Handle{policy: hookScoped{}, session: s}
}

// Exec executes a hook's statement as sql.DB.ExecContext would.
func Exec(ctx context.Context, h *Handle, query string, args []any) error {
	return h.continueCall(func(s *Session) error {
		h.hasRawArgs = true
		namedArgs := drivercall.Named(args)
		err := h.runAdHoc(ctx, s, &adHocCall{query: query, args: namedArgs})
		if !drivercall.Skipped(err) {
			return err
		}
		st := &stmt{handle: h, query: query, kind: stmtcache.Uncached}
		defer st.close() // database/sql ignores this error too.
		_, err = st.exec(ctx, s, namedArgs)
		return err
	})
}
