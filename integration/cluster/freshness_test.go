package cluster

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/poolcluster"
)

func TestReadsFollowReplay(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, d *deployment) {
		t.Run("ReadAfter never misses its write", func(t *testing.T) {
			checkReadAfterWithRandomPauses(t, d.openServing(t, client{}))
		})
		t.Run("a paused replica leaves at the max lag", func(t *testing.T) {
			c := d.openServing(t, client{options: []poolcluster.Option{poolcluster.WithMaxLag(time.Second)}})
			require.NoError(t, d.Hosts[1].PauseReplay())
			ctx := c.writeAndMark(t)
			c.waitForErr(t, 1, "exceeds the max lag of 1s")
			c.waitForReadHosts(readOnly, t, 2)
			assert.Equal(t, []int{0}, c.listReadHosts(unmarked, t))
			require.NoError(t, d.Hosts[1].ResumeReplay())
			c.waitForReadHosts(ctx, t, 1, 2)
		})
	})
}

// checkReadAfterWithRandomPauses runs until the replicas have served enough reads to show a miss.
func checkReadAfterWithRandomPauses(t *testing.T, c *client) {
	const minReplicaReads = 300
	var readCount, replicaReadCount atomic.Int64
	deadline := time.Now().Add(6 * testTimeout)
	isRunning := func() bool {
		return replicaReadCount.Load() < minReplicaReads && time.Now().Before(deadline) && !t.Failed()
	}
	var group sync.WaitGroup
	for index, replica := range c.deployment.Hosts[1:] {
		random := rand.New(rand.NewPCG(1, uint64(index)))
		group.Go(func() {
			for isRunning() {
				assert.NoError(t, replica.PauseReplay())
				time.Sleep(time.Duration(random.Int64N(int64(4 * pollInterval))))
				assert.NoError(t, replica.ResumeReplay())
				time.Sleep(time.Duration(random.Int64N(int64(4 * pollInterval))))
			}
		})
	}
	for range 8 {
		group.Go(func() {
			for isRunning() {
				id, err := c.write(unmarked)
				assert.NoError(t, err)
				ctx := poolcluster.ReadAfter(unmarked, time.Now())
				// The first reads that a replica serves are the ones most likely to miss.
				for servedCount := 0; servedCount < 4 && isRunning(); time.Sleep(retryDelay) {
					host, isFound, err := c.read(ctx, id)
					assert.NoError(t, err)
					assert.True(t, isFound, "host %d lacks the write", host)
					readCount.Add(1)
					if host > 0 {
						servedCount++
						replicaReadCount.Add(1)
					}
				}
			}
		})
	}
	group.Wait()
	t.Logf("%d ReadAfter calls, %d on replicas", readCount.Load(), replicaReadCount.Load())
	assert.GreaterOrEqual(t, replicaReadCount.Load(), int64(minReplicaReads))
}

func TestPostgresPositions(t *testing.T) {
	d := startPostgres(t, 1)
	for _, driverName := range []string{"pgx", "postgres", "pg"} {
		t.Run("driver "+driverName, func(t *testing.T) {
			c := d.openServing(t, client{driverName: driverName})
			c.waitForReadHosts(c.writeAndMark(t), t, 1)
		})
	}
	t.Run("synchronous_commit=off", func(t *testing.T) {
		dsns := []string{d.DSN(0) + "&synchronous_commit=off", d.DSN(1)}
		checkReadAfterWithRandomPauses(t, d.openServing(t, client{dsns: dsns}))
	})
	t.Run("an idle primary at the start of a segment has no lag", func(t *testing.T) {
		c := d.openServing(t, client{})
		c.writeAndMark(t)
		require.NoError(t, d.Hosts[0].ExecAsAdmin("SELECT pg_switch_wal()"))
		// Any later record would hide a wrong position, so the wait is short of the 15 s between idle ones.
		ctx := poolcluster.ReadAfter(unmarked, time.Now())
		assert.Eventually(t, func() bool {
			host, _, _ := c.read(ctx, 0)
			return host == 1
		}, 5*time.Second, retryDelay)
	})
	t.Run("a read-only DSN demotes no host", func(t *testing.T) {
		dsns := []string{d.DSN(0) + "&default_transaction_read_only=on", d.DSN(1)}
		assert.Equal(t, []int{0}, d.openServing(t, client{dsns: dsns}).listReadHosts(unmarked, t))
	})
	t.Run("a replica of another cluster serves nothing", func(t *testing.T) {
		other := startPostgres(t, 1)
		c := d.open(t, client{
			dsns: append(d.listDSNs(), other.DSN(1)), options: []poolcluster.Option{poolcluster.WithMaxLag(-1)},
		})
		c.waitForErr(t, 2, "its system identifier is")
		c.waitForReadHosts(readOnly, t, 1)
	})
	t.Run("without the control functions only the role is known", func(t *testing.T) {
		admin := &deployment{ReplicaSet: &servers.ReplicaSet{Hosts: d.Hosts}, driverName: "pgx"}
		admin.Login.Database = d.Login.Database
		_, err := admin.openPlain(t, 0).Exec("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
		require.NoError(t, err)
		c := d.open(t, client{})
		c.waitForErr(t, 1, "its lag cannot be measured: ERROR: permission denied for function pg_control_system")
		assert.Equal(t, []int{0}, c.listReadHosts(c.writeAndMark(t), t))
	})
}

func TestPostgresReplicaThatRestartsBehindServesNoStaleRead(t *testing.T) {
	d := startPostgres(t, 1)
	// No poll notices the restart, and the reads have to dial.
	options := []poolcluster.Option{poolcluster.WithPollInterval(time.Hour), poolcluster.WithMaxLag(-1)}
	writer := d.openServing(t, client{})
	ctx := writer.writeAndMark(t)
	writer.waitForReadHosts(ctx, t, 1)
	c := d.openServing(t, client{options: options, poolOptions: []pool.Option{pool.WithInitialSize(0)}})
	require.GreaterOrEqual(t, c.cluster.Members()[1].Lag, time.Duration(0))

	// After a crash it replays from its last restart point, and this delay holds it before the write's commit.
	require.NoError(t, d.Hosts[1].ExecAsAdmin("ALTER SYSTEM SET recovery_min_apply_delay = '1h'"))
	d.Hosts[1].Crash()
	require.NoError(t, d.Hosts[1].Start())
	var count int
	err := d.openPlain(t, 1).QueryRow("SELECT count(*) FROM orders").Scan(&count)
	require.True(t, err != nil || count == 0, "the replica has not restarted behind")

	assert.Equal(t, []int{0}, c.listReadHosts(ctx, t))
}

func TestMySQLWithoutGTIDsServesOnlyUnboundedReadOnly(t *testing.T) {
	d := startMySQL(t, 1, false)
	if !d.Hosts[0].IsMySQL() {
		t.Skip("MariaDB always has GTIDs")
	}
	c := d.open(t, client{})
	c.waitForErr(t, 1, "its lag cannot be measured: gtid_mode is OFF, and must be ON")
	assert.Equal(t, []int{0}, c.listReadHosts(readOnly, t))

	c = d.openServing(t, client{options: []poolcluster.Option{poolcluster.WithMaxLag(-1)}})
	ctx := c.writeAndMark(t)
	c.waitForReadHosts(readOnly, t, 1)
	time.Sleep(4 * pollInterval)
	assert.Equal(t, []int{0}, c.listReadHosts(ctx, t))
}
