// Package replication asks a server for its role and replication position. There is one file for each
// database. No query needs a privilege beyond those of an ordinary user.
package replication

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/drivercall"
	"github.com/pool/pool/internal/topology"
)

// Reader polls one connection, and may remember what that connection's server has answered.
type Reader interface {
	ReadStatus(ctx context.Context, conn driver.Conn) (topology.Status, error)
}

// NewReader returns a Reader for one connection of the driver that d describes, or nil if its database is
// not supported.
func NewReader(d *dialect.Dialect) Reader {
	switch d.Server {
	case dialect.LookupByName("postgres").Server:
		return new(postgresReader)
	case dialect.LookupByName("mysql").Server:
		return new(mysqlReader)
	case dialect.LookupByName("oracle").Server:
		return oracleReader{}
	}
	return nil
}

// queryRow stores the first row of query as text, because the drivers disagree on the types of numbers.
func queryRow(ctx context.Context, conn driver.Conn, query string, columns ...*string) error {
	rows, err := drivercall.Query(ctx, conn, query, nil)
	if drivercall.Skipped(err) {
		var stmt driver.Stmt
		stmt, err = drivercall.Prepare(ctx, conn, query)
		if err != nil {
			return err
		}
		defer stmt.Close() // database/sql ignores this error too.
		rows, err = drivercall.QueryStmt(ctx, stmt, nil)
	}
	if err != nil {
		return err
	}
	return cmp.Or(scanRow(rows, columns), rows.Close())
}

func scanRow(rows driver.Rows, columns []*string) error {
	values := make([]driver.Value, len(rows.Columns()))
	if err := rows.Next(values); err != nil {
		return err
	}
	if len(values) != len(columns) {
		return fmt.Errorf("the result has %d columns, expected %d", len(values), len(columns))
	}
	for i, value := range values {
		switch value := value.(type) {
		case nil:
			*columns[i] = ""
		case []byte:
			*columns[i] = string(value)
		default:
			*columns[i] = fmt.Sprint(value)
		}
	}
	return nil
}
