package poolcluster_test

import (
	"context"
	"database/sql/driver"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/poolcluster"
)

var outages = map[string]func(*fakecluster.Host){
	"crashed": (*fakecluster.Host).Crash,
	"frozen":  (*fakecluster.Host).Freeze,
	"frozen, and the driver ignores contexts": func(h *fakecluster.Host) {
		h.Update(func(s *fakecluster.Settings) { s.IsFrozen, s.IgnoresContexts = true, true })
	},
	"read-only": func(h *fakecluster.Host) { setWritable(h, false) },
}

// runForEachOutage starts test one second after host 0, the primary, has failed.
func runForEachOutage(t *testing.T, test func(*fixture)) {
	for name, startOutage := range outages {
		t.Run(name, func(t *testing.T) {
			runOnEachDatabase(t, func(f *fixture) {
				f.open()
				f.write()
				time.Sleep(2 * pollInterval)
				startOutage(f.hosts[0])
				time.Sleep(time.Second)
				test(f)
			})
		})
	}
}

func TestWaitingWriteResumesAfterPromotion(t *testing.T) {
	runForEachOutage(t, func(f *fixture) {
		const delay = 20 * time.Second
		time.AfterFunc(delay, f.hosts[2].Promote)
		assert.LessOrEqual(f, measure(func() { assert.Equal(f, 2, f.write()) }), delay+pollInterval)
	})
}

func TestWriteAfterFailedPollIsNotSentOnRecentlyUsedConn(t *testing.T) {
	for _, name := range []string{"crashed", "frozen"} {
		runOnPostgres(t, func(f *fixture) {
			f.poolOptions = []pool.Option{pool.WithCheckAfter(time.Hour)}
			f.open()
			f.write()
			outages[name](f.hosts[0])
			time.Sleep(pollInterval + time.Second)
			time.AfterFunc(time.Second, f.hosts[1].Promote)
			host, err := f.tryWrite(newContext(recoveryTime))
			assert.NoError(f, err, name)
			assert.Equal(f, 1, host)
		})
	}
}

func TestWriteWithNoPrimaryFailsAtItsDeadline(t *testing.T) {
	runForEachOutage(t, func(f *fixture) {
		var err error
		assert.Equal(f, 4*time.Second, measure(func() { _, err = f.tryWrite(newContext(4 * time.Second)) }))
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
		assert.ErrorIs(f, err, context.DeadlineExceeded)
		assert.NotErrorIs(f, err, driver.ErrBadConn)
		assert.Regexp(f, "^poolcluster: no primary; host0: .+; host1: it is a replica; host2: it is a replica", err)

		assert.Equal(f, 30*time.Second, measure(func() { _, err = f.tryWrite(unmarked) }))
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
		assert.ErrorIs(f, f.cluster.CheckHealth(unmarked), poolcluster.ErrNoPrimary)
	})
}

func TestReadsWithNoPrimaryIgnoreOnlyTheMaxLag(t *testing.T) {
	runForEachOutage(t, func(f *fixture) {
		beforeOutage := time.Now().Add(-time.Second - pollInterval)
		time.Sleep(time.Minute)
		assert.Subset(f, f.listReadHosts(readOnly), []int{1, 2})
		assert.Subset(f, f.listReadHosts(poolcluster.ReadAfter(unmarked, beforeOutage)), []int{1, 2})
		_, err := query(poolcluster.ReadAfter(newContext(time.Second), time.Now()), f.db)
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
	})
}

func TestWritesResumeWhenTheSamePrimaryRecovers(t *testing.T) {
	runForEachOutage(t, func(f *fixture) {
		const delay = 20 * time.Second
		time.AfterFunc(delay, func() {
			f.hosts[0].Recover()
			setWritable(f.hosts[0], true)
		})
		assert.LessOrEqual(f, measure(func() { assert.Zero(f, f.write()) }), delay+recoveryTime)
	})
}

func TestLongPollIntervalDoesNotDelayFailover(t *testing.T) {
	for _, name := range []string{"crashed", "frozen", "read-only"} {
		t.Run(name, func(t *testing.T) {
			runOnPostgres(t, func(f *fixture) {
				f.open(poolcluster.WithPollInterval(time.Hour), poolcluster.WithMaxLag(-1))
				f.write()
				outages[name](f.hosts[0])
				f.hosts[1].Promote()
				_, err := f.tryWrite(newContext(time.Second))
				require.Error(f, err)
				synctest.Wait()
				assert.Less(f, measure(func() { assert.Equal(f, 1, f.write()) }), recoveryTime-time.Second)
			})
		})
	}
}

