package pool

import (
	"log/slog"

	"github.com/pool/pool/internal/clock"
	"github.com/pool/pool/internal/retire"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/stmtcache"
)

// minEvictionsToLog keeps the statements of an application's startup from triggering the cache warning.
const minEvictionsToLog = 1000

// applyBorrowResultLocked acts on what the session observed during a borrow or a cleanup.
func (p *pool) applyBorrowResultLocked(c *pooledConn, now clock.Instant) {
	result, stmtCounts := c.session.TakeBorrowResult()
	p.addCountsLocked(result, stmtCounts)
	if result.HookFailed {
		p.recordHookFailureLocked(c.session.HookErr(), now)
	}
	if result.HadRoundTrip {
		p.recordRoundTripLocked(c, now)
	}
	// After a failover, connections to the former primary still pass pings. Only their errors identify them.
	switch {
	case p.retirement.IsRetired(c.id):
	case result.BadConn:
		maxID := p.retirement.RecordBadConn(retire.Borrow{ConnID: c.id, Seq: c.borrowSeq, At: c.borrowedAt},
			retire.Borrow{ConnID: p.lastConnIDLocked(), Seq: p.counters.totals.Borrows, At: now})
		p.retireConnsLocked(maxID, ClosedSuspect, now)
	case result.RefusedWrite:
		p.handleRefusedWriteLocked(c, now)
	case result.Wrote:
		p.retireConnsLocked(p.retirement.RecordWrite(c.id, now), ClosedReadOnly, now)
	}
}

func (p *pool) handleRefusedWriteLocked(c *pooledConn, now clock.Instant) {
	action := p.retirement.RecordRefusedWrite(c.id, now)
	if action != retire.ReplaceNone {
		c.session.MarkForClose(session.ReadOnly)
	}
	if action == retire.ReplaceAll {
		p.retireConnsLocked(p.lastConnIDLocked(), ClosedReadOnly, now)
	} else if action == retire.ReplaceOne && len(p.idle) > 0 {
		// The idle connections serve every caller, so nothing else would start a dial.
		p.dials.pendingReplacements = max(p.dials.pendingReplacements, 1)
	}
}

func (p *pool) recordHookFailureLocked(err error, now clock.Instant) {
	p.dials.scheduler.RecordHookFailure(now)
	const message = "pool: a hook is failing, and each failure closes a connection; " +
		"observers get its error in CloseEvent.HookErr"
	p.recordErrorLocked(hookIncident, now, message, err)
}

func (p *pool) addCountsLocked(result session.BorrowResult, stmtCounts stmtcache.Counts) {
	totals := &p.counters.totals
	totals.SessionKeyHits += int64(result.KeyHits)
	totals.SessionKeySwitches += int64(result.KeySwitches)
	totals.StatementHits += stmtCounts.Hits
	totals.StatementMisses += stmtCounts.Misses
	totals.StatementEvictions += stmtCounts.Evictions

	// A cache that is too small makes statements slower than without the pool.
	p.counters.stmtOverflows += stmtCounts.Overflows
	if !p.counters.isOverflowLogged && p.counters.stmtOverflows >= max(minEvictionsToLog, totals.StatementHits/10) {
		p.counters.isOverflowLogged = true
		const message = "pool: statement cache is evicting frequently used statements; increase WithStatementCache"
		p.logLocked(slog.LevelWarn, message, slog.Int64("evictions", p.counters.stmtOverflows))
	}
}
