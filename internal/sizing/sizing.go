// Package sizing chooses the size limit of an adaptive pool from counts and times.
//
// By Little's law, throughput is the active count divided by the latency, which here
// is the time from borrow to return. A probe changes the limit and measures the
// elasticity, ln(latency ratio) / ln(active count ratio). At 0, throughput grows in
// proportion to the connections. At 1, the additional connections only add latency.
//
// This file has the controller's state and entry points. probe.go starts and ends the probes, compare.go decides
// them, window.go has their statistics, and stall.go the rules for a pool in which no borrow succeeds.
package sizing

import (
	"time"

	"github.com/pool/pool/internal/clock"
)

const (
	// UpdateInterval is the time between calls of Controller.Update.
	UpdateInterval = 50 * time.Millisecond
	// Lookahead is how far ahead Input.IsDeadlineAtRisk looks. A probe takes at least that long.
	Lookahead = minWindowDuration
	// idleTimeout is how long updates continue without a waiter. It lets a probe
	// finish when the higher limit has served every caller.
	idleTimeout = time.Second
)

// Input is the state of the pool at an update.
type Input struct {
	IsSaturated      bool // a caller waits that a higher limit would serve
	IsDeadlineAtRisk bool // a waiter's deadline is at risk, or will be after Lookahead
	ActiveCount      int
	CheckingCount    int // connections in a health check, which a stall blocks too
	SlowCount        int // holders older than GetStallTimeout
	BlockedCount     int // those of them that are outside a driver call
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

	reference    window // earlier samples at limit or, during a probe, at previousLimit
	current      window
	currentSince clock.Instant
	skipCount    int // borrows to ignore because they overlap the last change of limit
	baseline     baseline

	avgUseTime     time.Duration // moving average of the successful borrows
	lastWaitAt     clock.Instant
	saturatedSince clock.Instant // the last update that found no waiter
	stall          stallState
}

// GetLimit returns the size limit.
func (c *Controller) GetLimit() int { return c.limit }

// SetRange changes the bounds of the limit.
func (c *Controller) SetRange(minLimit, maxLimit int, now clock.Instant) {
	c.minLimit, c.maxLimit = minLimit, maxLimit
	c.forgetLoad(now)
}

// forgetLoad discards all measurements, and restarts the probes from the current limit.
func (c *Controller) forgetLoad(now clock.Instant) {
	c.baseline = baseline{}
	c.SetLimit(c.limit, now)
}

// SetLimit changes the limit, within its bounds, and restarts the probes from there.
func (c *Controller) SetLimit(limit int, now clock.Instant) {
	c.highestLimit = 0
	c.changeLimit(limit, now)
	c.reference = window{}
	c.previousLimit = 0
	c.up = probeSchedule{step: maxStep}
	c.down = c.up
}

func (c *Controller) changeLimit(limit int, now clock.Instant) {
	limit = min(max(limit, c.minLimit), c.maxLimit)
	if limit > c.highestLimit {
		c.highestLimit, c.highestAt = limit, now
	}
	c.skipCount = max(limit, c.limit)
	c.limit, c.changedAt = limit, now
	c.current = window{}
}

// Start begins a period of updates and samples, when a caller has to wait.
func (c *Controller) Start(now clock.Instant) {
	c.lastWaitAt = now
	c.saturatedSince = now
	c.stall.lastProgressAt = now
	c.current, c.currentSince = window{}, now
	// No caller has waited for idleTimeout, so the load has changed. Its old measurements would delay an upward probe.
	if c.limit < c.maxLimit {
		c.forgetLoad(now)
	}
}

// RecordReturn adds a sample.
func (c *Controller) RecordReturn(sample Sample, now clock.Instant) {
	if sample.HasFailed {
		c.recordFailure(now)
	} else {
		c.recordSuccess(sample.UseTime, now)
	}
	if c.skipCount == 0 {
		c.current.add(sample, now.Sub(c.currentSince))
		return
	}
	c.currentSince = now
	if !sample.IsSettling || now > c.changedAt.Add(maxWindowDuration) {
		c.skipCount--
	}
}

// Update may change the limit. It reports whether updates and samples must continue.
func (c *Controller) Update(in Input, now clock.Instant) (isRunning bool) {
	if in.IsSaturated {
		c.lastWaitAt = now
	} else {
		c.saturatedSince = now
	}
	// With half of the limit unused, the waiters are delayed by dials and not by holders.
	isFull := in.IsSaturated && 2*in.ActiveCount > c.limit
	if !isFull {
		c.stall.lastProgressAt = now
	}
	c.stall.updateOvertakenCount(in.SlowCount)

	switch {
	case isFull && 4*in.BlockedCount >= 3*in.ActiveCount:
		// The holders put no load on the server, and may be waiting for this pool.
		c.SetLimit(2*c.limit, now)
	case now.Sub(c.stall.lastProgressAt) >= c.GetStallTimeout():
		c.handleStall(in, now)
	case !c.current.isUsable():
	case c.previousLimit != 0:
		c.evaluateProbe(in, now)
	default:
		c.updateReference(now)
		c.startProbe(in, now)
	}
	return now < c.lastWaitAt.Add(idleTimeout)
}
