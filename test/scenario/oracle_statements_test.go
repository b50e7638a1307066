package scenario_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

func TestOraclePreparedStatementIsParsedOncePerConnection(t *testing.T) {
	t.Parallel()
	const size, callerCount, executionsPerCaller = 4, 16, 25
	f := openOraclePool(t, pool.WithMaxSize(size))
	f.warmConns(size)
	stmt, err := f.db.PrepareContext(f.ctx, oracletest.ArgumentQuery)
	require.NoError(t, err)
	defer stmt.Close()

	var group errgroup.Group
	for caller := range callerCount {
		group.Go(func() error {
			for i := range executionsPerCaller {
				expected, actual := caller*executionsPerCaller+i, -1
				if err := stmt.QueryRowContext(f.ctx, expected).Scan(&actual); err != nil {
					return err
				}
				assert.Equal(t, expected, actual)
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())

	counts := f.server.Counts()
	t.Logf("%d executions on %d connections: %d parses", callerCount*executionsPerCaller, size, counts.Parses)
	assert.LessOrEqual(t, counts.Parses, size)
	assert.Equal(t, callerCount*executionsPerCaller, counts.Parses+counts.Reruns)
	assert.Zero(t, counts.CursorCloses)
}

func TestOracleAutoPrepareSavesARoundTrip(t *testing.T) {
	t.Parallel()
	const statementCount = 20
	countRoundTrips := func(f *oracleFixture) int {
		for expected := range statementCount / 2 {
			var actual int
			require.NoError(t, f.db.QueryRowContext(f.ctx, oracletest.ArgumentQuery, expected).Scan(&actual))
			require.Equal(t, expected, actual)
			_, err := f.db.ExecContext(f.ctx, "delete from EMPLOYEE where ID = :1", expected)
			require.NoError(t, err)
		}
		// A stalled machine can leave the connection idle long enough for a check.
		counts := f.server.Counts()
		return counts.RoundTrips() - counts.Pings
	}
	baseline := countRoundTrips(openOracleBaseline(t))
	pooled := countRoundTrips(openOraclePool(t))
	autoPrepared := countRoundTrips(openOraclePool(t, pool.WithAutoPrepare()))
	t.Logf("round trips for %d statements: database/sql %d, pool %d, pool with WithAutoPrepare %d", statementCount,
		baseline, pooled, autoPrepared)
	assert.Equal(t, 2*statementCount, baseline)
	assert.Equal(t, 2*statementCount, pooled)
	assert.Equal(t, statementCount, autoPrepared)
}

// go-ora does not resend the argument types when it executes a statement again.
func TestOracleStatementSendsCorrectTypesWhenArgumentTypesChange(t *testing.T) {
	t.Parallel()
	const update = "update EMPLOYEE set CODE = :1"
	args := []any{12, "12", []byte("12"), nil, 13, "13"}
	expected := []oracletest.Value{
		oracletest.Number(12), oracletest.Text("12"), oracletest.Raw([]byte("12")), oracletest.Text(""),
		oracletest.Number(13), oracletest.Text("13"),
	}
	getReceivedArgs := func(f *oracleFixture) (values []oracletest.Value) {
		for _, statement := range f.server.Statements() {
			values = append(values, statement.Args...)
		}
		return values
	}
	runPrepared := func(f *oracleFixture) []oracletest.Value {
		stmt, err := f.db.PrepareContext(f.ctx, update)
		require.NoError(t, err)
		defer stmt.Close()
		for _, arg := range args {
			_, err := stmt.ExecContext(f.ctx, arg)
			require.NoError(t, err)
		}
		return getReceivedArgs(f)
	}

	baseline := runPrepared(openOracleBaseline(t))
	t.Logf("database/sql sent the text %q as type %d", args[1], baseline[1].Type)
	assert.Equal(t, oracletest.Value{Type: oracletest.TypeNumber, Data: "12"}, baseline[1])
	assert.Equal(t, expected, runPrepared(openOraclePool(t)))

	autoPrepared := openOraclePool(t, pool.WithAutoPrepare())
	for _, arg := range args {
		_, err := autoPrepared.db.ExecContext(autoPrepared.ctx, update, arg)
		require.NoError(t, err)
	}
	assert.Equal(t, expected, getReceivedArgs(autoPrepared))
	assert.Equal(t, 4, autoPrepared.server.Counts().Parses, "one for each type")
}

func TestOracleOrdinaryErrorKeepsConn(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t)
	f.server.Handle("insert", func(oracletest.Statement) oracletest.Result { return oracletest.Result{Code: 1} })
	for range 5 {
		_, err := f.db.ExecContext(f.ctx, "insert into EMPLOYEE (ID) values (1)")
		requireOracleCode(t, 1, err)
	}
	assert.Equal(t, 1, f.server.Counts().Logins)
	assert.Len(t, f.server.Statements(), 5)
}

func TestOraclePreparedStatementsMakeSameRoundTripsAsDatabaseSQL(t *testing.T) {
	t.Parallel()
	const call = "begin TOTAL(:1, :2); end;"
	countRoundTrips := func(f *oracleFixture) int {
		f.server.Handle(call, func(oracletest.Statement) oracletest.Result {
			return oracletest.Result{Out: map[int]oracletest.Value{1: oracletest.Number(7)}}
		})
		argsByStmt := map[*sql.Stmt][]any{}
		prepare := func(query string, args ...any) {
			stmt, err := f.db.PrepareContext(f.ctx, query)
			require.NoError(t, err)
			argsByStmt[stmt] = args
		}
		var total int
		prepare(call, 1, sql.Out{Dest: &total})
		prepare("update EMPLOYEE set NAME = ';' where ID = :1", 1)
		for i := range 150 {
			prepare(fmt.Sprint("delete from EMPLOYEE where ID = :1 + ", i), 1)
		}
		var before oracletest.Counts
		for range 3 {
			before, total = f.server.Counts(), 0
			for stmt, args := range argsByStmt {
				require.NoError(t, getError(stmt.ExecContext(f.ctx, args...)))
			}
			require.Equal(t, 7, total)
		}
		after := f.server.Counts()
		return after.RoundTrips() - after.Pings - before.RoundTrips() + before.Pings
	}
	assert.Equal(t, countRoundTrips(openOracleBaseline(t)), countRoundTrips(openOraclePool(t)))
}
