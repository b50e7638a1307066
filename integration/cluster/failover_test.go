package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/poolcluster"
)

// maxFailoverTime is the limit for writes to resume after a promotion.
const maxFailoverTime = 3 * time.Second

var defaultInterval = []poolcluster.Option{poolcluster.WithPollInterval(500 * time.Millisecond)}

// promoteAndWrite promotes the host at index, and writes until one succeeds. It checks how long that takes.
func (c *client) promoteAndWrite(t *testing.T, index int) {
	require.NoError(t, c.deployment.Hosts[index].Promote())
	promotedAt := time.Now()
	waitUntil(t, func() bool {
		_, err := c.write(withTimeout(unmarked, t, 200*time.Millisecond))
		return err == nil
	})
	elapsed := time.Since(promotedAt)
	t.Logf("first write %v after the promotion", elapsed.Round(time.Millisecond))
	assert.Less(t, elapsed, maxFailoverTime)
	assert.Equal(t, []int{index}, c.listReadHosts(unmarked, t))
}

func TestFailover(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, d *deployment) {
		c := d.openServing(t, client{options: defaultInterval})
		c.waitForReadHosts(c.writeAndMark(t), t, 1, 2)
		tx, err := c.db.Begin()
		require.NoError(t, err)
		_, err = tx.Exec("INSERT INTO orders VALUES (-1)")
		require.NoError(t, err)

		t.Log("the primary is unresponsive")
		require.NoError(t, d.Hosts[0].Freeze())
		c.promoteAndWrite(t, 1)
		require.NoError(t, d.Hosts[2].Follow(d.Hosts[1]))
		c.waitForReadHosts(c.writeAndMark(t), t, 2)

		t.Log("the old primary returns as writable")
		require.NoError(t, d.Hosts[0].Thaw())
		c.waitForErr(t, 0, "it was replaced as the primary")
		assert.ErrorContains(t, tx.Commit(), "host0 has been replaced as the primary")
		assert.Equal(t, []int{1}, c.listReadHosts(unmarked, t))
		assert.Regexp(t, "several members are writable.*host0: it is writable.*host1: it is writable",
			d.open(t, client{}).cluster.WaitReady(unmarked))

		t.Log("the new primary crashes")
		d.Hosts[1].Crash()
		c.waitForErr(t, 1, "the poll cannot connect")
		_, err = c.write(withTimeout(unmarked, t, time.Second))
		assert.ErrorIs(t, err, poolcluster.ErrNoPrimary)
		assert.ErrorIs(t, c.cluster.CheckHealth(unmarked), poolcluster.ErrNoPrimary)
		assert.Equal(t, []int{2}, c.listReadHosts(readOnly, t))
		c.promoteAndWrite(t, 2)

		var count int
		require.NoError(t, d.openPlain(t, 0).QueryRow("SELECT count(*) FROM orders").Scan(&count))
		assert.Equal(t, 1, count, "the old primary has only the first write")
	})
}

func TestPostgresFailoverUnderLoadLosesNoReadOfKeptWrite(t *testing.T) {
	d := startPostgres(t, 2)
	c := d.openServing(t, client{options: defaultInterval})
	ctx, stopLoad := context.WithTimeout(unmarked, 3*testTimeout)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stopLoad()
	var missedIDs sync.Map
	var readCount, failureCount atomic.Int64
	for range 8 {
		callers.Go(func() {
			for ctx.Err() == nil {
				id, err := c.write(ctx)
				readCtx := poolcluster.ReadAfter(ctx, time.Now())
				time.Sleep(retryDelay)
				isFound := false
				if err == nil {
					_, isFound, err = c.read(readCtx, id)
				}
				switch {
				case ctx.Err() != nil:
				case err != nil:
					failureCount.Add(1)
				case !isFound:
					missedIDs.Store(id, true)
				default:
					readCount.Add(1)
				}
			}
		})
	}
	waitForReads := func() {
		target := readCount.Load() + 300
		waitUntil(t, func() bool { return readCount.Load() >= target })
	}

	waitForReads()
	d.Hosts[0].Crash()
	require.NoError(t, d.Hosts[1].Promote())
	require.NoError(t, d.Hosts[2].Follow(d.Hosts[1]))
	waitForReads()
	t.Logf("%d calls of 8 callers failed", failureCount.Load())
	assert.LessOrEqual(t, failureCount.Load(), int64(8), "only the calls in progress at the crash may fail")
	for id := range missedIDs.Range {
		_, isFound, err := c.read(unmarked, id.(int64))
		require.NoError(t, err)
		assert.False(t, isFound, "a read missed write %d, which the failover has kept", id)
	}
}

func TestSwitchover(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, d *deployment) {
		c := d.openServing(t, client{options: defaultInterval})
		c.waitForReadHosts(c.writeAndMark(t), t, 1, 2)
		require.NoError(t, d.Hosts[0].SetReadOnly())
		c.promoteAndWrite(t, 1)
		require.NoError(t, d.Hosts[2].Follow(d.Hosts[1]))
		if d.driverName == "mysql" {
			require.NoError(t, d.Hosts[0].Follow(d.Hosts[1]))
			c.waitForReadHosts(c.writeAndMark(t), t, 0, 2)
		} else {
			c.waitForReadHosts(c.writeAndMark(t), t, 2)
			c.waitForErr(t, 0, "it is on timeline 1")
		}
	})
}

