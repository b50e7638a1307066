package pool

import (
	"log/slog"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/logging"
)

// An incident is a series of faults of one kind. It is logged at its first fault, and again when a minute
// has passed without one.
var (
	limitIncident      = newIncidentKind("timeouts at the connection limit have ended", "timeouts")
	dialWaitIncident   = newIncidentKind("timeouts while waiting for dials have ended", "timeouts")
	abandonIncident    = newIncidentKind("timeouts of dials, checks and closes have ended", "abandoned_calls")
	hookIncident       = newIncidentKind("hook failures have ended", "failures")
	checkQueryIncident = newIncidentKind("check query failures have ended", "failures")
	healthIncident     = newIncidentKind("CheckHealth failures have ended", "failures")
	readOnlyIncident   = newIncidentKind("replacement of read-only connections has ended", "closed_connections")
	deadConnIncident   = newIncidentKind("replacement of dead connections has ended", "closed_connections")
)

func newIncidentKind(endMessage, countKey string) logging.IncidentKind {
	return logging.IncidentKind{EndMessage: "pool: " + endMessage, CountKey: countKey}
}

// logErrorLocked formats err after p.mu is unlocked, because a driver's Error method is foreign code.
func (p *pool) logErrorLocked(level slog.Level, message string, err error) {
	p.mu.runAfterUnlock(func() { p.log.Log(level, message, slog.String("error", summarizeError(err))) })
}

// recordFaultLocked counts one fault of kind, and logs message if the fault starts an incident.
func (p *pool) recordFaultLocked(kind logging.IncidentKind, now clock.Instant, message string, attrs ...slog.Attr) {
	isFirst := p.log.RecordEvent(kind, now)
	if isFirst {
		p.logLocked(slog.LevelWarn, message, attrs...)
	}
}

// recordErrorLocked is recordFaultLocked for a fault that has an error.
func (p *pool) recordErrorLocked(kind logging.IncidentKind, now clock.Instant, message string, err error) {
	isFirst := p.log.RecordEvent(kind, now)
	if isFirst {
		p.logErrorLocked(slog.LevelWarn, message, err)
	}
}

// logFaultyCloseLocked logs the closes that result from a failover or a restart of the server.
func (p *pool) logFaultyCloseLocked(c *pooledConn, reason CloseReason, now clock.Instant) {
	switch reason {
	case ClosedReadOnly:
		const message = "pool: the server refused a write as read-only, as after a failover; replacing the connections"
		p.recordFaultLocked(readOnlyIncident, now, message, slog.Uint64("conn", c.id))
	case ClosedDead, ClosedSuspect:
		// DeadConnCount omits a connection that died of its own borrower's cancellation, which is routine.
		deadConnCount := p.sessions.DeadConnCount()
		isNewlyDead := deadConnCount != p.counters.loggedDeadConnCount
		p.counters.loggedDeadConnCount = deadConnCount
		isAffected := c.session.HasStaleHealthGeneration() || p.retirement.IsRetired(c.id)
		hasFailedCheckQuery := p.counters.lastCheck.connID == c.id && p.counters.lastCheck.err != nil
		if hasFailedCheckQuery {
			return // recordCheckQueryResultLocked has logged the cause, which may be the query and not the server.
		}
		if isNewlyDead || isAffected && p.log.IsIncidentOpen(deadConnIncident) {
			const message = "pool: a connection is dead, as after a restart or failover; " +
				"checking the others before their next use"
			p.recordFaultLocked(deadConnIncident, now, message, slog.Uint64("conn", c.id))
		}
	default:
	}
}

// recordWaitErrorLocked counts a waiter's timeout, and logs the first of an incident.
func (p *pool) recordWaitErrorLocked(err *waitError, now clock.Instant) {
	kind, message := limitIncident, "pool: callers are timing out at a full pool"
	if err.isCausedByDials() {
		kind, message = dialWaitIncident, "pool: callers are timing out while they wait for dials"
	} else if err.backgroundLimit == 0 {
		p.counters.recent.fullPoolTimeouts.Add(now)
	}
	isFirst := p.log.RecordEvent(kind, now)
	if isFirst {
		p.mu.runAfterUnlock(func() { p.log.Log(slog.LevelWarn, message, slog.String("error", err.Error())) })
	}
}

// recordCheckQueryResultLocked keeps the result of WithCheckQuery on c for CheckHealth.
func (p *pool) recordCheckQueryResultLocked(c *pooledConn, err error, now clock.Instant) {
	p.counters.lastCheck = checkResult{err: err, connID: c.id, expiresAt: now.Add(healthyWindow)}
	if err != nil {
		const message = "pool: the check query failed, and each failure closes a connection"
		p.recordErrorLocked(checkQueryIncident, now, message, err)
	}
}
