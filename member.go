package pool

import (
	"cmp"
	"context"
	"database/sql/driver"
	"time"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/dialplan"
	"github.com/pool/pool/internal/member"
	"github.com/pool/pool/internal/redact"
	"github.com/pool/pool/internal/session"
)

func init() {
	member.GetPool = func(connector driver.Connector) (member.Pool, error) {
		c := connector.(*Connector)
		return memberPool{c.pool}, c.configErr
	}
}

// memberPool implements member.Pool, which documents the methods.
type memberPool struct{ *pool }

func (p memberPool) GetSessions() *session.Shared { return &p.sessions }

func (p memberPool) GetDialect() *dialect.Dialect {
	p.mu.Lock()
	inner := p.dials.inner
	p.mu.Unlock()
	return p.cfg.detectDialect(inner)
}

func (p memberPool) GetLoad() (callCount int, isSaturated bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	callCount = len(p.active) + p.waiters.Len()
	return callCount, callCount >= p.maxSize
}

func (p memberPool) HasRespondedSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.clock.Time(p.getLastRoundTripAtLocked(true)).After(t)
}

func (p memberPool) GetGeneration() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return p.dials.generation + 1
	}
	return p.dials.generation
}

func (p memberPool) Dial(ctx context.Context, isNeeded bool) (conn driver.Conn, class dialect.Class, err error) {
	p.mu.Lock()
	startedAt := p.clock.Now()
	dials := p.dials // A copy, to read after the unlock.
	isRetry := dials.lastErr != nil && dials.lastErrClass == dialect.LoginRefused
	switch {
	case p.isClosed:
		defer p.mu.Unlock()
		return nil, dialect.Unknown, p.closedErr
	case isRetry && (dials.scheduler.Len() > 0 || startedAt < dials.scheduler.RetryAt(isNeeded)):
		defer p.mu.Unlock()
		return nil, dialect.LoginRefused, dials.lastErr
	}
	isCounted := isRetry && dials.scheduler.InLockoutBackoff()
	if isCounted { // In advance, or the pool could start the last permitted login beside this one.
		p.recordFailureLocked(dialplan.RefusedLoginWithLockout, startedAt)
	}
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, cmp.Or(p.cfg.connectTimeout.value, defaultConnectTimeout))
	defer cancel()
	failure := dialplan.OtherFailure
	conn, err = dials.inner.Connect(ctx)
	if err != nil {
		var countsTowardLockout bool
		class, countsTowardLockout = p.sessions.ClassifyDial(dials.dialect, err)
		err = redact.Error(err)
		if countsTowardLockout {
			failure = dialplan.RefusedLoginWithLockout
		} else if class == dialect.LoginRefused {
			failure = dialplan.RefusedLogin
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	// Only the start and the end of refusals concern the pool. Any other result must not delay its own dials.
	if p.dials.generation != dials.generation || !isRetry && class != dialect.LoginRefused {
		return conn, class, err
	}
	now := p.clock.Now()
	p.dials.lastErr, p.dials.lastErrClass = err, class
	p.dials.hasSeenLockout = p.dials.hasSeenLockout || failure == dialplan.RefusedLoginWithLockout
	if err == nil {
		d := new(dialTask)
		p.dials.scheduler.RecordStart(d, startedAt)
		p.dials.scheduler.RecordSuccess(d, p.sessions.DeadConnCount(), now)
	} else if !isCounted || class != dialect.LoginRefused {
		p.recordFailureLocked(failure, now)
	}
	p.reconcileLocked(now)
	return conn, class, err
}

// recordFailureLocked extends the backoff for a dial that the scheduler has not started.
func (p memberPool) recordFailureLocked(failure dialplan.Failure, now clock.Instant) {
	d := new(dialTask)
	p.dials.scheduler.RecordStart(d, now)
	p.dials.scheduler.RecordFailure(d, failure, now)
}
