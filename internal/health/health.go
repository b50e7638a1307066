// Package health tracks a pool's running checks, and decides how many may run at once.
//
// A check that hangs has two possible causes. If the network has dropped the idle connections, all of
// them are lost. If the server is stalled, none is, but each check that times out closes one. So few
// checks run until the server responds on some connection, which rules out a stall.
package health

import (
	"iter"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/list"
)

const (
	// SlowCheckThreshold is how long waiters rely on a running check. Without it, an unresponsive
	// connection would delay the dial for its waiter by the whole check timeout.
	SlowCheckThreshold = time.Second
	// checkFanOut is how many checks may run at once after a connection was found dead. Most are then
	// expected to fail, and without it a waiter would wait for each failure in sequence.
	checkFanOut = 64
	// checksPerTimeout more checks may run for each timeout once the server has responded to something else.
	// Without it, a caller that holds its connections would get back only two slots per check timeout.
	checksPerTimeout = 3
)

// Check is a running check's entry in a Monitor.
type Check[T any] struct {
	element list.Element[T]
	isSlow  bool
}

// IsSlow reports whether MarkSlow was called for the check.
func (c *Check[T]) IsSlow() bool { return c.isSlow }

// Monitor holds the running checks. Its zero value is ready to use. It is not safe for concurrent use.
type Monitor[T any] struct {
	running           list.List[T]
	slowCount         int
	timeoutCount      int // checks that timed out since the last round trip
	lastTimedOutStart clock.Instant
	lastRoundTripAt   clock.Instant // on an open connection
	lastDialAt        clock.Instant // of the last successful dial
}

// Add records the start of a check, which All yields as value.
func (m *Monitor[T]) Add(check *Check[T], value T) {
	check.element.Value = value
	m.running.PushBack(&check.element)
}

// Remove records the end of a check.
func (m *Monitor[T]) Remove(check *Check[T]) {
	m.running.Remove(&check.element)
	if check.isSlow {
		m.slowCount--
	}
}

// MarkSlow records that a running check is not expected to end soon.
func (m *Monitor[T]) MarkSlow(check *Check[T]) {
	if !check.isSlow {
		check.isSlow = true
		m.slowCount++
	}
}

// All yields the running checks, oldest first.
func (m *Monitor[T]) All() iter.Seq[T] { return m.running.All() }

// IsNetworkSuspect reports whether a check is slow, or one has timed out since the last round trip.
func (m *Monitor[T]) IsNetworkSuspect() bool { return m.slowCount > 0 || m.timeoutCount > 0 }

// MaxConcurrentChecks returns how many checks may run for waiterCount waiters: one each, and more
// if checks hang. isAfterDeadConn is set if the next connection to check predates a dead one.
func (m *Monitor[T]) MaxConcurrentChecks(waiterCount int, isAfterDeadConn bool) int {
	if isAfterDeadConn && !m.IsNetworkSuspect() {
		return max(waiterCount, checkFanOut)
	}
	count := waiterCount + min(1, m.slowCount)
	if max(m.lastRoundTripAt, m.lastDialAt) > m.lastTimedOutStart {
		count += checksPerTimeout * m.timeoutCount
	}
	return count
}

// RecordDial records a successful dial, which makes a stall less likely but does not rule it out.
func (m *Monitor[T]) RecordDial(now clock.Instant) { m.lastDialAt = now }

// RecordRoundTrip records a response from the server. It reports whether that rules out a stall as
// the cause of an earlier timeout, so that the idle connections need a recheck.
func (m *Monitor[T]) RecordRoundTrip(now clock.Instant) (needsRecheck bool) {
	needsRecheck = m.timeoutCount > 0
	m.timeoutCount = 0
	m.lastRoundTripAt = now
	return needsRecheck
}

// RecordTimeout records the timeout of a check. It reports whether the server responded on another
// connection while the check was slow, so that the idle connections need a recheck.
func (m *Monitor[T]) RecordTimeout(startedAt clock.Instant) (needsRecheck bool) {
	m.timeoutCount++
	m.lastTimedOutStart = startedAt
	needsRecheck = m.lastRoundTripAt >= startedAt.Add(SlowCheckThreshold)
	if needsRecheck {
		m.timeoutCount = 0
	}
	return needsRecheck
}

// LastTimedOutStart returns the start time of the last check that timed out.
func (m *Monitor[T]) LastTimedOutStart() clock.Instant { return m.lastTimedOutStart }
