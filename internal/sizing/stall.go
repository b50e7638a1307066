package sizing

import (
	"time"

	"github.com/pool/pool/internal/clock"
)

// In a stall, callers wait at a full pool and no borrow succeeds. The queries may be slow or wait for a lock, and
// more connections then serve the waiters. Or the server is unresponsive, and more connections overload it when it
// resumes. So the limit doubles up to a bound, and the results of the borrows then tell the two cases apart.
const (
	// minStallTimeout keeps a pause of the process from counting as a stall, and
	// maxStallTimeout keeps slow queries from blocking short ones past their deadlines.
	minStallTimeout, maxStallTimeout = 100 * time.Millisecond, 500 * time.Millisecond
	// stallFactor times the min limit is the most connections that a stall opens while the server may be unresponsive.
	stallFactor = 3
	// maxStallBackoff bounds the delay of upward probes after a stall. Without
	// that delay, the backlog of the stall would open more connections.
	maxStallBackoff = 10 * time.Second
)

type stallState struct {
	lastProgressAt clock.Instant // the last successful borrow, or update at which the pool was not full
	backoffUntil   clock.Instant // no upward probe starts before it
	initialLimit   int           // the limit when the stall began, or 0 if a borrow has succeeded since
	isFailing      bool          // the last borrow failed

	// overtakenCount is the number of holders that were already slow when a later borrow succeeded quickly.
	// The server was responsive, so they wait for something of their own, such as a locked table.
	overtakenCount  int
	hasQuickSuccess bool // since the last update
}

// GetStallTimeout returns how long a borrow, or the time between returns, must last to be unusual.
func (c *Controller) GetStallTimeout() time.Duration {
	return min(max(3*c.avgUseTime, minStallTimeout), maxStallTimeout)
}

func (c *Controller) recordSuccess(useTime time.Duration, now clock.Instant) {
	c.avgUseTime += (useTime - c.avgUseTime) / 16
	c.stall.lastProgressAt = now
	c.stall.initialLimit = 0
	c.stall.isFailing = false
	// Among slow queries on a congested server, a few are quick by chance. So the average must be short too.
	timeout := c.GetStallTimeout()
	c.stall.hasQuickSuccess = timeout < maxStallTimeout && useTime+UpdateInterval < timeout
}

// recordFailure restores the limit that a stall has raised, because the additional connections serve no caller.
// If every process kept them, their backlogs would congest the server when it resumes.
func (c *Controller) recordFailure(now clock.Instant) {
	c.stall.isFailing = true
	if c.stall.initialLimit > 2*c.stall.overtakenCount {
		c.SetLimit(c.stall.initialLimit, now)
	}
}

func (s *stallState) updateOvertakenCount(slowCount int) {
	if s.hasQuickSuccess || slowCount < s.overtakenCount {
		s.overtakenCount = slowCount
	}
	s.hasQuickSuccess = false
}

// handleStall reverts a downward probe, or else doubles the limit up to its bound.
func (c *Controller) handleStall(in Input, now clock.Instant) {
	stall := &c.stall
	duration := now.Sub(stall.lastProgressAt)
	stall.backoffUntil = max(stall.backoffUntil, now.Add(min(duration, maxStallBackoff)))
	if stall.initialLimit == 0 {
		stall.initialLimit = max(c.limit, c.previousLimit)
	}
	if c.previousLimit > c.limit {
		if duration >= 3*c.avgUseTime { // Slow borrows that end together are no reason to revert.
			c.revertProbe(&c.down, now)
		}
		return
	}
	bound := 2 * stall.overtakenCount
	if stall.isFailing {
		c.saturatedSince = now // This delays a downward probe, which the stalled borrows would distort.
	} else {
		bound = max(bound, stallFactor*c.minLimit-in.CheckingCount)
	}
	if bound > c.limit {
		c.SetLimit(min(2*c.limit, bound), now)
	}
}
