package poolcluster_test

import (
	"context"
	"database/sql/driver"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/internal/testutil/fakewrapper"
	"github.com/pool/pool/poolcluster"
)

func TestMarksChooseBetweenPrimaryAndReplicas(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		assert.Equal(f, []int{0}, f.listReadHosts(unmarked))
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
		assert.Equal(f, []int{0}, f.listReadHosts(poolcluster.Primary(readOnly)))
		assert.Equal(f, []int{1, 2}, f.listReadHosts(poolcluster.ReadAfter(unmarked, time.Now().Add(-time.Second))))
	})
}

func TestNestedMarksKeepTheLaterTime(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		past := time.Now().Add(-time.Second)
		recent := poolcluster.ReadAfter(unmarked, time.Now())
		assert.Equal(f, []int{0}, f.listReadHosts(poolcluster.ReadOnly(recent)))
		assert.Equal(f, []int{0}, f.listReadHosts(poolcluster.ReadAfter(recent, past)))
		old := poolcluster.ReadAfter(unmarked, past)
		assert.Equal(f, []int{0}, f.listReadHosts(poolcluster.ReadAfter(old, time.Now())))
		assert.Equal(f, []int{1, 2}, f.listReadHosts(poolcluster.ReadOnly(poolcluster.Primary(recent))))
	})
}

func TestAlternatingCallsReachTheirOwnMembers(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.open()
		stmt, err := f.db.Prepare(fakecluster.Select)
		require.NoError(f, err)
		for range 10 {
			assert.NotZero(f, f.read(readOnly).Host)
			assert.Zero(f, f.write())
			var snapshot fakecluster.Snapshot
			require.NoError(f, stmt.QueryRowContext(readOnly).Scan(&snapshot))
			assert.NotZero(f, snapshot.Host)
			require.NoError(f, stmt.QueryRowContext(unmarked).Scan(&snapshot))
			assert.Zero(f, snapshot.Host)
		}
	})
}

func TestTxStaysOnTheHostOfItsFirstContext(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.open()
		for _, first := range []context.Context{readOnly, unmarked} {
			tx, err := f.db.BeginTx(first, nil)
			require.NoError(f, err)
			host := f.readFrom(first, tx).Host
			assert.Equal(f, first == unmarked, host == 0)
			time.Sleep(time.Second)
			assert.Equal(f, host, f.readFrom(unmarked, tx).Host)
			assert.Equal(f, host, f.readFrom(readOnly, tx).Host)
			require.NoError(f, tx.Commit())
		}
	})
}

func TestConnStaysOnTheHostOfItsFirstContext(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		conn, err := f.db.Conn(readOnly)
		require.NoError(f, err)
		defer conn.Close()
		host := f.readFrom(unmarked, conn).Host
		assert.NotZero(f, host)
		assert.Equal(f, host, f.readFrom(poolcluster.ReadAfter(unmarked, time.Now()), conn).Host)
	})
}

func TestConnOnPrimaryServesMarkedCalls(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.open()
		if f.wrapper == nil || !f.wrapper.HidesCallerChange() { // Otherwise a reused handle never sees Conn's context.
			f.read(readOnly)
		}
		conn, err := f.db.Conn(unmarked)
		require.NoError(f, err)
		defer conn.Close()
		for _, ctx := range []context.Context{readOnly, unmarked, readOnly} {
			assert.Zero(f, f.readFrom(ctx, conn).Host)
		}
	})
}

func TestWrappedConnOnReplicaRefusesCallWithNoMark(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.wrapper = wrappers["hides IsValid"]
		f.open()
		conn, err := f.db.Conn(readOnly)
		require.NoError(f, err)
		defer conn.Close()
		host := f.readFrom(readOnly, conn).Host
		_, err = query(unmarked, conn)
		assert.ErrorContains(f, err, "its connection's host may not serve its context")
		assert.Len(f, f.hosts[host].GetCalls(), 1)
	})
}

