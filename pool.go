package pool

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/pool/pool/internal/affinity"
	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/health"
	"github.com/pool/pool/internal/logging"
	"github.com/pool/pool/internal/retire"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/waitqueue"
)

// connState is the lifecycle state of a connection. Only setStateLocked changes it.
// docs/architecture.md has the diagram.
type connState uint8

const (
	stateClosed    connState = iota // also the state before the dial
	stateOpening                    // a dial is running
	stateIdle                       // in pool.idle
	stateActive                     // borrowed, and in pool.active
	stateChecking                   // a ping, reset or cleanup is running with no borrower
	stateClosing                    // the driver's Close is running
	stateAbandoned                  // the pool no longer waits for its driver call, which is still running
	stateTrial                      // a rotation's trial connection, which occupies no slot
	stateCount
)

// abandonedPerSlot times the max size is how many abandoned calls may run without occupying a slot.
// Without this bound, a driver that always hangs would exhaust the process's sockets.
const abandonedPerSlot = 4

// pooledConn is one driver connection. pool.mu guards every field but session, which belongs to the
// borrower, to the running task, or to the pool while idle. A borrower may read the times and
// returnSeq without the mutex.
type pooledConn struct {
	id      uint64 // value of Stats.Dials at its dial, so a higher ID is a newer connection
	session session.Session
	state   connState
	check   *checkTask // the running check, or nil
	close   *closeTask // nil until the pool closes it
	// cancelReset is set while the first ResetSession runs on the borrower's goroutine.
	cancelReset context.CancelFunc

	// Copies of the session's values, which can be read while a check owns the session.
	key      string // session key that the borrow hooks last ran for, if hasKey
	hasKey   bool
	inRawTx  bool  // a BEGIN sent as SQL is open
	stateSeq int64 // Stats.Borrows when its last stateful statement began, or 0

	returnSeq          int64           // sort key in pool.idle; positive after the first return
	borrowSeq          int64           // sort key in pool.active: Stats.Borrows at the last borrow
	grant              waitqueue.Grant // set while borrowed by a caller that had to wait
	isBackground       bool            // borrowed with a context from Background
	isLeakReported     bool            // the current borrow was logged as a possible leak
	isSlowCallReported bool            // the current borrow was logged as exceeding the leak threshold in a driver call
	hasReplacement     bool            // a replacement dial has been requested
	mayBeQueued        bool            // a pooler may be queuing its first call; see firstcall.go

	lifetime              retire.Lifetime
	borrowedAt, idleSince clock.Instant
	lastVerifiedAt        clock.Instant // time of the last return or successful ping
}

// pool holds the connections. Each one occupies one of maxSize slots from the start of its dial to the
// end of its close, unless it is abandoned. A method named ...Locked requires mu, under which no
// driver, hook, observer or logger is called.
type pool struct {
	cfg      config
	clock    clock.Clock
	log      logging.Logger
	sessions session.Shared
	// onTaskEndLocked is handleTaskEndLocked, the only call from a task back into the pool.
	onTaskEndLocked func(t connTask, now clock.Instant)

	mu               mutex           // guards the fields below
	idle             []*pooledConn   // sorted by returnSeq, so the most recently returned is last
	active           []*pooledConn   // sorted by borrowSeq, so the most recently borrowed is last
	countByState     [stateCount]int // the count for stateClosed has no meaning
	backgroundActive int             // active connections with isBackground
	maxSize          int
	sizeLimit        int // limit on len(active); equal to maxSize unless the pool is adaptive
	isClosed         bool
	closedErr        error // matches ErrClosed; set with isClosed

	exempt exemptConns
	// concurrentSinceSeq is the highest borrowSeq that has been active together with two later borrows.
	concurrentSinceSeq int64

	returns      returnHistory
	waiters      waitqueue.Queue[*waiter] // decides which waiter is served next
	waits        waitState
	dials        dialState
	sizing       sizingState
	health       health.Monitor[*checkTask] // the running checks, and whether a slow one makes the network suspect
	keyAffinity  affinity.Policy            // decides which session key to evict
	retirement   retire.Tracker             // which connection IDs to replace, after Refresh or a failover
	retireReason CloseReason                // reported for the connections that retirement.IsRetired
	counters     counters

	// The pool has no permanent goroutine. These timers run the work that becomes due with time.
	reconcileTimer, maintenanceTimer, maxWaitTimer, slowCheckTimer *clock.Timer

	rotationLock chan struct{} // holds a value during a rotation; a channel, so that a context can end the wait
	idleClosed   chan struct{} // closed after Close, once no check or close is running
	allClosed    chan struct{} // closed after Close, once only abandoned connections remain
}

