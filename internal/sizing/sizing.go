// Package sizing chooses the size limit of an adaptive pool from counts and times.
//
// By Little's law, throughput is the active count divided by the latency, which here
// is the time from borrow to return. A probe changes the limit and measures the
// elasticity, ln(latency ratio) / ln(active count ratio). At 0, throughput grows in
// proportion to the connections. At 1, the additional connections only add latency.
//
// This file has the controller's state and its rules for a pool that makes no
// progress, probe.go has the probes, and window.go the statistics.
package sizing

import (
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// UpdateInterval is the time between calls of Controller.Update.
	UpdateInterval = 50 * time.Millisecond
	// idleTimeout is how long updates continue without a waiter. It lets a probe
	// finish when the higher limit has served every caller.
	idleTimeout = time.Second
	// minStallTimeout keeps a pause of the process from counting as a stall, and
	// maxStallTimeout keeps slow queries from blocking short ones past their deadlines.
	minStallTimeout, maxStallTimeout = 100 * time.Millisecond, 500 * time.Millisecond
	// stallFactor times the min limit is the most connections that a stall can open.
	// Slow queries look like a stalled server, which more connections would harm.
	stallFactor = 3
	// maxStallBackoff bounds the delay of upward probes after a stall. Without
	// that delay, the backlog of the stall would open more connections.
	maxStallBackoff = 10 * time.Second
)

// Input is the state of the pool at an update.
type Input struct {
	IsSaturated   bool // a caller waits that a higher limit would serve
	ActiveCount   int
	CheckingCount int // connections in a health check, which a stall blocks too
	BlockedCount  int // holders older than GetStallTimeout that are outside a driver call
}

// Sample describes a borrow that has ended.
type Sample struct {
	UseTime     time.Duration
	HasFailed   bool // its deadline expired, or its connection is not reusable
	ActiveCount int  // including this borrow
	IsSettling  bool // the active count is still rising or falling to the limit
}

// Controller holds the size limit. SetRange makes the zero value usable. It is not
// safe for concurrent use.
type Controller struct {
	limit, minLimit, maxLimit int
	previousLimit             int // 0 unless a probe is running
	changedAt                 clock.Instant
	highestLimit              int // since the last SetLimit
	highestAt                 clock.Instant
	up, down                  probeSchedule
	stallBackoffUntil         clock.Instant // no upward probe starts before it

	reference    window // earlier samples at limit or, during a probe, at previousLimit
	current      window
	currentSince clock.Instant
	skipCount    int // borrows to ignore because they overlap the last change of limit
	baseline     baseline

	avgUseTime                 time.Duration // moving average
	lastWaitAt, lastProgressAt clock.Instant
}

// GetLimit returns the size limit.
func (c *Controller) GetLimit() int { return c.limit }

// GetStallTimeout returns how long a borrow, or the time between returns, must last to be unusual.
func (c *Controller) GetStallTimeout() time.Duration {
	return min(max(3*c.avgUseTime, minStallTimeout), maxStallTimeout)
}

// SetRange changes the bounds of the limit.
func (c *Controller) SetRange(minLimit, maxLimit int, now clock.Instant) {
	c.minLimit, c.maxLimit, c.baseline = minLimit, maxLimit, baseline{}
	c.SetLimit(c.limit, now)
}

// SetLimit changes the limit, within its bounds, and restarts the probes from there.
func (c *Controller) SetLimit(limit int, now clock.Instant) {
	c.highestLimit = 0
	c.changeLimit(limit, now)
	c.reference, c.previousLimit = window{}, 0
	c.up, c.down = probeSchedule{step: maxStep}, probeSchedule{step: maxStep}
}

func (c *Controller) changeLimit(limit int, now clock.Instant) {
	limit = min(max(limit, c.minLimit), c.maxLimit)
	if limit > c.highestLimit {
		c.highestLimit, c.highestAt = limit, now
	}
	c.skipCount = max(limit, c.limit)
	c.limit, c.current, c.changedAt = limit, window{}, now
}

// Start begins a period of updates and samples, when a caller has to wait.
func (c *Controller) Start(now clock.Instant) {
	c.lastWaitAt, c.lastProgressAt = now, now
	c.currentSince = now.Add(-c.current.duration)
}

// RecordReturn adds a sample.
func (c *Controller) RecordReturn(sample Sample, now clock.Instant) {
	if !sample.HasFailed {
		c.lastProgressAt = now
		c.avgUseTime += (sample.UseTime - c.avgUseTime) / 16
	}
	if c.skipCount == 0 {
		c.current.add(sample, now.Sub(c.currentSince))
		return
	}
	if c.currentSince = now; !sample.IsSettling || now > c.changedAt.Add(maxWindowDuration) {
		c.skipCount--
	}
}

// Update may change the limit. It reports whether updates and samples must continue.
func (c *Controller) Update(in Input, now clock.Instant) (isRunning bool) {
	if in.IsSaturated {
		c.lastWaitAt = now
	}
	// With half of the limit unused, the waiters are delayed by dials and not by holders.
	isFull := in.IsSaturated && 2*in.ActiveCount > c.limit
	if !isFull {
		c.lastProgressAt = now
	}
	switch stallTime := now.Sub(c.lastProgressAt); {
	case isFull && 4*in.BlockedCount >= 3*in.ActiveCount:
		// The holders put no load on the server, and may be waiting for this pool.
		c.SetLimit(2*c.limit, now)
	case stallTime >= c.GetStallTimeout():
		if c.previousLimit > c.limit {
			if stallTime >= 3*c.avgUseTime { // Slow borrows that end together are no reason to revert.
				c.revertProbe(&c.down, now)
			}
		} else if limit := min(2*c.limit, stallFactor*c.minLimit-in.CheckingCount); limit > c.limit {
			c.SetLimit(limit, now)
		}
		c.stallBackoffUntil = max(c.stallBackoffUntil, now.Add(min(stallTime, maxStallBackoff)))
	case !c.current.isUsable():
	case c.previousLimit != 0:
		c.evaluateProbe(in.IsSaturated, now)
	default:
		c.updateReference(now)
		if in.IsSaturated && c.reference.isPrecise() {
			c.startProbe(now)
		}
	}
	return now < c.lastWaitAt.Add(idleTimeout)
}
