package session

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/redact"
)

// unusableGracePeriod is how long a new or stateful session is kept while the
// server rejects its statements. Without it, a cluster-wide rejection would cost
// a login for each call, and a momentary one would lose the session's state.
const unusableGracePeriod = time.Second

// health is what the last driver call has shown about a connection.
type health uint8

const (
	healthy    health = iota // the server responded, even if with an error
	unverified               // no evidence either way: ping it if the driver can
	suspect                  // it may be dead: ping it, or close it if the driver cannot
)

// CloseReason says whether, and why, a session must be closed when it is returned.
type CloseReason uint8

// The first reason other than Reusable is kept.
const (
	Reusable CloseReason = iota
	Dead
	Discarded // by a cancellation, an open transaction, a panic or a persistent error
	HookFailed
	ReadOnly // its server no longer accepts writes
)

// CloseReason returns Reusable unless the session has been marked for closing.
func (s *Session) CloseReason() CloseReason { return s.closeReason }

// MarkForClose has the session closed when it is returned.
func (s *Session) MarkForClose(reason CloseReason) {
	if s.closeReason == Reusable {
		s.closeReason = reason
	}
}

// MarkDead marks the session for closing and makes the pool's other sessions
// suspect, unless its own borrower's cancellation explains the failure.
func (s *Session) MarkDead() {
	if s.closeReason == Reusable && !s.wasCancelled {
		s.shared.MarkAllSuspect()
	}
	s.MarkForClose(Dead)
}

// WasCancelled reports whether the context of the last call ended, which closes the connection on most drivers.
func (s *Session) WasCancelled() bool { return s.wasCancelled }

// IsNetworked is false for an embedded database, which has no network connection that could fail.
func (s *Session) IsNetworked() bool { return s.dialect.Deployment != dialect.Embedded }

// CanPing reports whether a ping is both possible and useful.
func (s *Session) CanPing() bool { return s.CanCheck() && s.IsNetworked() }

// HasStaleHealthGeneration reports whether another connection has been found dead since this one's last round trip.
func (s *Session) HasStaleHealthGeneration() bool {
	return s.healthGeneration != s.shared.deadConnCount.Load() && s.IsNetworked()
}

// IsSuspect reports whether the session must pass a ping before it is borrowed.
func (s *Session) IsSuspect() bool {
	needsCheck := s.health == suspect || s.health == unverified && s.CanCheck()
	return s.HasStaleHealthGeneration() || needsCheck && s.IsNetworked()
}

// Ping is the pool's own check. An error response from a live server, such as
// PgBouncer's admin console gives, passes the driver's Ping. Any error fails the check query.
func (s *Session) Ping(ctx context.Context) error {
	if s.RunsCheckQuery() {
		if err := s.runCheckQuery(ctx); err != nil {
			return redact.Error(err)
		}
	} else {
		err := s.conn.(driver.Pinger).Ping(ctx)
		if err != nil && (ctx.Err() != nil || !s.isServerResponse(err)) {
			return err
		}
	}
	s.recordRoundTrip(ctx, nil)
	s.clearBorrowState()
	return nil
}

func (s *Session) isServerResponse(pingErr error) bool {
	if s.caps.canValidate && s.caps.isDetected && s.dialect.PingMasksErrors && errors.Is(pingErr, driver.ErrBadConn) {
		return s.conn.(driver.Validator).IsValid()
	}
	class := s.classify(pingErr)
	return class != dialect.Unknown && class != dialect.Suspect && class != dialect.Dead
}

// recordRoundTrip is recordContextResult for a call that always reaches the server.
func (s *Session) recordRoundTrip(ctx context.Context, err error) dialect.Class {
	if err == nil {
		s.markHealthy()
	}
	return s.recordContextResult(ctx, err)
}

// recordContextResult is recordResult for a call during which the driver watches ctx.
func (s *Session) recordContextResult(ctx context.Context, err error) dialect.Class {
	class := s.recordResult(ctx, err)
	if s.dialect.HasAsyncCancel && ctx.Err() != nil { // The cancel request could hit the next borrower's statement.
		s.MarkForClose(Discarded)
	}
	return class
}

