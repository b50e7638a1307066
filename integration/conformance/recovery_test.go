package conformance

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

type panickingValuer struct{}

func (panickingValuer) Value() (driver.Value, error) { panic("in Value") }

// database/sql does not release the handle after some of these panics. Without SetMaxOpenConns
// it opens another connection, so the pool must not run out either.
func TestRecoveredValuerPanicsDoNotExhaustPool(t *testing.T) {
	calls := map[string]func(context.Context, *run, *sql.Stmt){
		"db.Exec": func(ctx context.Context, r *run, _ *sql.Stmt) {
			_, _ = r.db.ExecContext(ctx, r.rebind(selectItem), panickingValuer{})
		},
		"db.Query": func(ctx context.Context, r *run, _ *sql.Stmt) {
			readRows(r.db.QueryContext(ctx, r.rebind(selectItem), panickingValuer{}))
		},
		"stmt.Exec": func(ctx context.Context, _ *run, stmt *sql.Stmt) {
			_, _ = stmt.ExecContext(ctx, panickingValuer{})
		},
		"stmt.Query": func(ctx context.Context, _ *run, stmt *sql.Stmt) {
			readRows(stmt.QueryContext(ctx, panickingValuer{}))
		},
	}
	forEachTarget(t, slices.Concat(serverDrivers, sqliteDrivers), func(t *testing.T, target target) {
		for name, call := range calls {
			program := func(r *run) {
				ctx, cancel := context.WithTimeout(r.Context(), testTimeout)
				defer cancel()
				stmt := r.prepare(r.db, selectItem)
				for range 10 {
					require.PanicsWithValue(r, "in Value", func() { call(ctx, r, stmt) })
				}
				assert.Len(r, readRows(stmt.QueryContext(ctx, 1)).rows, 1)
			}
			t.Run(name, func(t *testing.T) {
				target.runProgram(t, target.openBaseline(t), program)
				db, connector := target.openPooled(t, pool.WithMaxSize(2))
				target.runProgram(t, db, program)
				assert.Empty(t, connector.Holders())
			})
		}
	})
}

// The server's statement keeps the old enum's OID as its parameter type, and fails at every
// execution. database/sql never prepares it again.
func TestOpenStatementWithEnumParameterFailsOnceAfterEnumIsReplaced(t *testing.T) {
	const recreateSchema = `drop schema if exists app cascade;
		create schema app;
		create type app.color as enum ('red');
		create table app.paint (color app.color)`
	const replaceType = `alter type app.color rename to old_color;
		create type app.color as enum ('red', 'blue');
		alter table app.paint alter column color type app.color using color::text::app.color`
	forEachTarget(t, postgresDrivers, func(t *testing.T, target target) {
		for sqlState, change := range map[string]string{"XX000": recreateSchema, "42804": replaceType} {
			t.Run(sqlState, func(t *testing.T) {
				db, _ := target.openPooled(t)
				r := target.newRun(t, db)
				r.mustExec(r.other, recreateSchema)
				stmt := r.prepare(db, "insert into app.paint values (?)")
				for range 3 {
					r.mustExecStmt(stmt, "red")
				}

				r.mustExec(r.other, "delete from app.paint; "+change)
				_, err := stmt.Exec("red")
				require.ErrorContains(t, err, sqlState)
				for range 5 {
					r.mustExecStmt(stmt, "red")
				}
				assert.EqualValues(t, 5, r.queryInt(r.other, "select count(*) from app.paint"))
			})
		}
	})
}