// returnHistory describes the most recent return.
type returnHistory struct {
	last           *pooledConn
	lastSeq        int64 // highest returnSeq assigned
	lastAt         clock.Instant
	lastProgressAt clock.Instant // time of the last borrow, or return of a connection that was not dead
}

// exemptConns holds the two most recently returned connections with reliable session state, latest first.
// No default timeout closes them. stateful.go has the rules.
type exemptConns [2]*pooledConn

func (e *exemptConns) contains(c *pooledConn) bool { return e[0] == c || e[1] == c }

func (e *exemptConns) remove(c *pooledConn) {
	if index := slices.Index(e[:], c); index >= 0 {
		e[index], e[1] = e[1], nil
	}
}

// mutex is a sync.Mutex that can defer calls, such as logging, until it is unlocked.
type mutex struct {
	sync.Mutex
	afterUnlock []func()
}

func (m *mutex) Unlock() {
	calls := m.afterUnlock
	m.afterUnlock = nil
	m.Mutex.Unlock()
	for _, call := range calls {
		call()
	}
}

func (m *mutex) runAfterUnlock(call func()) { m.afterUnlock = append(m.afterUnlock, call) }

func (p *pool) logLocked(level slog.Level, message string, attrs ...slog.Attr) {
	p.mu.runAfterUnlock(func() { p.log.Log(level, message, attrs...) })
}

// setStateLocked changes c.state and updates the slices and counts. It has no other effect.
func (p *pool) setStateLocked(c *pooledConn, state connState) {
	switch c.state {
	case stateIdle:
		index := p.searchIdleLocked(c.returnSeq)
		p.idle = slices.Delete(p.idle, index, index+1)
	case stateActive:
		index, _ := slices.BinarySearchFunc(p.active, c.borrowSeq, func(c *pooledConn, seq int64) int {
			return cmp.Compare(c.borrowSeq, seq)
		})
		p.active = slices.Delete(p.active, index, index+1)
		if c.isBackground {
			p.backgroundActive--
			c.isBackground = false
		}
	default:
	}
	p.countByState[c.state]--
	p.countByState[state]++
	c.state = state
	switch state {
	case stateIdle:
		p.idle = slices.Insert(p.idle, p.searchIdleLocked(c.returnSeq), c)
	case stateActive:
		p.counters.totals.Borrows++
		c.borrowSeq = p.counters.totals.Borrows
		p.active = append(p.active, c)
		p.counters.totals.PeakActive = max(p.counters.totals.PeakActive, len(p.active))
	case stateClosing, stateAbandoned:
		p.exempt.remove(c)
	default:
	}
}

// searchIdleLocked returns the index in p.idle at which returnSeq is, or would be inserted.
func (p *pool) searchIdleLocked(returnSeq int64) int {
	// In LIFO order, nearly every return and borrow is at the end.
	switch last := len(p.idle) - 1; {
	case last < 0 || p.idle[last].returnSeq < returnSeq:
		return last + 1
	case p.idle[last].returnSeq == returnSeq:
		return last
	}
	index, _ := slices.BinarySearchFunc(p.idle, returnSeq, func(c *pooledConn, seq int64) int {
		return cmp.Compare(c.returnSeq, seq)
	})
	return index
}