func TestFailedPollAloneStopsNoCall(t *testing.T) {
	for _, dialErr := range []error{errTooManySessions, syscall.ECONNRESET} {
		runOnPostgres(t, func(f *fixture) {
			f.open()
			f.hosts[1].SetPaused(true)
			f.hosts[2].SetPaused(true)
			conn, err := f.db.Conn(unmarked)
			require.NoError(f, err)
			setDialErr(f.hosts[0], dialErr)
			f.hosts[0].DropPollConns()
			require.NoError(f, conn.Close())
			for range 100 {
				time.Sleep(100 * ms)
				assert.Zero(f, f.write())
			}
			assert.Equal(f, []string{"primary", "replica", "replica"}, f.listRoles())
			assert.Equal(f, []int{0}, f.listReadHosts(readOnly), "the max lag still applies")
			assert.ErrorContains(f, f.getMemberErr(1), "on the primary, the poll cannot connect")
		})
	}
}

func TestPrimaryThatAnswersStaysBesideAnotherWritableMember(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		f.hosts[1].Promote()
		for range 10 {
			time.Sleep(pollInterval)
			assert.Zero(f, f.write())
		}
		assert.ErrorContains(f, f.getMemberErr(1), "only the primary may be writable")
		f.hosts[0].Crash()
		time.Sleep(pollInterval)
		assert.Equal(f, 1, f.write())
	})
}

func TestFirstChoiceWaitsForEveryMember(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[2].Freeze()
		f.create()
		assert.Equal(f, time.Second, measure(func() { assert.NotEqual(f, 2, f.read(readOnly).Host) }))
		assert.Zero(f, f.write())
	})
}

func TestSeveralWritableMembersAtStartFailWrites(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.hosts[1].Promote()
		setLatency(f.hosts[1], 100*ms)
		f.create()
		_, err := f.tryWrite(unmarked)
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
		assert.Regexp(f, "several members are writable.*host0: it is writable.*host1: it is writable", err)
		assert.EqualError(f, f.cluster.WaitReady(unmarked), err.Error())
		assert.Empty(f, f.hosts[0].GetCalls())

		f.hosts[0].Crash()
		time.Sleep(pollInterval)
		assert.Equal(f, 1, f.write())
	})
}

func TestWritableReplicaThatReplaysNeverBecomesPrimary(t *testing.T) {
	runOn(t, fakecluster.MySQL, func(f *fixture) {
		f.open()
		setWritable(f.hosts[1], true)
		time.Sleep(pollInterval)
		f.write()
		time.Sleep(2 * pollInterval)
		f.hosts[0].Crash()
		time.Sleep(recoveryTime)
		_, err := f.tryWrite(newContext(time.Second))
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
		assert.ErrorContains(f, f.getMemberErr(1), "set read_only")

		setWritable(f.hosts[1], false)
		time.Sleep(pollInterval)
		f.hosts[1].Promote()
		assert.Equal(f, 1, f.write())
	})
}

func TestReplacedPrimaryServesNothingUntilItIsReplica(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		f.write()
		f.failOver()
		f.hosts[0].Recover()
		time.Sleep(recoveryTime)
		assert.Equal(f, 1, f.write())
		assert.Equal(f, []int{2}, f.listReadHosts(readOnly))

		f.hosts[1].Crash()
		time.Sleep(recoveryTime)
		_, err := f.tryWrite(newContext(time.Second))
		assert.ErrorIs(f, err, poolcluster.ErrNoPrimary)
		assert.ErrorContains(f, err, "host0: it was replaced as the primary")
		assert.Len(f, f.hosts[0].GetCalls(), 1)

		f.hosts[1].Recover()
		f.hosts[0].Rebuild(f.hosts[1])
		time.Sleep(recoveryTime)
		assert.Equal(f, []int{0, 2}, f.listReadHosts(readOnly))
	})
}

