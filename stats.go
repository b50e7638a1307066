package pool

import (
	"cmp"
	"database/sql"
	"slices"
	"time"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/clock"
)

// Stats is a snapshot of a pool's state, with its totals since it was created.
type Stats struct {
	MaxSize int
	MinSize int
	// SizeLimit is the current limit on Active. It equals MaxSize unless the pool is adaptive.
	SizeLimit int

	Idle     int // open and available
	Active   int // borrowed
	Opening  int
	Checking int // being checked or cleaned up in the background
	Closing  int
	// Abandoned counts the dials, checks and closes that timed out or stalled, and have not returned. Up to
	// four times MaxSize of them occupy no slot.
	Abandoned int
	Waiting   int // callers waiting for a return, a dial or a check

	PeakActive      int           // the highest Active so far
	OldestHolderAge time.Duration // how long the oldest active connection has been held, or 0
	UseDuration     time.Duration // total time that connections were held, in the borrows that have ended

	// Work marked by [Background]. Active and Waiting include it.
	BackgroundLimit   int
	BackgroundActive  int
	BackgroundWaiting int

	Borrows      int64
	Waits        int64         // callers that queued at a full pool, as sql.DBStats counts them
	WaitDuration time.Duration // of those waits that have ended
	Timeouts     int64         // waiters that timed out, were cancelled or were rejected
	Dials        int64         // started
	DialFailures int64
	Checks       int64 // pings and check queries started by the pool
	Closes       CloseCounts

	// A connection's statement counts are added when it is returned.
	StatementHits      int64 // statements found in a cache
	StatementMisses    int64 // statements that the driver had to prepare
	StatementEvictions int64 // statements closed because the cache was full or they were unused

	// Counts for [WithSessionKey], also added at the return.
	SessionKeyHits     int64 // borrows whose connection already had their key
	SessionKeySwitches int64 // borrows that ran the borrow hooks

	// LastRoundTrip is when a dial, a check or a borrower last had a response from the server. It is zero
	// until one has.
	LastRoundTrip time.Time
	// DialError is the error of the last dial, or nil if that succeeded. If the driver's error hides
	// that the dial timed out, it is wrapped in one that gives the connect timeout.
	DialError error

	RotationFailures int64 // calls of RotateConnector and RotateDSN that returned an error
	// RotationFailing is set from a failed rotation until a rotation or SetConnector replaces the connector.
	RotationFailing bool
}

// CloseCounts counts closed connections, indexed by [CloseReason].
type CloseCounts [len(closeReasonNames)]int64

// counters holds the state that only Stats, errors and logs use.
type counters struct {
	totals           Stats // only the cumulative fields are set
	recent           recentFaults
	lastRoundTripAt  clock.Instant   // of a check or a finished borrow
	lastDialAt       clock.Instant   // when a dial last succeeded
	holders          *holderSnapshot // of the last limit error
	stmtOverflows    int64           // statements evicted from a full cache
	isOverflowLogged bool

	loggedDeadConnCount uint64      // Shared.DeadConnCount at the last close of a dead connection
	lastCheck           checkResult // only with WithCheckQuery
}

// Stats returns one consistent snapshot. It never waits for a connection.
func (c *Connector) Stats() Stats {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.counters.totals
	s.MaxSize = p.maxSize
	s.MinSize = p.cfg.minSize
	s.SizeLimit = p.sizeLimit
	s.Idle = len(p.idle)
	s.Active = len(p.active)
	s.Opening = p.countByState[stateOpening]
	s.Checking = p.countByState[stateChecking]
	s.Closing = p.countByState[stateClosing]
	s.Abandoned = p.countByState[stateAbandoned]
	s.Waiting = p.waiters.Len()
	s.BackgroundLimit = p.backgroundLimitLocked()
	s.BackgroundActive = p.backgroundActive
	s.BackgroundWaiting = p.waiters.BackgroundLen()
	s.RotationFailing = p.counters.recent.rotationErr != nil
	s.DialError = p.dials.lastErr
	if at := p.getLastRoundTripAtLocked(true); at != clock.MinInstant {
		s.LastRoundTrip = p.clock.Time(at)
	}
	now := p.clock.Now()
	for _, conn := range p.active {
		s.OldestHolderAge = max(s.OldestHolderAge, now.Sub(conn.borrowedAt))
	}
	return s
}

// getLastRoundTripAtLocked includes the connections that are still held.
func (p *pool) getLastRoundTripAtLocked(includesDials bool) clock.Instant {
	at := p.counters.lastRoundTripAt
	if includesDials {
		at = max(at, p.counters.lastDialAt)
	}
	for _, c := range p.active {
		at = max(at, c.session.Activity.LastRoundTripAt())
	}
	return at
}

// DBStats returns the pool's figures in the form of sql.DB.Stats, which it replaces: above a pool, sql.DB
// keeps no connections and counts no waits. MaxIdleClosed is always 0.
func (c *Connector) DBStats() sql.DBStats {
	s := c.Stats()
	return sql.DBStats{
		MaxOpenConnections: s.MaxSize,
		OpenConnections:    s.Active + s.Idle + s.Checking,
		InUse:              s.Active,
		Idle:               s.Idle + s.Checking,
		WaitCount:          s.Waits,
		WaitDuration:       s.WaitDuration,
		MaxIdleTimeClosed:  s.Closes[ClosedIdle],
		MaxLifetimeClosed:  s.Closes[ClosedForAge],
	}
}

// Holders describes the active connections, longest held first.
func (c *Connector) Holders() []Holder {
	p := c.pool
	p.mu.Lock()
	holders := newHolderSnapshot(p.active, p.clock.Now()).holders
	stacks := make([]caller.Stack, len(p.active))
	for i, conn := range p.active {
		stacks[i] = conn.session.Activity.GetStack()
	}
	p.mu.Unlock()
	formatted := map[caller.Stack]string{} // The holders of a leak share one stack, and formatting is slow.
	for i, stack := range stacks {
		if _, ok := formatted[stack]; !ok {
			formatted[stack] = stack.Format()
		}
		holders[i].Stack = formatted[stack]
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Compare(b.Age, a.Age) })
	return holders
}