// endBorrowLocked clears the record of c's borrower, if it has one, before c leaves stateActive.
func (p *pool) endBorrowLocked(c *pooledConn, now clock.Instant) {
	if c.isLeakReported || c.isSlowCallReported {
		c.isLeakReported, c.isSlowCallReported = false, false
		p.logLocked(slog.LevelInfo, "pool: a connection held beyond the leak threshold was returned",
			slog.Uint64("conn", c.id), slog.Duration("held", now.Sub(c.borrowedAt)))
	}
	c.session.Activity.Clear()
	if c.state == stateActive {
		p.counters.totals.UseDuration += max(0, now.Sub(c.borrowedAt))
		p.counters.lastRoundTripAt = max(p.counters.lastRoundTripAt, c.session.Activity.LastRoundTripAt())
	}
	// The queue orders waiters by their use time.
	p.waiters.RecordReturn(&c.grant, p.dials.scheduler.AvgDialDuration(), now)
}

func (p *pool) countOpenLocked() int {
	return len(p.idle) + len(p.active) + p.countByState[stateChecking]
}

// countFreeSlotsLocked returns how many dials may start. It is negative after SetMaxSize lowers the limit.
func (p *pool) countFreeSlotsLocked() int {
	occupiedCount := p.countOpenLocked() + p.countByState[stateOpening] + p.countByState[stateClosing]
	return p.maxSize - occupiedCount - p.countAbandonedOverLimitLocked()
}

// canAbandonLocked reports whether abandoning one more call would free its slot. It divides because
// abandonedPerSlot*maxSize may overflow.
func (p *pool) canAbandonLocked() bool {
	return p.countAbandonedLocked()/abandonedPerSlot < p.maxSize
}

// countAbandonedLocked includes a rotation's trial, which has no slot and may yet be abandoned.
func (p *pool) countAbandonedLocked() int {
	return p.countByState[stateAbandoned] + p.countByState[stateTrial]
}

// countAbandonedOverLimitLocked returns the number of abandoned calls that still occupy a slot.
func (p *pool) countAbandonedOverLimitLocked() int {
	if p.canAbandonLocked() {
		return 0
	}
	return p.countAbandonedLocked() - abandonedPerSlot*p.maxSize
}

// targetSizeLocked returns how many connections must be open even if no caller borrows one.
func (p *pool) targetSizeLocked() int {
	return max(p.cfg.minSize, p.dials.initialSize, min(1, len(p.waits.readyWaiters)))
}

// backgroundLimitLocked returns how many connections background callers may hold: by default three
// quarters of the size limit, rounded down.
func (p *pool) backgroundLimitLocked() int {
	return min(p.sizeLimit, p.cfg.backgroundLimit.or(max(1, p.sizeLimit-(p.sizeLimit+3)/4)))
}

func (p *pool) countFreeBackgroundSlotsLocked() int {
	return p.backgroundLimitLocked() - p.backgroundActive
}

// countEligibleWaitersLocked returns the number of waiters, less those that the background limit blocks.
func (p *pool) countEligibleWaitersLocked() int {
	return p.waiters.CountEligible(p.countFreeBackgroundSlotsLocked())
}

// hasWaitersLocked reports whether an eligible waiter, WaitReady or CheckHealth needs a connection.
func (p *pool) hasWaitersLocked() bool {
	return p.countEligibleWaitersLocked()+len(p.waits.readyWaiters)+p.waits.healthCallCount > 0
}

// areDialsFailingLocked is false in a full pool, where no dial could show that an error is out of date.
func (p *pool) areDialsFailingLocked(now clock.Instant) bool {
	return p.countOpenLocked() < p.maxSize && (p.dials.lastErr != nil || p.dials.scheduler.HasStalledDial(now))
}

// lastConnIDLocked returns the ID of the newest connection, which may still be opening.
func (p *pool) lastConnIDLocked() uint64 { return uint64(p.counters.totals.Dials) }
