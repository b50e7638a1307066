package poolcluster_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakecluster"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
	"github.com/pool/pool/internal/testutil/logbuffer"
	"github.com/pool/pool/poolcluster"
)

const (
	ms           = time.Millisecond
	pollInterval = 500 * ms
	maxLag       = 5 * time.Second
	// recoveryTime is how long the cluster may take to act on a fault, or on its end.
	recoveryTime = 3 * time.Second

	errPassword        fakedriver.SQLError = "28P01"
	errTooManySessions fakedriver.SQLError = "53300"
)

// fixture is a cluster over three fake hosts, inside a synctest bubble. Host 0 starts as the primary.
type fixture struct {
	require.TestingT
	database fakecluster.Database
	hosts    []*fakecluster.Host

	// These apply to open.
	poolOptions []pool.Option
	wrapper     *fakewrapper.Config // above the cluster, or nil

	pools   []*pool.Connector
	cluster *poolcluster.Connector
	db      *sql.DB
	logs    logbuffer.Buffer
	lastID  atomic.Int64
}

func newFixture(t require.TestingT, database fakecluster.Database) *fixture {
	return &fixture{TestingT: t, database: database, hosts: fakecluster.New(3).Hosts}
}

func runOn(t *testing.T, database fakecluster.Database, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, database)
		defer f.close()
		test(f)
	})
}

func runOnPostgres(t *testing.T, test func(*fixture)) {
	t.Helper()
	runOn(t, fakecluster.Postgres, test)
}

func runOnEachDatabase(t *testing.T, test func(*fixture)) {
	for _, database := range []fakecluster.Database{fakecluster.Postgres, fakecluster.MySQL} {
		t.Run(string(database), func(t *testing.T) { runOn(t, database, test) })
	}
}

// create returns before any poll has ended.
func (f *fixture) create(opts ...poolcluster.Option) {
	for _, h := range f.hosts {
		options := []pool.Option{
			pool.WithDriverName(string(f.database)), pool.WithName(fmt.Sprint("host", h.Index)),
			pool.WithLogger(slog.New(slog.NewTextHandler(&f.logs, nil))),
		}
		f.pools = append(f.pools, pool.NewConnector(h, append(options, f.poolOptions...)...))
	}
	f.cluster = poolcluster.NewConnector(f.pools, opts...)
	if f.wrapper == nil {
		f.db = sql.OpenDB(f.cluster)
	} else {
		f.db = sql.OpenDB(f.wrapper.Wrap(f.cluster))
	}
}

// open returns between two polls, once the replicas' lag is known.
func (f *fixture) open(opts ...poolcluster.Option) {
	f.create(opts...)
	require.NoError(f, f.cluster.WaitReady(context.Background()))
	time.Sleep(2*pollInterval + 100*ms)
}

// close also checks that no connection is left. The bubble checks the goroutines.
func (f *fixture) close() {
	for _, h := range f.hosts {
		h.Recover()
	}
	if f.db != nil {
		assert.NoError(f, f.db.Close())
	}
	time.Sleep(time.Minute)
	for _, h := range f.hosts {
		assert.Zero(f, h.GetCounts().OpenConns, "open connections of host %d", h.Index)
	}
}

// newContext ends after timeout.
func newContext(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	context.AfterFunc(ctx, cancel)
	return ctx
}

var (
	unmarked = context.Background()
	readOnly = poolcluster.ReadOnly(unmarked)
)

// queryer is a *sql.DB, *sql.Conn or *sql.Tx.
type queryer interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func query(ctx context.Context, q queryer) (snapshot fakecluster.Snapshot, err error) {
	err = q.QueryRowContext(ctx, fakecluster.Select).Scan(&snapshot)
	return snapshot, err
}

func (f *fixture) readFrom(ctx context.Context, q queryer) fakecluster.Snapshot {
	snapshot, err := query(ctx, q)
	require.NoError(f, err)
	return snapshot
}

func (f *fixture) read(ctx context.Context) fakecluster.Snapshot { return f.readFrom(ctx, f.db) }

// listReadHosts returns the hosts that serve 40 sequential reads, in ascending order.
func (f *fixture) listReadHosts(ctx context.Context) (hosts []int) {
	for range 40 {
		hosts = append(hosts, f.read(ctx).Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// tryWrite returns the index of the host that accepted the write.
func (f *fixture) tryWrite(ctx context.Context) (int, error) {
	result, err := f.db.ExecContext(ctx, fakecluster.Insert, f.lastID.Add(1))
	if err != nil {
		return -1, err
	}
	host, err := result.RowsAffected()
	return int(host), err
}

func (f *fixture) write() int {
	host, err := f.tryWrite(unmarked)
	require.NoError(f, err)
	return host
}

func (f *fixture) listRoles() (roles []string) {
	for _, m := range f.cluster.Members() {
		roles = append(roles, m.Role.String())
	}
	return roles
}

func (f *fixture) getMemberErr(index int) error { return f.cluster.Members()[index].Err }

// failOver crashes host 0, promotes host 1 and waits until the cluster has noticed.
func (f *fixture) failOver() {
	f.hosts[0].Crash()
	f.hosts[1].Promote()
	time.Sleep(recoveryTime)
}

func setLatency(h *fakecluster.Host, d time.Duration) {
	h.Update(func(s *fakecluster.Settings) { s.Latency = d })
}

func setWritable(h *fakecluster.Host, isWritable bool) {
	h.Update(func(s *fakecluster.Settings) { s.IsWritable = isWritable })
}

func setDialErr(h *fakecluster.Host, err error) {
	h.Update(func(s *fakecluster.Settings) { s.DialErr = err })
}

// restartBehind restarts a replica with half of its commits, and with replay paused.
func restartBehind(h *fakecluster.Host) {
	h.Crash()
	h.Update(func(s *fakecluster.Settings) {
		s.Commits = slices.Clip(s.Commits[:len(s.Commits)/2])
		s.IsPaused, s.IsDown = true, false
	})
}

func measure(call func()) time.Duration {
	startedAt := time.Now()
	call()
	return time.Since(startedAt)
}

// takeClusterLines returns the cluster's log lines since the last call, without their times.
func (f *fixture) takeClusterLines() (lines []string) {
	for line := range strings.Lines(f.logs.TakeText()) {
		if strings.Contains(line, "poolcluster: ") {
			_, text, _ := strings.Cut(strings.TrimSpace(line), " ")
			lines = append(lines, text)
		}
	}
	return lines
}

var wrappers = map[string]*fakewrapper.Config{
	"no wrapper":              nil,
	"forwards all":            {},
	"hides IsValid":           {HidesIsValid: true},
	"hides ResetSession, too": {HidesIsValid: true, HidesResetSession: true},
}

func runUnderEachWrapper(t *testing.T, test func(*fixture)) {
	for name, wrapper := range wrappers {
		t.Run(name, func(t *testing.T) {
			runOnPostgres(t, func(f *fixture) {
				f.wrapper = wrapper
				test(f)
			})
		})
	}
}