func TestOpenHandlesOnReplacedPrimaryFailUnsent(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.open()
		conn, err := f.db.Conn(unmarked)
		require.NoError(f, err)
		defer conn.Close()
		tx, err := f.db.Begin()
		require.NoError(f, err)
		stmt, err := tx.Prepare(fakecluster.Insert)
		require.NoError(f, err)
		otherTx, err := f.db.Begin()
		require.NoError(f, err)
		f.hosts[0].Freeze()
		f.hosts[1].Promote()
		time.Sleep(recoveryTime)
		calls := f.hosts[0].GetCalls()

		const expected = "poolcluster: the call was not sent: host0 has been replaced as the primary"
		_, err = query(unmarked, tx)
		assert.EqualError(f, err, expected)
		_, err = stmt.Exec(int64(1))
		assert.EqualError(f, err, expected)
		assert.EqualError(f, tx.Commit(), expected)
		assert.Error(f, otherTx.Rollback())
		_, err = query(unmarked, conn)
		assert.Error(f, err)
		assert.Equal(f, calls, f.hosts[0].GetCalls())
	})
}

func TestReplicaAheadOfPromotedHostServesNoStaleRead(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		f.hosts[1].SetPaused(true)
		for range 5 {
			f.write()
		}
		f.failOver()
		f.write()
		ctx := poolcluster.ReadAfter(unmarked, time.Now())
		time.Sleep(recoveryTime)
		assert.Equal(f, []int{1}, f.listReadHosts(ctx))
	})
}

func TestHostOfAnotherClusterServesNothing(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[2].Update(func(s *fakecluster.Settings) { s.SystemID, s.Source, s.Timeline = "9", nil, 5 })
		f.open(poolcluster.WithMaxLag(-1))
		assert.Equal(f, []int{1}, f.listReadHosts(readOnly))
		assert.EqualError(f, f.getMemberErr(2), "its system identifier is 9, and the cluster's is 7001")

		f.hosts[0].Crash()
		setWritable(f.hosts[2], true)
		time.Sleep(recoveryTime)
		assert.Equal(f, []string{"unavailable", "replica", "unavailable"}, f.listRoles())
	})
}

func TestOldPrimaryIsNotFirstChoiceWhileReplicaIsOnLaterTimeline(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.hosts[1].Promote()
		f.hosts[1].Crash()
		f.create()
		err := f.cluster.WaitReady(newContext(time.Second))
		assert.ErrorContains(f, err, "host0: it is on timeline 1, and the cluster is on 2")
	})
}

func TestSystemIdentifierMayChangeOnlyOnEveryMember(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		for i, h := range f.hosts {
			h.Update(func(s *fakecluster.Settings) { s.SystemID = "9" })
			time.Sleep(pollInterval)
			assert.Equal(f, i == 2, f.cluster.CheckHealth(unmarked) == nil, "after %d hosts", i+1)
		}
	})
}

func TestReplacedPrimaryReturnsOnLaterTimelineThanItsSuccessor(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.failOver()
		f.hosts[1].Crash()
		f.hosts[0].Promote()
		f.hosts[0].Recover()
		assert.Zero(f, f.write())
	})
}

func TestLogReportsEachChangeOnce(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		assert.Equal(f, []string{`level=INFO msg="poolcluster: found the primary" pool=host0 member=host0`},
			f.takeClusterLines())

		f.hosts[2].Freeze()
		time.Sleep(time.Minute)
		f.hosts[2].Recover()
		time.Sleep(time.Minute)
		assert.Equal(f, []string{
			`level=WARN msg="poolcluster: a member serves no calls" pool=host2 member=host2 ` +
				`reason="the poll had no response in 1s"`,
			`level=INFO msg="poolcluster: a member serves calls again" pool=host2 member=host2 role=replica`,
		}, f.takeClusterLines())

		f.hosts[1].Promote()
		f.hosts[0].Freeze()
		time.Sleep(time.Minute)
		assert.Contains(f, f.takeClusterLines(), `level=WARN msg="poolcluster: the primary has changed" `+
			`pool=host1 member=host1 previous=host0 reason="the poll had no response in 1s"`)

		setWritable(f.hosts[1], false)
		time.Sleep(time.Minute)
		assert.Equal(f, []string{
			`level=WARN msg="poolcluster: there is no primary" pool=host1 member=host1 ` +
				`reason="it answered as read-only"`,
		}, f.takeClusterLines())
	})
}

