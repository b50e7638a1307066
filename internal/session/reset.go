package session

import (
	"context"
	"database/sql/driver"
	"sync/atomic"
)

// CanReset reports whether the driver expects Reset before each reuse.
func (s *Session) CanReset() bool { return s.caps.canReset }

// ResetChecks reports whether Reset pings after an idle period, so that the pool's own ping would be redundant.
func (s *Session) ResetChecks() bool {
	return s.caps.canReset && s.dialect.ResetPings && s.shared.CheckQuery == ""
}

// Reset calls the driver's ResetSession between two borrows. As in database/sql,
// an error matters only if it shows that the connection is dead.
func (s *Session) Reset(ctx context.Context) {
	if err := s.resetDriver(ctx); err != nil {
		s.clearBorrowState()
	}
}

// NeedsFirstReset reports whether ResetSession runs the application's code, and has not succeeded yet.
func (s *Session) NeedsFirstReset() bool { return s.needsFirstReset }

// RunFirstReset calls the driver's ResetSession as a hook. If it fails, the session is marked for closing.
func (s *Session) RunFirstReset(ctx context.Context) error {
	watched := &watchedContext{Context: ctx}
	s.markCallStart(pingCall)
	defer s.Activity.markCallEnd()
	err := s.resetDriver(watched)
	if err == nil && watched.wasDoneCalled.Load() {
		s.markHealthy()
	}
	if err != nil && ctx.Err() != nil {
		s.MarkForClose(Discarded)
	}
	return s.recordHookResult("ResetSession", err)
}

func (s *Session) resetDriver(ctx context.Context) error {
	if s.dialect.ResetsServerSession {
		s.invalidateKey()
	}
	hasReturned := false
	err := s.shared.Log.CallWithRecover("the driver's ResetSession", func() error {
		err := s.conn.(driver.SessionResetter).ResetSession(ctx)
		hasReturned = true
		return err
	})
	switch {
	case !hasReturned:
		s.MarkForClose(Discarded)
	case err != nil:
		s.recordResult(ctx, err)
		s.borrow.result.BadConn = false // The caller does not see it.
	default:
		s.needsFirstReset = false
	}
	return err
}

// ResetAndCheck is Reset for a session that is due for a check. It pings only if
// the driver did not, as with pgx's OptionShouldPing.
func (s *Session) ResetAndCheck(ctx context.Context) error {
	watched := &watchedContext{Context: ctx}
	s.Reset(watched)
	switch {
	case s.closeReason != Reusable:
		return driver.ErrBadConn
	case watched.wasDoneCalled.Load() && s.shared.CheckQuery == "":
		return nil
	}
	err := s.Ping(ctx)
	if err != nil {
		s.wasCancelled = ctx.Err() != nil
		s.MarkDead()
	}
	return err
}

// watchedContext detects a round trip: a driver calls Done before it waits for the server.
type watchedContext struct {
	context.Context
	wasDoneCalled atomic.Bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.wasDoneCalled.Store(true)
	return c.Context.Done()
}
