package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// workload builds a call on an open database.
type workload func(db *database, driver string) call

func getPlaceholder(driver string) string {
	if driver == mySQLConfig.driver {
		return "?"
	}
	return "$1"
}

func buildPointQuery(driver string) string {
	return "select name from item where id = " + getPlaceholder(driver)
}

func pickRandomID() int { return 1 + rand.IntN(tableRows) }

func scanName(row *sql.Row) error {
	var name string
	return row.Scan(&name)
}

func newPointQueryCall(db *database, driver string) call {
	query := buildPointQuery(driver)
	return func(ctx context.Context) error { return scanName(db.QueryRowContext(ctx, query, pickRandomID())) }
}

func newPreparedQueryCall(db *database, driver string) call {
	stmt := mustSucceed(db.Prepare(buildPointQuery(driver)))
	return func(ctx context.Context) error { return scanName(stmt.QueryRowContext(ctx, pickRandomID())) }
}

// newRoundRobinWorkload prepares stmtCount statements and executes the next one at each call.
func newRoundRobinWorkload(stmtCount int) workload {
	return func(db *database, driver string) call {
		stmts := make([]*sql.Stmt, stmtCount)
		for i := range stmts {
			stmts[i] = mustSucceed(db.Prepare(fmt.Sprintf("%s /* %d */", buildPointQuery(driver), i)))
		}
		var calls atomic.Int64
		return func(ctx context.Context) error {
			return scanName(stmts[int(calls.Add(1))%stmtCount].QueryRowContext(ctx, pickRandomID()))
		}
	}
}

// newManyStmtsCall executes each statement enough times beforehand to reach most connections.
func newManyStmtsCall(db *database, driver string) call {
	work := newRoundRobinWorkload(10_000)(db, driver)
	runClosedLoop(16, 15*time.Second, work)
	return work
}

func newProcedureCall(db *database, driver string) call {
	procedure := mustSucceed(db.Prepare("call touch(" + getPlaceholder(driver) + ")"))
	queries := repeatFiveTimes(newRoundRobinWorkload(5)(db, driver))
	return func(ctx context.Context) error {
		if _, err := procedure.ExecContext(ctx, pickRandomID()); err != nil {
			return err
		}
		return queries(ctx)
	}
}

func repeatFiveTimes(work call) call {
	return func(ctx context.Context) error {
		for range 5 {
			if err := work(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func newUpdateCall(db *database, _ string) call {
	return func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, "update item set name = name where id = $1", pickRandomID())
		return err
	}
}

func newTableScanCall(db *database, _ string) call {
	return func(ctx context.Context) error {
		rows, err := db.QueryContext(ctx, "select id, name from item")
		if err != nil {
			return err
		}
		defer rows.Close()
		var (
			id   int
			name string
		)
		for rows.Next() {
			if err := rows.Scan(&id, &name); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

func wrapInTransaction(db *database, query func(context.Context, *sql.Tx) *sql.Row) call {
	return func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return errors.Join(scanName(query(ctx, tx)), tx.Commit())
	}
}

func newTransactionCall(db *database, driver string) call {
	return wrapInTransaction(db, func(ctx context.Context, tx *sql.Tx) *sql.Row {
		return tx.QueryRowContext(ctx, buildPointQuery(driver), pickRandomID())
	})
}

func newTxStmtCall(db *database, driver string) call {
	stmt := mustSucceed(db.Prepare(buildPointQuery(driver)))
	return wrapInTransaction(db, func(ctx context.Context, tx *sql.Tx) *sql.Row {
		return tx.StmtContext(ctx, stmt).QueryRowContext(ctx, pickRandomID())
	})
}

func newConnQueryCall(db *database, driver string) call {
	return func(ctx context.Context) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		return errors.Join(scanName(conn.QueryRowContext(ctx, buildPointQuery(driver), pickRandomID())), conn.Close())
	}
}

func newDuplicateKeyCall(db *database, driver string) call {
	query := newPointQueryCall(db, driver)
	return func(ctx context.Context) error {
		if rand.IntN(10) > 0 {
			return query(ctx)
		}
		_, err := db.ExecContext(ctx, "insert into item values ($1, '')", pickRandomID())
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "23505" {
			return nil
		}
		return fmt.Errorf("expected a duplicate key: %w", err)
	}
}
