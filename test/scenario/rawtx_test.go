package scenario_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func (f *fixture) countRollbacks() (n int) {
	for _, call := range f.server.GetCalls(fake.Exec) {
		if call.SQL == "ROLLBACK" {
			n++
		}
	}
	return n
}

func (f *fixture) runOnConn(queries ...string) {
	conn, err := f.db.Conn(f.Context())
	require.NoError(f, err)
	for _, query := range queries {
		_, _ = conn.ExecContext(f.Context(), query) // Some queries are expected to fail.
	}
	require.NoError(f, conn.Close())
}

func TestRawTxIsRolledBackAtReturnUnlessBegunOnDB(t *testing.T) {
	type testCase struct {
		run           func(*fixture)
		rollbackCount int
	}
	onConn := func(queries ...string) func(*fixture) { return func(f *fixture) { f.runOnConn(queries...) } }
	for _, wrapperName := range []string{"", "hides IsValid", "hides both"} {
		t.Run(wrapperName, func(t *testing.T) {
			runCases(t, map[string]testCase{
				"left open on a Conn": {onConn("begin", "insert"), 1},
				"committed":           {onConn("begin", "insert", "commit"), 0},
				"to a savepoint":      {onConn("begin", "rollback to s"), 1},
				"a savepoint alone":   {onConn("savepoint s"), 1},
				"a commit that fails": {onConn("begin", "commit -- 1/0"), 1},
				"a script":            {func(f *fixture) { f.mustExec("begin; insert; commit") }, 0},
				"a script that fails": {func(f *fixture) {
					require.Error(f, getError(f.db.Exec("begin; select 1/0; commit")))
				}, 1},
				"a script that fails in its rows": {func(f *fixture) {
					f.server.FailCalls(fake.Next, errConstraint)
					require.Error(f, f.db.QueryRow("begin; select 1/0; commit").Scan())
					f.server.SetFault(fake.Next, nil)
				}, 1},
				"separate calls on the DB": {func(f *fixture) {
					require.NoError(f, getError(f.prepareStmt("begin").Exec()))
					f.runOnConn("insert")
					f.mustExec("commit")
					f.mustExec("begin")
					f.advanceTime(time.Hour) // Past the default lifetime and idle timeout.
					f.mustExec("insert")
				}, 0},
			}, func(f *fixture, c testCase) {
				f.server.SetFault(fake.Exec, func(call fake.Call) error {
					if strings.Contains(call.SQL, "1/0") {
						return errConstraint
					}
					return nil
				})
				f.openUnderWrapper(wrapperName, withDriver("postgres"))
				c.run(f)
				assert.Equal(f, 1, f.mustQuery())
				assert.Equal(f, c.rollbackCount, f.countRollbacks())
			})
		})
	}
}

func TestFailedRawTxRollbackClosesConnUnlessEmbedded(t *testing.T) {
	runCases(t, map[string]string{"networked": "postgres", "embedded": "sqlite"}, func(f *fixture, driver string) {
		f.openPool(withDriver(driver))
		f.server.FailCalls(fake.Exec, errors.New("unclassified error"))
		f.runOnConn("begin")
		assert.Equal(f, driver == "sqlite", f.mustQuery() == 1)
	})
}

func TestConnReturnedWithAutocommitOffIsClosed(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(withDriver("mysql"))
		f.runOnConn("set autocommit = 0", "set autocommit = 1")
		assert.Equal(f, 1, f.mustQuery())
		f.runOnConn("set autocommit = 0", "commit")
		assert.Equal(f, 2, f.mustQuery())
	})
}

func TestCommitFailsAfterPoolClosesConnInRawTx(t *testing.T) {
	type loss struct {
		opts      []pool.Option
		closeConn func(*fixture)
	}
	runCases(t, map[string]loss{
		"WithMaxLifetime": {[]pool.Option{pool.WithMaxLifetime(time.Minute)}, func(f *fixture) {
			f.advanceTime(time.Minute)
		}},
		"CheckHealth finds it dead": {nil, func(f *fixture) {
			f.server.KillAllSessions()
			f.advanceTime(pastHealthyWindow)
			require.NoError(f, f.runProbe())
		}},
		"CheckHealth abandons its ping": {nil, func(f *fixture) {
			f.server.SetFault(fake.Ping, forConn(1, f.blockUntilReleased))
			f.advanceTime(pastHealthyWindow)
			f.assertProbeRecovers(pastHealthyWindow)
		}},
		"keepalive finds it dead": {[]pool.Option{pool.WithKeepalive(time.Second)}, func(f *fixture) {
			f.server.KillAllSessions()
			f.advanceTime(2 * time.Second)
		}},
	}, func(f *fixture, c loss) {
		f.openPool(append([]pool.Option{withDriver("postgres"), pool.WithMaxSize(1)}, c.opts...)...)
		f.mustExec("begin")
		f.mustExec("insert")
		c.closeConn(f)
		require.ErrorContains(f, getError(f.db.Exec("commit")), "COMMIT was not sent")
		f.mustExec("commit") // The loss is reported once.
	})
}

func TestCommitOnDBIsRefusedWhileAnotherKeyHasARawTx(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(newKeyedTenantOptions()...)
		ctx := withTenant(f.Context(), "a")
		f.beginRawTx(ctx)
		require.ErrorContains(f, getError(f.db.Exec("commit")), "has another session key")

		conn, err := f.db.Conn(f.Context())
		require.NoError(f, err)
		assert.NoError(f, getError(conn.ExecContext(f.Context(), "commit")), "a sql.Conn may have autocommit off")
		require.NoError(f, conn.Close())

		require.NoError(f, getError(f.db.ExecContext(ctx, "commit")))
		f.mustExec("commit")
	})
}

func TestLostRawTxDoesNotFailTheCommitOfAnOpenTransaction(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.openPool(pool.WithMaxLifetime(time.Minute))
		f.mustExec("begin")
		f.advanceTime(time.Minute)
		f.mustExec("begin")
		f.mustExec("commit")
		assert.ErrorContains(f, getError(f.db.Exec("commit")), "COMMIT was not sent")
	})
}
