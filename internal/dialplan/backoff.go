package dialplan

import (
	"math"
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// The backoff doubles from initialBackoff. Without it, a server that is down gets a dial for each call.
	initialBackoff   = 25 * time.Millisecond
	maxBackoff       = 200 * time.Millisecond // while callers wait; each waits this long for the dial error
	maxRefillBackoff = 5 * time.Second        // while none waits; a higher one delays the refill after an outage
	maxHookBackoff   = 50 * time.Millisecond  // after a hook failure, which may concern only one caller

	// transientFailureWindow is how long dials may fail before all waiters get the error. Without it, one
	// refused dial would fail the whole queue.
	transientFailureWindow = time.Second

	// After maxLoginRetries retries of a refused login, only a waiter causes another: every lockoutBackoff if
	// the server locks accounts. Without that, a stale password would reach Oracle's limit of 10 in seconds.
	maxLoginRetries = 5
	lockoutBackoff  = time.Minute
)

// Failure is the kind of a dial error.
type Failure uint8

// The kinds. RefusedLoginWithLockout is from a server that is known to lock the account after several.
const (
	OtherFailure Failure = iota
	RefusedLogin
	RefusedLoginWithLockout
)

// backoffState describes the failures since the last successful dial. Dials that ran together are one batch.
type backoffState struct {
	failureCount      int    // failed batches
	batchEndSeq       uint64 // the newest dial of the last failed batch
	lastFailure       Failure
	refusalCount      int           // refused logins
	refusedBatchCount int           // batches with a refused login
	hasLockoutRisk    bool          // one was a RefusedLoginWithLockout
	hookFailureCount  int           // consecutive failures of borrow or return hooks
	failedAt          clock.Instant // the last failure, from which the backoff is counted
	failingSince      clock.Instant // the first failure
}

// RecordFailure removes a running dial and extends the backoff.
func (s *Scheduler[T]) RecordFailure(value T, failure Failure, now clock.Instant) {
	if s.failureCount == 0 {
		s.failingSince = now
	}
	s.failedAt = now
	s.lastFailure = failure
	d := s.recordEnd(value)
	isNewBatch := d.seq > s.batchEndSeq
	if isNewBatch {
		s.failureCount++
		s.batchEndSeq = s.lastSeq
	}
	if failure == OtherFailure {
		return
	}
	s.hasLockoutRisk = s.hasLockoutRisk || failure == RefusedLoginWithLockout
	s.refusalCount++
	if isNewBatch || s.refusalCount == 1 {
		s.refusedBatchCount++
	}
}

// CurrentBackoff returns the delay before a dial for a waiter, unless InLockoutBackoff.
func (s *Scheduler[T]) CurrentBackoff() time.Duration {
	return computeBackoff(initialBackoff, s.failureCount, maxBackoff)
}

// MaxWaitersToFail returns how many waiters may get the error of a dial that took duration after backoff.
// Under database/sql a transient failure fails one caller per slot, or per dial that fits in the backoff.
func (s *Scheduler[T]) MaxWaitersToFail(slotCount int, duration, backoff time.Duration, now clock.Instant) int {
	if duration <= 0 || now >= s.failingSince.Add(transientFailureWindow) {
		return math.MaxInt
	}
	return max(slotCount, int(backoff/duration))
}

// RecordHookFailure starts a backoff, because a hook that always fails would cause a dial for each call.
func (s *Scheduler[T]) RecordHookFailure(now clock.Instant) {
	s.hookFailureCount++
	if s.failureCount == 0 {
		s.failedAt = now
	}
}

// RecordHookSuccess ends the backoff for hook failures.
func (s *Scheduler[T]) RecordHookSuccess() { s.hookFailureCount = 0 }

// IsHookFailing reports whether dials are in backoff for hook failures.
func (s *Scheduler[T]) IsHookFailing() bool { return s.hookFailureCount > 0 }

// InLockoutBackoff reports whether dials are delayed to avoid locking the account.
func (s *Scheduler[T]) InLockoutBackoff() bool { return s.lastFailure == RefusedLoginWithLockout }

// ResetBackoff allows the next dial at once. If that fails too, the backoff continues to grow.
func (s *Scheduler[T]) ResetBackoff() {
	s.failedAt = clock.MinInstant
	s.hookFailureCount = 0
}

// RetryAt returns when the backoff allows the next dial.
func (s *Scheduler[T]) RetryAt(hasWaiters bool) clock.Instant {
	limitsLogins := s.InLockoutBackoff() || s.lastFailure == RefusedLogin && !hasWaiters
	switch {
	case s.failedAt == clock.MinInstant:
	case limitsLogins && s.refusalCount > maxLoginRetries && !hasWaiters:
		return clock.MaxInstant
	case limitsLogins && s.refusalCount > maxLoginRetries:
		return s.failedAt.Add(lockoutBackoff)
	case limitsLogins:
		return s.failedAt.Add(computeBackoff(time.Second, s.refusedBatchCount, lockoutBackoff))
	case s.failureCount > 0 && !hasWaiters:
		return s.failedAt.Add(computeBackoff(initialBackoff, s.failureCount, maxRefillBackoff))
	case s.failureCount > 0:
		return s.failedAt.Add(s.CurrentBackoff())
	case s.hookFailureCount > 0:
		backoff := computeBackoff(initialBackoff, s.hookFailureCount, maxHookBackoff)
		return max(s.failedAt, s.successTimes[0]).Add(backoff)
	}
	return clock.MinInstant
}

func computeBackoff(initial time.Duration, failureCount int, limit time.Duration) time.Duration {
	if failureCount == 0 {
		return 0
	}
	return min(initial<<min(failureCount-1, 16), limit)
}
