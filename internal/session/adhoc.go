package session

import (
	"context"
	"database/sql/driver"

	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/sqltext"
)

// adHocCall is an Exec or Query that is not prepared first, and its outcome.
type adHocCall struct {
	query   string
	args    []driver.NamedValue
	isQuery bool
	effect  sqltext.Effect

	result driver.Result
	rows   driver.Rows
}

// ExecContext implements driver.ExecerContext.
func (h *Handle) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	call := adHocCall{query: query, args: args}
	err := h.startCall(ctx, caller.Unknown, func(s *Session) error { return h.runAdHoc(ctx, s, &call) })
	return call.result, err
}

// QueryContext implements driver.QueryerContext.
func (h *Handle) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	call := adHocCall{query: query, args: args, isQuery: true}
	err := h.startCall(ctx, caller.Unknown, func(s *Session) error { return h.runAdHoc(ctx, s, &call) })
	return call.rows, err
}

// runAdHoc converts the arguments if CheckNamedValue has not, and makes the call unless it is unsafe.
func (h *Handle) runAdHoc(ctx context.Context, s *Session, call *adHocCall) (err error) {
	scanned := s.shared.effects.Scan(call.query)
	s.Activity.lastSQL.Store(&scanned.Text)
	call.effect = scanned.Effect
	hasRawArgs := h.hasRawArgs
	h.hasRawArgs = false
	if call.isQuery && !s.caps.canQuery || !call.isQuery && !s.caps.canExec {
		return driver.ErrSkip
	}
	if hasRawArgs {
		call.args, err = h.convertArgs(nil, call.args)
		if err != nil {
			return err
		}
	}
	if err := s.checkRawTx(call.effect, nil); err != nil {
		return err
	}
	s.recordStatementStart(call.effect)
	s.unblockDDL(ctx, call.effect)
	if s.shared.AutoPrepare && isSafeToAutoPrepare(s, call) {
		return h.runAutoPrepared(ctx, s, call)
	}
	return h.sendAdHoc(ctx, s, call)
}

// sendAdHoc calls the driver and records the outcome.
func (h *Handle) sendAdHoc(ctx context.Context, s *Session, call *adHocCall) (err error) {
	var result driver.Result
	var rows driver.Rows
	sentQuery := s.disambiguateAdHoc(call.query, call.args)
	s.markCallStart(statementCall)
	if call.isQuery {
		rows, err = drivercall.Query(ctx, s.conn, sentQuery, call.args)
	} else {
		result, err = drivercall.Exec(ctx, s.conn, sentQuery, call.args)
	}
	if drivercall.Skipped(err) {
		s.Activity.markCallEnd()
		return err
	}
	if err != nil && s.dialect.SharesStatements && s.stmts.Find(call.query) != nil {
		// Without disambiguateAdHoc, pgx would have executed the open statement and parsed nothing.
		err = dialect.UnwrapAbortedTxError(err)
	}
	class := s.recordRoundTrip(ctx, err)
	if class == dialect.Stale {
		s.shared.queries.Invalidate(call.query)
	}
	h.recordEffect(s, call.effect, nil, err)
	if !call.isQuery {
		call.result, err = s.detachResult(result, err)
	} else if err == nil {
		call.rows = h.openRows(ctx, s, rows, nil)
	}
	return err
}