// recordResult updates the session's health from the result of a driver call.
// Every result passes through here: database/sql gives no reason when it closes a
// connection, and drivers do not report every fatal error as driver.ErrBadConn.
func (s *Session) recordResult(ctx context.Context, err error) dialect.Class {
	class := dialect.Ordinary
	isCancelled := ctx.Err() != nil
	wasNeverSent := isCancelled && !s.caps.takesContexts && errors.Is(err, ctx.Err())
	if err != nil && !drivercall.Skipped(err) && !wasNeverSent {
		class = s.classify(err)
		s.recordFailure(class, isCancelled)
		if !isCancelled && !s.borrow.inHook && errors.Is(err, driver.ErrBadConn) {
			s.borrow.result.BadConn = true
		}
	}
	if isCancelled && s.caps.takesContexts {
		s.wasCancelled = true
		s.health = max(s.health, unverified)
	}
	s.Activity.markCallEnd()
	return class
}

func (s *Session) recordFailure(class dialect.Class, isCancelled bool) {
	switch class {
	case dialect.Dead:
		s.wasCancelled = s.wasCancelled || isCancelled
		s.MarkDead()
		return
	case dialect.Suspect:
		s.health = suspect
		s.shared.signalFault()
		return
	case dialect.Unknown:
		s.health = max(s.health, unverified)
		return
	case dialect.ReadOnly:
		s.shared.signalFault()
		s.borrow.result.RefusedWrite = s.borrow.result.RefusedWrite || !s.isReadOnlyTx && !s.isReadOnlySession
	case dialect.TooManyStatements:
		s.shared.queries.InvalidateAll()
		// With only the failed statement open, the cursors have leaked on the server.
		boundCount := len(s.borrow.stmts)
		isOnlyOpenStmt := s.stmts.CountQueries() <= boundCount && max(boundCount, len(s.borrow.rows)) <= 1
		if s.dialect.LimitsCursorsPerSession && isOnlyOpenStmt {
			s.markUnusable()
		}
	case dialect.Unusable:
		s.markUnusable()
	default:
	}
	s.markHealthy()
}

// markUnusable has the session closed at its return, unless a statement succeeds
// first. Pings cannot detect this state, in which only statements fail.
func (s *Session) markUnusable() {
	if !s.isUnusable && s.IsStateful() {
		s.keepUnusableUntil = s.shared.Clock.Now().Add(unusableGracePeriod)
	}
	s.isUnusable = true
}

// recordSuccess is called for each statement that succeeds.
func (s *Session) recordSuccess() {
	s.isUnusable = false
	s.keepUnusableUntil = clock.MinInstant
}

func (s *Session) markHealthy() {
	s.health = healthy
	s.wasCancelled = false
	s.healthGeneration = s.shared.deadConnCount.Load()
	s.borrow.result.HadRoundTrip = true
	if !s.isUnusable {
		s.Activity.markResponse(s.shared.Clock, s.Activity.inTx.Load())
	}
}

// validate calls the driver's IsValid, as database/sql does at each release.
func (s *Session) validate(ctx context.Context) {
	if s.closeReason == Reusable && s.caps.canValidate && !s.conn.(driver.Validator).IsValid() {
		s.wasCancelled = s.wasCancelled || ctx.Err() != nil
		s.MarkDead()
	}
}

func (s *Session) classify(err error) dialect.Class {
	if class := s.shared.runClassifiers(err); class != dialect.Unknown {
		return class
	}
	return s.dialect.Classify(err)
}

// ClassifyDial classifies an error from a dial, and reports whether it counts toward an account lockout.
func (s *Shared) ClassifyDial(d *dialect.Dialect, err error) (class dialect.Class, countsTowardLockout bool) {
	if class := s.runClassifiers(err); class != dialect.Unknown {
		return class, class == dialect.LoginRefused
	}
	class, locksAccounts := d.ClassifyDial(err)
	return class, class == dialect.LoginRefused && locksAccounts
}

// runClassifiers returns the first class other than Unknown from the user's
// classifiers. They cannot overrule driver.ErrBadConn.
func (s *Shared) runClassifiers(err error) (class dialect.Class) {
	if errors.Is(err, driver.ErrBadConn) {
		return dialect.Unknown
	}
	for _, classify := range s.Classifiers {
		// A panic is logged, and leaves the class Unknown.
		_ = s.Log.CallWithRecover("an error classifier", func() error {
			class = classify(err)
			return nil
		})
		if class != dialect.Unknown {
			break
		}
	}
	return class
}