func TestReplicaAheadOfPromotedHostServesNoStaleRead(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, d *deployment) {
		c := d.openServing(t, client{})
		d.Hosts[1].Stop()
		for range 20 {
			c.writeAndMark(t)
		}
		c.waitForReadHosts(c.writeAndMark(t), t, 2)
		d.Hosts[0].Crash()
		require.NoError(t, d.Hosts[1].Start())
		c.promoteAndWrite(t, 1)
		if d.driverName == "pgx" { // It cannot follow. MySQL would, so there it keeps its dead source.
			require.NoError(t, d.Hosts[2].Follow(d.Hosts[1]))
		}
		ctx := c.writeAndMark(t)
		for range 20 {
			time.Sleep(pollInterval)
			require.Equal(t, []int{1}, c.listReadHosts(ctx, t))
		}
	})
}

func TestPostgresOldPrimaryRejoinsAsStandby(t *testing.T) {
	d := startPostgres(t, 1)
	c := d.openServing(t, client{options: defaultInterval})
	c.writeAndMark(t)
	d.Hosts[0].Stop() // A shutdown sends the standby every record.
	c.promoteAndWrite(t, 1)
	require.NoError(t, d.Hosts[0].RestartAsPostgresStandby(d.Hosts[1]))
	c.waitForReadHosts(c.writeAndMark(t), t, 0)
}

func TestPostgresStandbyWithoutStatsGrantNamesIt(t *testing.T) {
	d := startPostgres(t, 2)
	require.NoError(t, d.Hosts[0].ExecAsAdmin("REVOKE pg_read_all_stats FROM "+d.Login.User))
	c := d.openServing(t, client{})
	c.waitForReadHosts(c.writeAndMark(t), t, 1, 2)
	d.Hosts[0].Stop()
	c.promoteAndWrite(t, 1)
	require.NoError(t, d.Hosts[2].Follow(d.Hosts[1]))
	c.waitForErr(t, 2, "grant pg_read_all_stats")
	require.NoError(t, d.Hosts[1].ExecAsAdmin("GRANT pg_read_all_stats TO "+d.Login.User))
	c.waitForReadHosts(c.writeAndMark(t), t, 2)
}

func TestMySQLWritableReplicaNeverBecomesPrimary(t *testing.T) {
	d := startMySQL(t, 1, true)
	c := d.openServing(t, client{})
	require.NoError(t, d.Hosts[1].ExecAsAdmin("SET GLOBAL read_only = 0"))
	c.waitForErr(t, 1, "only the primary may be writable")
	c.writeAndMark(t)
	c.waitForErr(t, 1, "set read_only")
	d.Hosts[0].Crash()
	c.waitForErr(t, 0, "the poll cannot connect")
	_, err := c.write(withTimeout(unmarked, t, time.Second))
	assert.ErrorIs(t, err, poolcluster.ErrNoPrimary)
}

func TestReplicaOutageFailsOnlyReadsInProgress(t *testing.T) {
	d := startPostgres(t, 2)
	replica := d.Hosts[1]
	stop := func() error {
		replica.Crash()
		return nil
	}
	for name, outage := range map[string]struct{ start, end func() error }{
		"stopped": {stop, replica.Start}, "unresponsive": {replica.Freeze, replica.Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			c := d.openServing(t, client{options: defaultInterval})
			c.waitForReadHosts(readOnly, t, 1, 2)
			require.NoError(t, outage.start())
			failureCount := 0
			for range 600 {
				ctx, cancel := context.WithTimeout(readOnly, time.Second)
				if _, _, err := c.read(ctx, 0); err != nil {
					failureCount++
				}
				cancel()
				time.Sleep(3 * time.Millisecond)
			}
			t.Logf("%d of 600 sequential reads failed", failureCount)
			assert.LessOrEqual(t, failureCount, 1)
			require.NoError(t, outage.end())
			c.waitForReadHosts(readOnly, t, 1, 2)
		})
	}
}

func TestRefusedPollConnectionStopsNoWrite(t *testing.T) {
	d := startPostgres(t, 1)
	d.Hosts[0].WaitForNoSessions(t, d.Login.User)
	c := d.openServing(t, client{poolOptions: []pool.Option{pool.WithMaxSize(1)}})
	pollSessions, err := d.Hosts[0].ListSessions(d.Login.User)
	require.NoError(t, err)
	require.Len(t, pollSessions, 1)
	c.waitForReadHosts(c.writeAndMark(t), t, 1)
	require.NoError(t, d.Hosts[0].LimitSessions(d.Login.User, 1))
	require.NoError(t, d.Hosts[0].Kill(pollSessions...))

	c.waitForErr(t, 1, "on the primary, the poll cannot connect")
	assert.Equal(t, []int{0}, c.listReadHosts(c.writeAndMark(t), t))
	assert.NoError(t, c.cluster.CheckHealth(unmarked))
	require.NoError(t, d.Hosts[0].LimitSessions(d.Login.User, -1))
	c.waitForReadHosts(readOnly, t, 1)
}
