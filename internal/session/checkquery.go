package session

import (
	"cmp"
	"context"
	"database/sql/driver"
	"io"

	"github.com/pool/pool/internal/drivercall"
)

// CanCheck reports whether Ping can run, through the driver's Ping or Config.CheckQuery.
func (s *Session) CanCheck() bool { return s.caps.canPing || s.RunsCheckQuery() }

// RunsCheckQuery reports whether the next Ping runs Config.CheckQuery. Inside the application's
// transaction a query would take a snapshot, or fail if the transaction is aborted.
func (s *Session) RunsCheckQuery() bool {
	return s.shared.CheckQuery != "" && !s.rawTx.isOpen && !s.isReadOnlyTx
}

// runCheckQuery reads the whole result, because some drivers report an error only with the rows.
func (s *Session) runCheckQuery(ctx context.Context) error {
	query := s.disambiguateAdHoc(s.shared.CheckQuery, nil)
	result, err := drivercall.Query(ctx, s.conn, query, nil)
	if drivercall.Skipped(err) {
		var prepared driver.Stmt
		prepared, err = drivercall.Prepare(ctx, s.conn, query)
		if err != nil {
			return err
		}
		defer prepared.Close() // database/sql ignores this error too.
		result, err = drivercall.QueryStmt(ctx, prepared, nil)
	}
	if err != nil {
		return err
	}
	for row := make([]driver.Value, len(result.Columns())); err == nil; {
		err = ctx.Err()
		if err == nil {
			err = result.Next(row)
		}
	}
	if err == io.EOF { //nolint:errorlint // A wrapped EOF is a lost connection.
		err = nil
	}
	return cmp.Or(err, result.Close())
}
