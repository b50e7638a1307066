package poolcluster_test

import (
	"context"
	"database/sql/driver"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/poolcluster"
)

func TestInvalidArgumentIsReportedByEveryEntryPoint(t *testing.T) {
	newPool := func(opts ...pool.Option) *pool.Connector {
		return pool.NewConnector(fakecluster.New(1).Hosts[0], opts...)
	}
	newMember := func() *pool.Connector { return newPool(pool.WithDriverName("pgx")) }
	list := func(members ...*pool.Connector) []*pool.Connector { return members }
	repeated := newMember()
	for expected, c := range map[string]*poolcluster.Connector{
		"needs at least one member":        poolcluster.NewConnector(nil),
		"members[0]: the pool is nil":      poolcluster.NewConnector(list(nil, newMember())),
		"members[1]: the pool is already":  poolcluster.NewConnector(list(repeated, repeated)),
		"members[0]: pool: WithMaxSize(0)": poolcluster.NewConnector(list(newPool(pool.WithMaxSize(0)))),
		"name it with pool.WithDriverName": poolcluster.NewConnector(list(newPool())),
		"the driver (sqlserver) is not":    poolcluster.NewConnector(list(newPool(pool.WithDriverName("sqlserver")))),
		"for another database than": poolcluster.NewConnector(
			list(newMember(), newPool(pool.WithDriverName("mysql")))),
		"option 1 is nil":      poolcluster.NewConnector(list(newMember()), nil),
		"WithPollInterval(0s)": poolcluster.NewConnector(list(newMember()), poolcluster.WithPollInterval(0)),
		"WithMaxLag(0s)":       poolcluster.NewConnector(list(newMember()), poolcluster.WithMaxLag(0)),
		"WithMaxLag(1.499s) must be at least 3 times WithPollInterval(500ms)": poolcluster.NewConnector(
			list(newMember()), poolcluster.WithMaxLag(1499*ms)),
	} {
		_, err := c.Connect(t.Context())
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, err, c.WaitReady(t.Context()))
		assert.Equal(t, err, c.CheckHealth(t.Context()))
		assert.NotPanics(t, func() { c.Driver() })
		assert.NoError(t, c.Close())
		for _, m := range c.Members() {
			assert.Equal(t, err, m.Err)
		}
	}
}

func TestMembersReportsRoleAndLagInOrder(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[2].Crash()
		f.open(poolcluster.WithMaxLag(3 * pollInterval))
		members := f.cluster.Members()
		assert.Equal(f, poolcluster.Member{Pool: f.pools[0], Role: poolcluster.RolePrimary}, members[0])
		assert.Equal(f, poolcluster.Member{Pool: f.pools[1], Role: poolcluster.RoleReplica, Lag: 100 * ms}, members[1])
		assert.Equal(f, poolcluster.RoleUnavailable, members[2].Role)
		assert.Negative(f, members[2].Lag)
		assert.ErrorContains(f, members[2].Err, "connection refused")
		assert.NoError(f, f.cluster.CheckHealth(unmarked), "a replica does not affect readiness")
	})
}

func TestPollConnIsOutsideMaxSize(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.poolOptions = []pool.Option{pool.WithMaxSize(1)}
		f.open()
		holder, err := f.db.Conn(unmarked)
		require.NoError(f, err)
		defer holder.Close()
		before := f.hosts[0].GetCounts()
		time.Sleep(10 * pollInterval)
		assert.Equal(f, fakecluster.Counts{Dials: 2, OpenConns: 2, Polls: before.Polls + 10}, f.hosts[0].GetCounts())
		assert.EqualValues(f, 1, f.pools[0].Stats().Dials)
	})
}

func TestPollFollowsRotationToAnotherHost(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		all := f.hosts
		f.hosts = all[:2]
		f.open()
		f.hosts = all
		all[2].SetPaused(true)
		f.write()
		ctx := poolcluster.ReadAfter(unmarked, time.Now())
		time.Sleep(2 * pollInterval)
		require.Equal(f, 1, f.read(ctx).Host)

		require.NoError(f, f.pools[1].RotateConnector(unmarked, all[2]))
		assert.Equal(f, []int{0}, f.listReadHosts(ctx))
		assert.Equal(f, []int{2}, f.listReadHosts(readOnly))
		synctest.Wait()
		assert.Zero(f, all[1].GetCounts().OpenConns)
	})
}

func TestSlowPollDialFinishes(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[0].Update(func(s *fakecluster.Settings) { s.DialLatency = 5 * time.Second })
		f.create()
		assert.Less(f, measure(func() { assert.NoError(f, f.cluster.WaitReady(unmarked)) }), 6*time.Second)
		time.Sleep(time.Minute)
		assert.Equal(f, 1, f.hosts[0].GetCounts().OpenConns)
	})
}

