package pool

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"log/slog"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/dialplan"
	"github.com/pool/pool/internal/redact"
)

// defaultConnectTimeout bounds a dial. Without it, a caller with no deadline would wait indefinitely
// for an unreachable server.
const defaultConnectTimeout = 30 * time.Second

// dialState is what the pool dials with, and the result of the last dial.
type dialState struct {
	inner      driver.Connector
	dialect    *dialect.Dialect
	generation uint64                        // calls of Refresh and changes of inner
	scheduler  dialplan.Scheduler[*dialTask] // holds the running dials, and decides when to start more

	lastErr          error         // nil if the last dial succeeded
	lastErrClass     dialect.Class // classification of lastErr
	hasSeenLockout   bool          // a refused login came from a server that locks accounts
	consecutiveFails int
	failingSince     clock.Instant // start of the first of those dials
	lastFailedAt     clock.Instant // end of the last; the next dial may come long after the fault has ended

	sessionLimitedUntil clock.Instant // a connection that is returned before this has limitedIdleTimeout

	initialSize         int // WithInitialSize until that many are open, and then 0
	pendingReplacements int // dials requested ahead of need: for expiring connections, failover or session keys
}

// dialTask opens a connection and runs the connect hooks. It belongs to the pool, not to one caller.
type dialTask struct {
	task
	backoff       time.Duration // the delay that preceded it
	extendedUntil clock.Instant // 0 until the default timeout is reached

	// run sets these after a failure. Read them only if hasReturned.
	errClass            dialect.Class
	countsTowardLockout bool
	ctxErr              error // the cause of its context when the driver returned
}

// startDialLocked dials with an empty context. A driver may choose the user from a context's values,
// and the connection will serve other callers.
func (p *pool) startDialLocked(now clock.Instant) {
	p.counters.totals.Dials++
	c := &pooledConn{id: p.lastConnIDLocked()}
	c.session.Owner = c
	p.setStateLocked(c, stateOpening)

	d := &dialTask{
		name:    "opening a connection",
		conn:    c,
		timeout: p.cfg.connectTimeout.or(defaultConnectTimeout),
		backoff: p.dials.scheduler.CurrentBackoff(),
	}
	if !p.cfg.connectTimeout.isSet {
		// A caller with a later deadline may be waiting for a database that is resuming from a pause.
		d.canExtendLocked = func(now clock.Instant) bool {
			d.extendedUntil = cmp.Or(d.extendedUntil, p.waits.latestDeadline)
			return now < min(d.extendedUntil, p.waits.latestDeadline) && p.hasWaitersLocked()
		}
	}
	inner, driverDialect := p.dials.inner, p.dials.dialect
	d.run = func(ctx context.Context) error {
		err := c.session.Open(ctx, &p.sessions, inner, driverDialect)
		d.ctxErr = context.Cause(ctx)
		if errors.Is(err, context.Canceled) && d.ctxErr != nil {
			err = d.ctxErr // An extended dial is cancelled with its timeout error as the cause.
		}
		if err != nil {
			d.errClass, d.countsTowardLockout = p.sessions.ClassifyDial(c.session.Dialect(), err)
			err = redact.Error(err)
		}
		event := DialEvent{ConnID: c.id, Duration: p.clock.Now().Sub(now), Err: err}
		p.emit(func(o *Observer) func(DialEvent) { return o.Dial }, event)
		return err
	}
	p.dials.scheduler.RecordStart(d, now)
	p.startTaskLocked(context.Background(), d, now)
}

// abandonDialLocked frees the slot of a stalled dial, which continues and may still succeed.
func (p *pool) abandonDialLocked(d *dialTask) {
	p.dials.scheduler.MarkAbandoned(d)
	p.setStateLocked(d.conn, stateAbandoned)
}

func (p *pool) cancelDialLocked(d *dialTask) {
	p.dials.scheduler.Remove(d)
	d.cancel(nil)
}

// resetDialsLocked cancels the running dials, forgets them and all past failures, and returns them.
func (p *pool) resetDialsLocked() []*dialTask {
	running := p.dials.scheduler.Reset()
	for _, d := range running {
		// go-ora has a data race when a dial is cancelled, so cancel only one that hangs.
		if p.dials.dialect.HasAsyncCancel {
			time.AfterFunc(defaultConnectTimeout, func() { d.cancel(nil) })
		} else {
			d.cancel(nil)
		}
	}
	return running
}

func (p *pool) recordDialSuccessLocked(d *dialTask, now clock.Instant) {
	dials := &p.dials
	if dials.consecutiveFails > 0 {
		p.logLocked(slog.LevelInfo, "pool: connections can be opened again",
			slog.Duration("duration", dials.lastFailedAt.Sub(dials.failingSince)),
			slog.Int("failed_dials", dials.consecutiveFails))
	}
	p.health.RecordDial(now)
	dials.scheduler.RecordSuccess(d, p.sessions.DeadConnCount(), now)
	dials.dialect = d.conn.session.Dialect()
	dials.pendingReplacements = max(0, dials.pendingReplacements-1)
	dials.lastErr, dials.lastErrClass = nil, dialect.Unknown
	dials.consecutiveFails = 0
	if d.conn.state != stateAbandoned {
		return
	}
	// The dial was slow, not hung. It takes a free slot, or that of the newest dial.
	if p.countFreeSlotsLocked() <= 0 {
		newest := dials.scheduler.FindNewestWithSlot()
		if newest == nil {
			return
		}
		p.abandonDialLocked(newest)
		p.cancelDialLocked(newest)
	}
	p.setStateLocked(d.conn, stateOpening)
}

func (p *pool) recordDialFailureLocked(d *dialTask, now clock.Instant) {
	dials := &p.dials
	err, class := d.err, dialect.Unknown
	if d.hasReturned {
		err, class = wrapDialTimeout(err, d.ctxErr, d.timeout), d.errClass
	}
	failure := dialplan.OtherFailure
	level, message := slog.LevelWarn, "pool: cannot open connections"
	if class == dialect.LoginRefused {
		failure = dialplan.RefusedLogin
		level, message = slog.LevelError, "pool: the server refuses the login"
		if d.countsTowardLockout {
			failure = dialplan.RefusedLoginWithLockout
			dials.hasSeenLockout = true
		}
	}
	if class == dialect.TooManySessions {
		dials.sessionLimitedUntil = now.Add(surplusIdleTimeout)
		p.maintenanceTimer.ScheduleNoLaterThan(now, now)
	}
	isFirstRefusal := class == dialect.LoginRefused && dials.lastErrClass != class
	if dials.lastErr == nil || isFirstRefusal {
		p.logErrorLocked(level, message, err)
	}
	p.countDialFailureLocked(err, now)
	dials.consecutiveFails++
	dials.lastFailedAt = now
	if dials.consecutiveFails == 1 {
		dials.failingSince = d.startedAt
	}
	dials.scheduler.RecordFailure(d, failure, now)
	dials.lastErr, dials.lastErrClass = err, class
	dials.pendingReplacements = 0
}
