package cluster

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "github.com/uptrace/bun/driver/pgdriver"

	"github.com/pool/pool"
	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/poolcluster"
)

const (
	// testTimeout bounds operations that should be fast, with a margin for a loaded machine.
	testTimeout = 20 * time.Second
	// pollInterval is shorter than the default, so that the tests wait less.
	pollInterval = 50 * time.Millisecond
	retryDelay   = 10 * time.Millisecond
)

var (
	unmarked = context.Background()
	readOnly = poolcluster.ReadOnly(unmarked)
)

// deployment is a replica set with the table "orders".
type deployment struct {
	*servers.ReplicaSet
	driverName string
	portQuery  string
	lastID     atomic.Int64
}

func startPostgres(t *testing.T, replicaCount int) *deployment {
	set := servers.NewPostgresReplicaSet(t, replicaCount)
	return createTable(t, &deployment{ReplicaSet: set, driverName: "pgx", portQuery: "inet_server_port()"})
}

func startMySQL(t *testing.T, replicaCount int, usesGTIDs bool) *deployment {
	set := servers.NewMariaDBReplicaSet(t, replicaCount, usesGTIDs)
	return createTable(t, &deployment{ReplicaSet: set, driverName: "mysql", portQuery: "@@port"})
}

// forEachDatabase starts a primary and two replicas for each subtest.
func forEachDatabase(t *testing.T, test func(*testing.T, *deployment)) {
	t.Run("postgres", func(t *testing.T) { test(t, startPostgres(t, 2)) })
	t.Run("mysql", func(t *testing.T) { test(t, startMySQL(t, 2, true)) })
}

func createTable(t *testing.T, d *deployment) *deployment {
	_, err := d.openPlain(t, 0).Exec("CREATE TABLE orders (id bigint PRIMARY KEY)")
	require.NoError(t, err)
	for index := range d.Hosts {
		db := d.openPlain(t, index)
		waitUntil(t, func() bool { return db.QueryRow("SELECT count(*) FROM orders").Scan(new(int)) == nil })
	}
	return d
}

// openPlain bypasses the cluster, and keeps no session between calls.
func (d *deployment) openPlain(t *testing.T, index int) *sql.DB {
	db, err := sql.Open(d.driverName, d.DSN(index))
	require.NoError(t, err)
	db.SetMaxIdleConns(0)
	t.Cleanup(func() { db.Close() })
	return db
}

func (d *deployment) listDSNs() (dsns []string) {
	for index := range d.Hosts {
		dsns = append(dsns, d.DSN(index))
	}
	return dsns
}

// client is a service that uses a deployment through a cluster. The zero values select the deployment's own.
type client struct {
	driverName  string
	dsns        []string
	poolOptions []pool.Option
	options     []poolcluster.Option

	deployment *deployment
	cluster    *poolcluster.Connector
	db         *sql.DB
}

// open does not wait for a primary.
func (d *deployment) open(t *testing.T, c client) *client {
	if c.driverName == "" {
		c.driverName = d.driverName
	}
	if c.dsns == nil {
		c.dsns = d.listDSNs()
	}
	var members []*pool.Connector
	for index, dsn := range c.dsns {
		options := []pool.Option{
			pool.WithName(fmt.Sprint("host", index)), pool.WithLogger(slog.New(slog.DiscardHandler)),
		}
		member, err := pool.OpenConnector(c.driverName, dsn, append(options, c.poolOptions...)...)
		require.NoError(t, err)
		members = append(members, member)
	}
	c.deployment = d
	c.cluster = poolcluster.NewConnector(members,
		append([]poolcluster.Option{poolcluster.WithPollInterval(pollInterval)}, c.options...)...)
	c.db = sql.OpenDB(c.cluster)
	t.Cleanup(func() { c.db.Close() }) // A test may have left hosts down, so an error means nothing.
	return &c
}

// openServing returns once every member serves calls.
func (d *deployment) openServing(t *testing.T, settings client) *client {
	c := d.open(t, settings)
	for index := range c.dsns {
		c.waitUntilServing(t, index)
	}
	return c
}

func waitUntil(t *testing.T, isDone func() bool) {
	t.Helper()
	require.Eventually(t, isDone, testTimeout, retryDelay)
}

func (c *client) waitUntilServing(t *testing.T, index int) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.NoError(t, c.cluster.Members()[index].Err)
	}, testTimeout, retryDelay)
}

func (c *client) waitForErr(t *testing.T, index int, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ErrorContains(t, c.cluster.Members()[index].Err, text)
	}, testTimeout, retryDelay)
}

// waitForReadHosts waits until the reads with ctx are spread over exactly these hosts.
func (c *client) waitForReadHosts(ctx context.Context, t *testing.T, expected ...int) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Equal(t, expected, c.listReadHosts(ctx, t))
	}, testTimeout, retryDelay)
}

// listReadHosts returns the hosts that serve 30 sequential reads, in ascending order.
func (c *client) listReadHosts(ctx context.Context, t require.TestingT) (hosts []int) {
	for range 30 {
		host, _, err := c.read(ctx, 0)
		require.NoError(t, err)
		hosts = append(hosts, host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// read returns the index of the host that has served it, and whether that has the order with this ID.
func (c *client) read(ctx context.Context, id int64) (host int, isFound bool, err error) {
	var port, count int
	query := fmt.Sprintf("SELECT %s, count(*) FROM orders WHERE id = %s", c.deployment.portQuery, c.getPlaceholder())
	err = c.db.QueryRowContext(ctx, query, id).Scan(&port, &count)
	return c.deployment.findHost(port), count > 0, err
}

// write returns the ID of a new order.
func (c *client) write(ctx context.Context) (int64, error) {
	id := c.deployment.lastID.Add(1)
	_, err := c.db.ExecContext(ctx, "INSERT INTO orders VALUES ("+c.getPlaceholder()+")", id)
	return id, err
}

// writeAndMark returns a context for the reads that must see the write.
func (c *client) writeAndMark(t *testing.T) context.Context {
	t.Helper()
	_, err := c.write(withTimeout(unmarked, t, testTimeout))
	require.NoError(t, err)
	return poolcluster.ReadAfter(unmarked, time.Now())
}

func (c *client) getPlaceholder() string {
	if c.driverName == "mysql" {
		return "?"
	}
	return "$1"
}

func (d *deployment) findHost(port int) int {
	return slices.IndexFunc(d.Hosts, func(h *servers.Host) bool {
		_, hostPort, _ := net.SplitHostPort(h.Addr())
		return hostPort == strconv.Itoa(port)
	})
}

func withTimeout(ctx context.Context, t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	t.Cleanup(cancel)
	return ctx
}
