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

func (c *Config) hasKeylessHooks() bool { return len(c.BorrowHooks) > 0 && c.Key == nil }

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
	if s.key != key && s.rawTx.mayBeOpen {
		if err := s.rollBackRawTx(ctx); err != nil {
			s.MarkForClose(Dead) // The caller then gets another connection.
			return &HookError{"borrow", err}
		}
	}
	s.borrow.result.KeySwitches++
	s.key = key
	s.keyState = keyInvalid
	err := s.runHooks(ctx, "borrow", s.shared.BorrowHooks)
	if err == nil {
		s.keyState = keyValid
	}
	return err
}

// rerunUndoneHooks runs the borrow hooks again if they may have been undone. If one fails, the session
// is discarded.
func (h *Handle) rerunUndoneHooks(ctx context.Context) error {
	s := h.session
	if !s.borrow.hasUndoneHooks {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err // The hooks would fail, which closes the connection.
	}
	if s.shared.GetKey(ctx) == "" {
		ctx = withValuesOf(ctx, s.borrow.ctx)
	}
	err := s.initSession(ctx, s.shared.GetKey(ctx))
	if err == nil {
		return nil
	}
	if s.closeReason == Dead {
		err = driver.ErrBadConn // The caller's own statement has not been sent.
	}
	h.discard()
	return err
}

// runHooks marks the session for closing if it returns an error.
func (s *Session) runHooks(ctx context.Context, kind string, hooks []Hook) error {
	if len(hooks) == 0 {
		return nil
	}
	s.rawTx.containsHooks = s.rawTx.mayBeOpen
	s.borrow.hasUndoneHooks = false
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
	return &Handle{isDirect: true, isHook: true, shared: s.shared, session: s}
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