func TestMarkedCallsOnRetainedHandleReturnToRecoveredReplica(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.wrapper = wrappers["hides ResetSession, too"]
		f.hosts = f.hosts[:2]
		f.hosts[1].Crash()
		f.open()
		require.Zero(f, f.read(readOnly).Host)
		f.hosts[1].Recover()
		for range 200 {
			time.Sleep(10 * ms)
			f.read(readOnly)
		}
		assert.Equal(f, []int{1}, f.listReadHosts(readOnly))
	})
}

func TestWrappersOwnStatementRunsInTheCallersBorrow(t *testing.T) {
	for statement, passesContext := range map[string]bool{"SELECT set_tenant(1)": true, "SET ROLE reporter": false} {
		runOnPostgres(t, func(f *fixture) {
			f.wrapper = &fakewrapper.Config{HidesIsValid: true, HidesResetSession: true}
			f.wrapper.BeforeStatement = func(ctx context.Context, conn driver.ExecerContext) error {
				if !passesContext {
					ctx = unmarked
				}
				_, err := conn.ExecContext(ctx, statement, nil)
				time.Sleep(7 * ms)
				return err
			}
			f.open()
			f.read(unmarked)
			// The lag of the replicas passes the max lag meanwhile.
			f.hosts[1].SetPaused(true)
			f.hosts[2].SetPaused(true)
			f.write()
			for i := range 1000 {
				ctx := []context.Context{readOnly, unmarked}[i/330%2]
				snapshot, err := query(ctx, f.db)
				if !passesContext && err != nil { // A statement with no mark is refused on a replica.
					continue
				}
				require.NoError(f, err)
				calls := f.hosts[snapshot.Host].GetCalls()
				expected := []fakecluster.Call{{SQL: statement}, {SQL: fakecluster.Select}}
				require.Equal(f, expected, calls[max(0, len(calls)-2):])
			}
		})
	}
}

func TestCallersQueuedBySetMaxOpenConnsReachTheirOwnMembers(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		for _, h := range f.hosts {
			setLatency(h, ms)
		}
		f.open()
		f.db.SetMaxOpenConns(2)
		var callers sync.WaitGroup
		for i := range 12 {
			callers.Go(func() {
				for range 20 {
					ctx := []context.Context{unmarked, readOnly}[i%2]
					snapshot, err := query(ctx, f.db)
					assert.NoError(f, err)
					assert.True(f, ctx == readOnly || snapshot.Host == 0, "a call with no mark ran on a replica")
				}
			})
		}
		callers.Wait()
	})
}

func TestReadAfterUsesReplicaOnlyOnceItHasTheWrite(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		f.hosts[1].SetPaused(true)
		f.write()
		ctx := poolcluster.ReadAfter(unmarked, time.Now())
		assert.Equal(f, []int{0}, f.listReadHosts(ctx))
		time.Sleep(2 * pollInterval)
		assert.Equal(f, []int{2}, f.listReadHosts(ctx))
		f.hosts[1].SetPaused(false)
		time.Sleep(pollInterval)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(ctx))
	})
}

func TestReadOnlyLeavesReplicasBeyondMaxLag(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		f.hosts[1].SetPaused(true)
		f.hosts[2].SetPaused(true)
		time.Sleep(time.Minute)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly), "an idle primary causes no lag")
		f.write()
		time.Sleep(maxLag - time.Second)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
		time.Sleep(time.Second)
		assert.Equal(f, []int{0}, f.listReadHosts(readOnly))

		m := f.cluster.Members()[1]
		assert.Equal(f, poolcluster.RoleReplica, m.Role)
		assert.Equal(f, maxLag+100*ms, m.Lag)
		assert.EqualError(f, m.Err, "its lag of 5.1s exceeds the max lag of 5s")
	})
}

