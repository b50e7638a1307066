package ecosystem

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// queryPath is one database/sql API through which a query can be executed.
type queryPath struct {
	name string
	read reader
}

// reader executes a query and returns its rows, joined by commas.
type reader func(context.Context) (string, error)

func (r queryPath) usesConn() bool { return strings.HasPrefix(r.name, "Conn") }

// buildQueryPaths returns every queryPath for a query that has one column.
func buildQueryPaths(t *testing.T, db *sql.DB, query string, args ...any) []queryPath {
	stmt, err := db.Prepare(query)
	require.NoError(t, err)
	// These pass no context, because the connection is borrowed with the context of BeginTx.
	adHoc := func(tx *sql.Tx) (*sql.Rows, error) { return tx.Query(query, args...) }
	prepared := func(tx *sql.Tx) (*sql.Rows, error) { return tx.Stmt(stmt).Query(args...) }
	return []queryPath{
		{"DB", func(ctx context.Context) (string, error) { return joinRows(db.QueryContext(ctx, query, args...)) }},
		{"Stmt", func(ctx context.Context) (string, error) { return joinRows(stmt.QueryContext(ctx, args...)) }},
		{"Tx", readInTx(db.BeginTx, adHoc)},
		{"Tx.Stmt", readInTx(db.BeginTx, prepared)},
		{"Conn", readOnConn(db, func(ctx context.Context, conn *sql.Conn) (string, error) {
			return joinRows(conn.QueryContext(ctx, query, args...))
		})},
		{"Conn.Prepare", readOnConn(db, func(ctx context.Context, conn *sql.Conn) (string, error) {
			connStmt, err := conn.PrepareContext(ctx, query)
			if err != nil {
				return "", err
			}
			defer connStmt.Close()
			return joinRows(connStmt.QueryContext(ctx, args...))
		})},
		{"Conn.BeginTx", readOnConn(db, func(ctx context.Context, conn *sql.Conn) (string, error) {
			return readInTx(conn.BeginTx, prepared)(ctx)
		})},
	}
}

func readInTx(
	begin func(context.Context, *sql.TxOptions) (*sql.Tx, error), run func(*sql.Tx) (*sql.Rows, error),
) reader {
	return func(ctx context.Context) (string, error) {
		tx, err := begin(ctx, nil)
		if err != nil {
			return "", err
		}
		defer tx.Rollback() //nolint:errcheck // It has an effect only if the read has failed.
		rows, err := joinRows(run(tx))
		if err != nil {
			return "", err
		}
		return rows, tx.Commit()
	}
}

func readOnConn(db *sql.DB, read func(context.Context, *sql.Conn) (string, error)) reader {
	return func(ctx context.Context) (string, error) {
		conn, err := db.Conn(ctx)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return read(ctx, conn)
	}
}

func joinRows(rows *sql.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var all []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return "", err
		}
		all = append(all, value)
	}
	return strings.Join(all, ", "), rows.Err()
}

func (r queryPath) mustRead(ctx context.Context, t *testing.T) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	rows, err := r.read(ctx)
	require.NoError(t, err, r.name)
	return rows
}

func findQueryPath(t *testing.T, all []queryPath, name string) queryPath {
	i := slices.IndexFunc(all, func(r queryPath) bool { return r.name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return all[i]
}
