package scenario_test

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	go_ora "github.com/sijms/go-ora/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/oracletest"
)

// The oracle_*_test.go files run the real go-ora client against a fake
// server. Only TestOracleRealServer can reach Oracle itself.

func TestOracleDBDriverReturnsInnerDriver(t *testing.T) {
	t.Parallel()
	inner := go_ora.NewConnector(oracletest.Start(t).URL())
	db := sql.OpenDB(pool.NewConnector(inner))
	defer db.Close()
	assert.Same(t, inner.Driver(), db.Driver())
}

func TestOracleOpenConnectorUsesRegisteredDriver(t *testing.T) {
	t.Parallel()
	connector, err := pool.OpenConnector("oracle", oracletest.Start(t).URL())
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	defer db.Close()
	assert.Same(t, go_ora.GetDefaultDriver(), db.Driver())
	assert.NoError(t, db.PingContext(t.Context()))
}

func TestOracleDriverConnIsTheBorrowedConnection(t *testing.T) {
	t.Parallel()
	f := openOraclePool(t)
	f.forEachHeldConn(2, func(conn *sql.Conn) {
		var id string
		require.NoError(t, conn.QueryRowContext(f.ctx, oracletest.SessionQuery).Scan(&id))
		require.NoError(t, conn.Raw(func(raw any) error {
			driverConn, err := pool.DriverConn(raw)
			require.NoError(t, err)
			require.IsType(t, &go_ora.Connection{}, driverConn)
			assert.Equal(t, id, driverConn.(*go_ora.Connection).SessionProperties["AUTH_SESSION_ID"])
			return nil
		}))
	})
}

func TestOracleOutputArgumentsPassThrough(t *testing.T) {
	t.Parallel()
	const call = "begin GREET(:1, :2, :3); end;"
	f := openOraclePool(t, pool.WithAutoPrepare())
	f.server.Handle(call, func(statement oracletest.Statement) oracletest.Result {
		name := statement.Args[0].Data
		return oracletest.Result{Out: map[int]oracletest.Value{
			1: oracletest.Number(int64(len(name))),
			2: oracletest.Text("hello " + name),
		}}
	})
	stmt, err := f.db.PrepareContext(f.ctx, call)
	require.NoError(t, err)
	defer stmt.Close()

	for _, name := range []string{"Grace", "Ada"} {
		var length int
		var greeting string
		_, err := f.db.ExecContext(f.ctx, call, name, sql.Out{Dest: &length}, go_ora.Out{Dest: &greeting, Size: 30})
		require.NoError(t, err)
		assert.Len(t, name, length)
		assert.Equal(t, "hello "+name, greeting)

		length, greeting = 0, ""
		_, err = stmt.ExecContext(f.ctx, name, sql.Out{Dest: &length}, go_ora.Out{Dest: &greeting, Size: 30})
		require.NoError(t, err)
		assert.Len(t, name, length)
		assert.Equal(t, "hello "+name, greeting)
	}
}

func TestOracleMalformedDSNErrorNamesCauseAndRedactsPassword(t *testing.T) {
	t.Parallel()
	// The password is in two parts, since a parser may quote either alone.
	for name, c := range map[string]struct{ dsn, cause string }{
		"bad port":        {"oracle://scott:hunter-sesame@127.0.0.1:port/orcl", "invalid port"},
		"bad escape":      {"oracle://scott:hunter%sesame@127.0.0.1:1521/orcl", "invalid URL escape"},
		"unescaped slash": {"oracle://scott:hunter/sesame@127.0.0.1:1521/orcl", "invalid port"},
		"unescaped hash":  {"oracle://scott:hunter#sesame@127.0.0.1:1521/orcl", "invalid port"},
		"unescaped space": {"oracle://scott:hunter sesame@127.0.0.1:1521/orcl", "invalid userinfo"},
		"SQL*Plus form":   {"scott/hunter-sesame@127.0.0.1:1521/orcl", "missing port in address"},
		"bad option": {
			"oracle://scott:hunter-sesame@127.0.0.1:1521/orcl?TIMEOUT=soon", "TIMEOUT value must be an integer",
		},
	} {
		t.Run(name, func(t *testing.T) {
			logged := make(logChannel, 10)
			connector := pool.NewConnector(go_ora.NewConnector(c.dsn),
				pool.WithLogger(slog.New(slog.NewTextHandler(logged, nil))))
			db := sql.OpenDB(connector)
			defer db.Close()

			for _, err := range []error{
				connector.WaitReady(t.Context()), db.PingContext(t.Context()), connector.Stats().DialError,
			} {
				require.ErrorContains(t, err, c.cause)
				assert.NotRegexp(t, "hunter|sesame", err.Error())
			}
			select {
			case line := <-logged:
				assert.Contains(t, line, c.cause)
				assert.NotRegexp(t, "hunter|sesame", line)
			case <-time.After(oracleWaitTimeout):
				assert.Fail(t, "the failure was not logged")
			}
		})
	}
}

// logChannel delivers the lines that the pool logs from its own goroutines.
type logChannel chan string

func (l logChannel) Write(line []byte) (int, error) {
	l <- strings.TrimSpace(string(line))
	return len(line), nil
}

func TestOracleRealServer(t *testing.T) {
	t.Parallel()
	dsn := os.Getenv("ORACLE_DSN")
	if dsn == "" {
		t.Skip("set ORACLE_DSN=oracle://user:password@host:1521/service to run this; it only reads from DUAL")
	}
	runDualQueries(t, dsn)
}

// This runs the workload of TestOracleRealServer on the fake server, so that it is tested without Oracle.
func TestOracleRealServerWorkloadOnlyReadsFromDual(t *testing.T) {
	t.Parallel()
	server := oracletest.Start(t)
	runDualQueries(t, server.URL())
	require.NotEmpty(t, server.Statements())
	for _, statement := range server.Statements() {
		require.Regexp(t, "^select .* from dual$", statement.Text)
	}
}

func runDualQueries(t *testing.T, dsn string) {
	const size = 3
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	connector := pool.NewConnector(go_ora.NewConnector(dsn), pool.WithMaxSize(size), pool.WithInitialSize(size))
	db := sql.OpenDB(connector)
	defer db.Close()
	require.NoError(t, connector.WaitReady(ctx))

	stmt, err := db.PrepareContext(ctx, oracletest.ArgumentQuery)
	require.NoError(t, err)
	defer stmt.Close()
	var callers errgroup.Group
	for expected := range 30 {
		callers.Go(func() error {
			var actual int
			err := stmt.QueryRowContext(ctx, expected).Scan(&actual)
			assert.Equal(t, expected, actual)
			return err
		})
	}
	require.NoError(t, callers.Wait())

	var text string
	require.NoError(t, stmt.QueryRowContext(ctx, "twelve").Scan(&text))
	assert.Equal(t, "twelve", text)

	requireOracleCode(t, 942,
		db.QueryRowContext(ctx, "select (select 1 from POOL_NO_SUCH_TABLE) from dual").Scan(&text))
	assert.EqualValues(t, size, connector.Stats().Dials)
	assert.Equal(t, pool.CloseCounts{}, connector.Stats().Closes, "an ordinary error closes no connection")
}
