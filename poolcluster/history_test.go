package poolcluster_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/poolcluster"
)

// callTimeout is below recoveryTime, so that no call on an old primary outlasts a failover.
const callTimeout = 2 * time.Second

// history runs generated faults against concurrent calls, and checks each call against what has happened.
type history struct {
	*fixture
	calls sync.WaitGroup

	mu            sync.Mutex
	primary       *fakecluster.Host
	isPrimaryDown bool
	primaryFaults time.Time           // when the primary last failed, recovered or changed
	anyFaults     time.Time           // the same, for any host
	committedAt   map[int64]time.Time // the acknowledged writes that no failover has lost
}

func TestGeneratedHistoriesKeepThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			databases := []fakecluster.Database{fakecluster.Postgres, fakecluster.MySQL}
			f := newFixture(t, rapid.SampledFrom(databases).Draw(t, "database"))
			f.wrapper = wrappers[rapid.SampledFrom(slices.Sorted(maps.Keys(wrappers))).Draw(t, "wrapper")]
			f.poolOptions = []pool.Option{pool.WithMaxSize(rapid.IntRange(2, 10).Draw(t, "max size"))}
			for _, host := range f.hosts {
				setLatency(host, time.Duration(rapid.IntRange(0, 5).Draw(t, "latency"))*ms)
			}
			h := &history{fixture: f, primary: f.hosts[0], committedAt: map[int64]time.Time{}}
			defer f.close()
			defer h.calls.Wait()
			f.open()
			for range rapid.IntRange(1, 40).Draw(t, "steps") {
				h.runStep(t)
				durations := []time.Duration{0, 50 * ms, time.Second, 7 * time.Second}
				h.runCalls(t, rapid.SampledFrom(durations).Draw(t, "duration"))
			}
			h.checkRecovery()
		})
	})
}

func (h *history) runStep(t *rapid.T) {
	host := h.hosts[rapid.IntRange(0, len(h.hosts)-1).Draw(t, "host")]
	isReplica := host.GetSettings().Source != nil
	steps := []string{"pause", "resume", "crash", "freeze", "recover", "restart behind", "promote", "rebuild"}
	switch step := rapid.SampledFrom(steps).Draw(t, "step"); {
	case step == "pause" || step == "resume":
		host.SetPaused(step == "pause")
	case step == "crash":
		h.applyFault(host, host.Crash)
	case step == "freeze":
		h.applyFault(host, host.Freeze)
	case step == "recover":
		h.applyFault(host, host.Recover)
	case step == "restart behind" && isReplica:
		h.applyFault(host, func() { restartBehind(host) })
	case step == "promote" && isReplica:
		h.promote(t, host)
	case step == "rebuild" && host != h.primary:
		h.applyFault(host, func() { host.Rebuild(h.primary) })
		h.runCalls(t, recoveryTime) // A replaced primary must be seen as a replica before it is promoted again.
	}
}

func (h *history) applyFault(host *fakecluster.Host, apply func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	apply()
	h.anyFaults = time.Now()
	if host == h.primary {
		settings := host.GetSettings()
		h.isPrimaryDown = settings.IsDown || settings.IsFrozen || !settings.IsWritable
		h.primaryFaults = time.Now()
	}
}

func (h *history) promote(t *rapid.T, host *fakecluster.Host) {
	old := h.primary
	outage := outages[rapid.SampledFrom([]string{"crashed", "frozen", "read-only"}).Draw(t, "outage")]
	h.applyFault(old, func() { outage(old) })
	h.applyFault(host, func() {
		host.Promote()
		host.Recover()
		h.primary = host
		kept := fakecluster.Snapshot{Commits: host.GetSettings().Commits}
		maps.DeleteFunc(h.committedAt, func(id int64, _ time.Time) bool { return !kept.Has(id) })
	})
	h.runCalls(t, recoveryTime)
	index, err := h.tryWrite(newContext(100 * ms))
	require.NoError(h, err, "a write %v after the promotion", recoveryTime)
	require.Equal(h, host.Index, index)
}

// runCalls starts a few calls of each kind, spread over duration.
func (h *history) runCalls(t *rapid.T, duration time.Duration) {
	const roundCount = 4
	age := rapid.SampledFrom([]time.Duration{0, 600 * ms, 2 * time.Second, 10 * time.Second}).Draw(t, "age")
	for range roundCount {
		after := time.Now().Add(-age)
		h.calls.Go(h.checkWrite)
		h.calls.Go(func() { h.checkRead(poolcluster.ReadOnly, time.Time{}) })
		h.calls.Go(func() {
			h.checkRead(func(ctx context.Context) context.Context { return poolcluster.ReadAfter(ctx, after) }, after)
		})
		time.Sleep(duration / roundCount)
	}
}

func (h *history) checkWrite() {
	id, startedAt := h.lastID.Add(1), time.Now()
	result, err := h.db.ExecContext(newContext(callTimeout), fmt.Sprintf("%s -- %d", fakecluster.Insert, id), id)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		assert.True(h, h.hadPrimaryFaultLocked(startedAt), "a write failed on a healthy primary: %v", err)
		return
	}
	if (fakecluster.Snapshot{Commits: h.primary.GetSettings().Commits}).Has(id) {
		h.committedAt[id] = time.Now()
		return
	}
	index, _ := result.RowsAffected()
	assert.False(h, startedAt.After(h.primaryFaults), "write %d ran on host %d, which is not the primary", id, index)
}

// checkRead expects the writes before after, and with a primary also those older than the max lag.
func (h *history) checkRead(mark func(context.Context) context.Context, after time.Time) {
	id, startedAt := h.lastID.Add(1), time.Now()
	var snapshot fakecluster.Snapshot
	sql := fmt.Sprintf("%s -- %d", fakecluster.Select, id)
	err := h.db.QueryRowContext(mark(newContext(callTimeout)), sql).Scan(&snapshot)
	h.mu.Lock()
	defer h.mu.Unlock()
	hadPrimaryFault := h.hadPrimaryFaultLocked(startedAt)
	if err != nil {
		hadFault := hadPrimaryFault || startedAt.Sub(h.anyFaults) < recoveryTime
		assert.True(h, hadFault, "a read failed long after the last fault: %v", err)
		return
	}
	for id, at := range h.committedAt {
		if at.Before(after) || !hadPrimaryFault && at.Before(startedAt.Add(-maxLag)) {
			assert.True(h, snapshot.Has(id), "host %d lacks a write from %v before", snapshot.Host, startedAt.Sub(at))
		}
	}
}

func (h *history) hadPrimaryFaultLocked(startedAt time.Time) bool {
	return h.isPrimaryDown || startedAt.Sub(h.primaryFaults) < recoveryTime
}

// checkRecovery ends every fault, and expects each replica to serve again.
func (h *history) checkRecovery() {
	h.calls.Wait()
	var replicas []int
	for _, host := range h.hosts {
		if host != h.primary {
			host.Rebuild(h.primary)
			replicas = append(replicas, host.Index)
		}
		host.Recover()
		setLatency(host, 0)
	}
	time.Sleep(recoveryTime)
	assert.Equal(h, h.primary.Index, h.write())
	assert.Subset(h, replicas, h.listReadHosts(readOnly))
	isSent := map[string]bool{}
	for i, m := range h.cluster.Members() {
		assert.NoError(h, m.Err)
		for _, call := range h.hosts[i].GetCalls() {
			assert.False(h, isSent[call.SQL], "%s was sent twice", call.SQL)
			isSent[call.SQL] = strings.Contains(call.SQL, " -- ")
		}
	}
}
