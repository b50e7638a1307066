// Package clock measures time from a pool's creation, and provides its timers.
package clock

import (
	"context"
	"math"
	"time"
)

// Instant is a time on a Clock. It is cheaper to read and to store than a time.Time.
type Instant int64

const (
	// MaxInstant is later than any real time. It is the deadline of something that has none.
	MaxInstant Instant = math.MaxInt64
	// MinInstant is earlier than any real time, and far enough from the limit that arithmetic cannot overflow.
	MinInstant Instant = math.MinInt64 / 4
)

// Add returns t+d, or MaxInstant on overflow.
func (t Instant) Add(d time.Duration) Instant {
	if sum := t + Instant(d); d <= 0 || sum > t {
		return sum
	}
	return MaxInstant
}

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// DeadlineAfter returns t+d, or MaxInstant if d is 0 or less, which means no timeout.
func (t Instant) DeadlineAfter(d time.Duration) Instant {
	if d <= 0 {
		return MaxInstant
	}
	return t.Add(d)
}

// Clock measures the time since Start.
type Clock struct{ started time.Time }

// Start returns a clock at zero.
func Start() Clock { return Clock{time.Now()} }

// Now reads the clock.
func (c Clock) Now() Instant { return Instant(time.Since(c.started)) }

// Deadline returns the deadline of ctx, or MaxInstant.
func (c Clock) Deadline(ctx context.Context) Instant {
	if deadline, ok := ctx.Deadline(); ok {
		return Instant(deadline.Sub(c.started))
	}
	return MaxInstant
}

// Time converts an instant to a time.
func (c Clock) Time(t Instant) time.Time { return c.started.Add(time.Duration(t)) }