type tenantKey struct{}

func withTenant(tenant string) context.Context {
	return context.WithValue(unmarked, tenantKey{}, tenant)
}

func getTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// failOverDuringHook opens the cluster with a session key, and replaces host 0 during the first borrow hook
// for tenant b. Host 0 has recovered when that hook returns.
func (f *fixture) failOverDuringHook() {
	replacePrimary := sync.OnceFunc(func() {
		f.hosts[0].Freeze()
		f.hosts[1].Promote()
		time.Sleep(recoveryTime)
		f.hosts[0].Recover()
	})
	hook := func(ctx context.Context, _ pool.Session) error {
		if getTenant(ctx) == "b" {
			replacePrimary()
		}
		return nil
	}
	f.poolOptions = []pool.Option{pool.WithSessionKey(getTenant), pool.WithBorrowHook(hook)}
	f.open()
}

func TestConnThatChangesKeyDuringFailoverSendsNothingToReplacedPrimary(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.failOverDuringHook()
		conn, err := f.db.Conn(withTenant("a"))
		require.NoError(f, err)
		defer conn.Close()
		_, err = conn.ExecContext(withTenant("b"), fakecluster.Insert, int64(1))
		assert.ErrorContains(f, err, "the call was not sent")
		assert.Empty(f, f.hosts[0].GetCalls())
	})
}

func TestWriteThatChangesKeyDuringFailoverReachesNewPrimary(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		f.failOverDuringHook()
		f.read(withTenant("a"))
		host, err := f.tryWrite(withTenant("b"))
		require.NoError(f, err)
		assert.Equal(f, 1, host)
	})
}

func TestWriteThatChangesKeyLeavesUnresponsivePrimary(t *testing.T) {
	runUnderEachWrapper(t, func(f *fixture) {
		hook := func(ctx context.Context, s pool.Session) error { return s.Exec(ctx, fakecluster.Insert, 0) }
		f.poolOptions = []pool.Option{pool.WithSessionKey(getTenant), pool.WithBorrowHook(hook)}
		f.open()
		f.read(withTenant("a"))
		f.hosts[0].Freeze()
		f.hosts[1].Promote()
		ctx, cancel := context.WithTimeout(withTenant("b"), recoveryTime)
		defer cancel()
		host, err := f.tryWrite(ctx)
		require.NoError(f, err)
		assert.Equal(f, 1, host)
	})
}

func TestCommitFailsUnsentAfterPlannedSwitchover(t *testing.T) {
	runOnEachDatabase(t, func(f *fixture) {
		f.open()
		tx, err := f.db.Begin()
		require.NoError(f, err)
		setWritable(f.hosts[0], false)
		time.Sleep(recoveryTime)
		f.readFrom(unmarked, tx) // With no other primary, the transaction may still finish.

		f.hosts[1].Promote()
		time.Sleep(recoveryTime)
		assert.ErrorContains(f, tx.Commit(), "host0 has been replaced as the primary")
		assert.Equal(f, 1, f.write())
	})
}

func TestLogSaysWhenReplacedPrimaryReturnsAsWritable(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.failOver()
		require.NotContains(f, f.logs.String(), "it was replaced as the primary")
		f.hosts[0].Recover()
		time.Sleep(recoveryTime)
		assert.Contains(f, f.logs.String(), "it was replaced as the primary")
	})
}

func TestLogGivesReadOnlyAsReasonWhenPromotionComesFirst(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.hosts[1].Promote()
		time.Sleep(recoveryTime)
		setWritable(f.hosts[0], false)
		time.Sleep(recoveryTime)
		assert.Contains(f, f.logs.String(), `previous=host0 reason="it answered as read-only"`)
	})
}

func TestCallThatMovesToAnotherMemberIsNoTimeout(t *testing.T) {
	runOnPostgres(t, func(f *fixture) {
		f.open()
		f.hosts[0].Freeze()
		time.AfterFunc(recoveryTime, f.hosts[1].Promote)
		assert.Equal(f, 1, f.write())
		assert.Zero(f, f.pools[0].Stats().Timeouts)
		assert.NotContains(f, f.logs.String(), "timing out")
	})
}