func TestReplicaThatRestartsBehindServesNoStaleRead(t *testing.T) {
	for name, hasIdleConn := range map[string]bool{"idle connection": true, "no connection": false} {
		t.Run(name, func(t *testing.T) {
			runOnPostgres(t, func(f *fixture) {
				f.hosts = f.hosts[:2]
				f.open()
				f.write()
				ctx := poolcluster.ReadAfter(unmarked, time.Now())
				time.Sleep(2 * pollInterval)
				if hasIdleConn {
					require.Equal(f, 1, f.read(ctx).Host)
				}
				restartBehind(f.hosts[1])
				if hasIdleConn {
					_, err := query(ctx, f.db)
					require.Error(f, err)
				}
				assert.Equal(f, []int{0}, f.listReadHosts(ctx))
			})
		})
	}
}

func TestReplicaServesNothingBetweenDeadConnAndNextPoll(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts = f.hosts[:2]
		setLatency(f.hosts[1], 10*ms)
		f.open(poolcluster.WithPollInterval(time.Hour), poolcluster.WithMaxLag(-1))
		require.Equal(f, 1, f.read(readOnly).Host)
		f.hosts[1].Crash()
		f.hosts[1].Recover()
		_, err := query(readOnly, f.db)
		require.Error(f, err)
		assert.Equal(f, []int{0}, f.listReadHosts(readOnly))
		time.Sleep(50 * ms)
		assert.Equal(f, []int{1}, f.listReadHosts(readOnly))
	})
}

func TestUnmeasurableLagServesOnlyUnboundedReadOnly(t *testing.T) {
	for database, cause := range map[fakecluster.Database]string{
		fakecluster.MySQL: "gtid_mode is OFF, and must be ON", fakecluster.Postgres: "server error 53300",
	} {
		for _, bound := range []time.Duration{maxLag, -1} {
			runOn(t, database, func(f *fixture) {
				for _, h := range f.hosts {
					h.Update(func(s *fakecluster.Settings) { s.HasNoGTIDs, s.PositionErr = true, errTooManySessions })
				}
				f.open(poolcluster.WithMaxLag(bound))
				assert.Equal(f, []int{0}, f.listReadHosts(poolcluster.ReadAfter(unmarked, time.Time{})))
				assert.Negative(f, f.cluster.Members()[1].Lag)
				if bound < 0 {
					assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
				} else {
					assert.Equal(f, []int{0}, f.listReadHosts(readOnly))
					assert.EqualError(f, f.getMemberErr(1), "its lag cannot be measured: "+cause)
				}
			})
		}
	}
}

func TestRoutingAddsNoRoundTrip(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		for _, h := range f.hosts {
			setLatency(h, ms)
		}
		f.poolOptions = []pool.Option{pool.WithInitialSize(1), pool.WithCheckAfter(time.Hour)}
		f.open()
		for _, ctx := range []context.Context{unmarked, readOnly} {
			assert.Equal(f, 40*ms, measure(func() { f.listReadHosts(ctx) }))
		}
		assert.Len(f, slices.Concat(f.hosts[0].GetCalls(), f.hosts[1].GetCalls(), f.hosts[2].GetCalls()), 80)
	})
}

func TestReadsAvoidSlowReplicaUntilItRecovers(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		setLatency(f.hosts[1], 20*ms)
		time.Sleep(3 * pollInterval)
		assert.Equal(f, []int{2}, f.listReadHosts(readOnly))
		setLatency(f.hosts[1], 0)
		time.Sleep(pollInterval)
		assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
	})
}

func TestReadsAvoidSaturatedReplicaWithFewerCalls(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		require.NoError(f, f.pools[1].SetMaxSize(1))
		for range 6 {
			conn, err := f.db.Conn(readOnly)
			require.NoError(f, err)
			defer conn.Close()
		}
		assert.Equal(f, 1, f.pools[1].Stats().Active)
		assert.Equal(f, []int{2}, f.listReadHosts(poolcluster.ReadOnly(newContext(time.Second))))
	})
}

