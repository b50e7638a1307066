package conformance

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// An in-memory database is lost with its connection, so discarding a connection that
// database/sql would keep destroys data.
func TestInMemorySQLiteSurvivesSameErrorsAsBaseline(t *testing.T) {
	failures := map[string]func(*run){
		"constraint":    func(r *run) { require.Error(r, r.exec(r.db, insertItem, 1, "again")) },
		"syntax":        func(r *run) { require.Error(r, r.exec(r.db, "nonsense")) },
		"missing table": func(r *run) { require.Error(r, r.query(r.db, "select * from missing where id = ?", 1).err) },
		"error in a row": func(r *run) {
			require.Error(r, r.query(r.db, "select abs(-9223372036854775807 - ?)", 1).err)
		},
		"bad argument": func(r *run) { require.Error(r, r.query(r.db, selectItem, failingValuer{}).err) },
		"error that quotes a server's": func(r *run) {
			for _, quoted := range []string{
				"ORA-28", "ORA-03113", "connection timeout", "broken pipe", "(SQLSTATE 57P01)", "bad connection",
			} {
				require.ErrorContains(r, r.query(r.db, "select json_extract('{}', ?)", quoted).err, quoted)
			}
		},
		"write while query-only": func(r *run) {
			r.mustExec(r.db, "pragma query_only = on")
			require.Error(r, r.exec(r.db, insertItem, 4, "four"))
		},
		"rollback after SQLite's own": func(r *run) {
			tx := r.begin(r.Context())
			require.Error(r, r.exec(tx, "insert or rollback into item values (1, 'again')"))
			r.record("rollback", tx.Rollback())
		},
		"failed commit": func(r *run) {
			r.mustExec(r.db, "pragma foreign_keys = on")
			r.mustExec(r.db, "create table part (item integer references item deferrable initially deferred)")
			tx := r.begin(r.Context())
			r.mustExec(tx, "insert into part values (99)")
			require.Error(r, tx.Commit())
		},
		"cancelled statement": func(r *run) {
			require.Error(r, r.cancelRunningCall(func(ctx context.Context) error {
				return r.recordResult(r.db.ExecContext(ctx, r.dialect.slow, 1))
			}))
		},
		"cancelled query": func(r *run) {
			require.Error(r, r.cancelRunningCall(func(ctx context.Context) error {
				return r.db.QueryRowContext(ctx, r.dialect.slow, 1).Scan(new(int))
			}))
		},
		"expired deadline on a held connection": func(r *run) {
			conn := r.openConn()
			defer conn.Close()
			ctx, cancel := context.WithTimeout(r.Context(), 0)
			defer cancel()
			_, _ = conn.ExecContext(ctx, selectItem, 1) // On mattn it may finish before the interrupt.
		},
		"cancelled rows":        testCancelledRows,
		"cancelled transaction": cancelTransaction,
	}
	for _, driver := range sqliteDrivers {
		target := target{driver: driver, dsn: ":memory:", dialect: sqliteSQL}
		for name, failure := range failures {
			runFailure := func(t *testing.T, db *sql.DB) []string {
				r := &run{T: t, target: target, db: db}
				r.createItems(db)
				failure(r)
				r.waitForRelease()
				assert.NoError(t, r.query(db, "select * from item").err, "the database still exists")
				return r.transcript
			}
			t.Run(driver+"/"+name, func(t *testing.T) {
				baseline := target.openBaseline(t)
				baseline.SetMaxOpenConns(1)
				expected := runFailure(t, baseline)
				for mode, opts := range poolModes {
					db, _ := target.openPooled(t, append(opts, pool.WithMaxSize(1))...)
					assert.Equal(t, expected, runFailure(t, db), mode)
				}
			})
		}
	}
}