func TestStalledPollDialDoesNotDelayRecovery(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[1].Update(func(s *fakecluster.Settings) { s.DialLatency = time.Hour })
		f.open()
		time.Sleep(40 * time.Second)
		f.hosts[1].Update(func(s *fakecluster.Settings) { s.DialLatency = 0 })
		time.Sleep(recoveryTime)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
	})
}

func TestBlockedPollsAreBounded(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.hosts[1].Update(func(s *fakecluster.Settings) { s.IsFrozen, s.IgnoresContexts = true, true })
		time.Sleep(10 * time.Minute)
		assert.LessOrEqual(f, f.hosts[1].GetCounts().Dials, 8)
		f.hosts[1].Recover()
		time.Sleep(recoveryTime)
		assert.Equal(f, 1, f.hosts[1].GetCounts().OpenConns)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
	})
}

func TestPollsAndPoolShareTheLimitOnRefusedLogins(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.poolOptions = []pool.Option{
			pool.WithMinSize(2),
			pool.WithErrorClassifier(func(error) pool.ErrorClass { return pool.ClassLoginRefused }),
		}
		setDialErr(f.hosts[1], errPassword)
		f.create()
		for range 590 {
			f.read(readOnly)
			time.Sleep(100 * ms)
		}
		assert.LessOrEqual(f, f.hosts[1].GetCounts().Dials, 6)

		setDialErr(f.hosts[1], nil)
		f.pools[1].SetConnector(f.hosts[1])
		time.Sleep(recoveryTime)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
	})
}

func TestRefusedLoginIsRepeatedOnlyForCallers(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		setDialErr(f.hosts[1], errPassword)
		f.open()
		for range 600 {
			f.write()
			time.Sleep(time.Second)
		}
		assert.Equal(f, 6, f.hosts[1].GetCounts().Dials)
		assert.ErrorIs(f, f.getMemberErr(1), errPassword)

		setDialErr(f.hosts[1], nil)
		f.read(readOnly)
		time.Sleep(recoveryTime)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
	})
}

func TestWrongPasswordOnEveryMemberFailsAtOnce(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		for _, h := range f.hosts {
			setDialErr(h, errPassword)
		}
		f.create()
		assert.Zero(f, measure(func() { assert.ErrorIs(f, f.cluster.WaitReady(unmarked), errPassword) }))
		time.Sleep(time.Hour)
		for _, h := range f.hosts {
			setDialErr(h, nil)
		}
		assert.Eventually(f, func() bool { return f.db.Ping() == nil }, recoveryTime, 100*ms)
	})
}

// panickingConnector is a driver whose Connect panics.
type panickingConnector struct{ driver.Connector }

func (panickingConnector) Connect(context.Context) (driver.Conn, error) { panic("driver bug") }

func TestPanicInPollMakesMemberUnavailable(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.pools[1].SetConnector(panickingConnector{f.hosts[1]})
		time.Sleep(recoveryTime)
		assert.Equal(f, []string{"primary", "unavailable", "replica"}, f.listRoles())
	})
}

func TestCloseFailsWaitersAndClosesMembers(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		setWritable(f.hosts[0], false)
		f.hosts[1].Freeze()
		time.Sleep(pollInterval)
		time.AfterFunc(time.Second, func() { assert.NoError(f, f.cluster.Close()) })
		_, err := f.tryWrite(unmarked)
		assert.ErrorIs(f, err, pool.ErrClosed)
		synctest.Wait()
		assert.ErrorIs(f, f.cluster.WaitReady(unmarked), pool.ErrClosed)
		for i, m := range f.cluster.Members() {
			assert.ErrorIs(f, m.Err, pool.ErrClosed)
			assert.ErrorIs(f, m.Pool.WaitReady(unmarked), pool.ErrClosed)
			assert.Zero(f, f.hosts[i].GetCounts().OpenConns)
		}
	})
}

func TestShutdownWaitsForBorrowers(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		tx, err := f.db.BeginTx(readOnly, nil)
		require.NoError(f, err)
		assert.ErrorIs(f, f.cluster.Shutdown(newContext(time.Second)), context.DeadlineExceeded)
		time.AfterFunc(time.Second, func() { assert.NoError(f, tx.Commit()) })
		assert.Equal(f, time.Second, measure(func() { assert.NoError(f, f.cluster.Shutdown(unmarked)) }))
	})
}

func TestPollWhoseDialEndsJustBeforeItsTimeoutSucceeds(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[0].Update(func(s *fakecluster.Settings) { s.DialLatency, s.Latency = 800*ms, 150*ms })
		f.create()
		assert.NoError(f, f.cluster.WaitReady(newContext(2*time.Second)))
	})
}