func TestReplicaOutageFailsAtMostOneSequentialRead(t *testing.T) {
	for name, start := range map[string]func(*fakecluster.Host){
		"crash": (*fakecluster.Host).Crash, "freeze": (*fakecluster.Host).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			runOnPostgres(t, func(f *fixture) {
				f.open()
				f.listReadHosts(readOnly)
				start(f.hosts[1])
				failureCount := 0
				for range 600 {
					time.Sleep(5 * ms)
					if _, err := query(poolcluster.ReadOnly(newContext(100*ms)), f.db); err != nil {
						failureCount++
					}
				}
				assert.LessOrEqual(f, failureCount, 1)
				assert.Equal(f, []string{"primary", "unavailable", "replica"}, f.listRoles())
				f.hosts[1].Recover()
				time.Sleep(recoveryTime)
				assert.Equal(f, []int{1, 2}, f.listReadHosts(readOnly))
			})
		})
	}
}

func TestFailedBorrowMovesToAnotherMember(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		setDialErr(f.hosts[1], errTooManySessions)
		assert.Equal(f, []int{2}, f.listReadHosts(readOnly))
		setDialErr(f.hosts[0], errTooManySessions)
		_, err := f.tryWrite(unmarked)
		assert.Equal(f, errTooManySessions, err, "no other member can serve a write")
	})
}

func TestWaiterMovesWhenItsReplicaBecomesUnavailable(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts = f.hosts[:2]
		f.poolOptions = []pool.Option{pool.WithMaxSize(1)}
		f.open()
		holder, err := f.db.Conn(readOnly)
		require.NoError(f, err)
		defer holder.Close()
		time.AfterFunc(time.Second, f.hosts[1].Freeze)
		assert.Less(f, measure(func() { assert.Zero(f, f.read(readOnly).Host) }), time.Second+recoveryTime)
	})
}

func TestFullPrimaryReturnsItsOwnLimitError(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.poolOptions = []pool.Option{pool.WithMaxSize(1)}
		f.open()
		holder, err := f.db.Conn(unmarked)
		require.NoError(f, err)
		defer holder.Close()
		_, err = f.tryWrite(newContext(time.Second))
		assert.ErrorIs(f, err, pool.ErrLimitReached)
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.NotErrorIs(f, err, poolcluster.ErrNoPrimary)
	})
}

func TestReturnHookRunsWithLiveContextAfterBorrowThatWaited(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		hookErrs := make(chan error, 1)
		f.poolOptions = []pool.Option{pool.WithReturnHook(func(ctx context.Context, _ pool.Session) error {
			hookErrs <- ctx.Err()
			return nil
		})}
		f.open()
		f.write()
		require.Len(f, hookErrs, 1, "the hook was left to a background task")
		assert.NoError(f, <-hookErrs)
	})
}

func TestKeylessBorrowHookDoesNotSeeTheClusterAsWrapper(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.poolOptions = []pool.Option{pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
			return s.Exec(ctx, "SET tenant = 1")
		})}
		f.open()
		host := f.read(readOnly).Host
		assert.Equal(f, "SET tenant = 1", f.hosts[host].GetCalls()[0].SQL)
	})
}

func countPrepares(h *fakecluster.Host) int {
	isOther := func(c fakecluster.Call) bool { return c.SQL != "PREPARE "+fakecluster.Select }
	return len(slices.DeleteFunc(h.GetCalls(), isOther))
}

func TestStmtIsPreparedOncePerMemberUntilTheNextPrepare(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		for prepareCount := 1; prepareCount <= 2; prepareCount++ {
			stmt, err := f.db.Prepare(fakecluster.Select)
			require.NoError(f, err)
			for range 40 {
				for _, ctx := range []context.Context{unmarked, readOnly} {
					require.NoError(f, stmt.QueryRowContext(ctx).Scan(new(any)))
					synctest.Wait()
				}
			}
			for _, h := range f.hosts {
				assert.Equal(f, prepareCount, countPrepares(h), "host %d", h.Index)
			}
		}
	})
}

func TestDriverConnReachesTheMembersDriver(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		assert.Same(f, f.hosts[0], f.db.Driver())
		conn, err := f.db.Conn(readOnly)
		require.NoError(f, err)
		defer conn.Close()
		require.NoError(f, conn.Raw(func(raw any) error {
			inner, err := pool.DriverConn(raw)
			assert.NotEqual(f, raw, inner)
			return err
		}))
	})
}
