// Package poolcluster routes the calls of one sql.DB between a primary and its replicas:
//
//	db := sql.OpenDB(poolcluster.NewConnector([]*pool.Connector{a, b, c}))
//
//	db.ExecContext(ctx, insert)                                 // the primary, whichever host that is now
//	db.QueryContext(poolcluster.ReadOnly(ctx), report)          // a replica that is at most the max lag behind
//	db.QueryContext(poolcluster.ReadAfter(ctx, wroteAt), order) // a replica that has every commit before wroteAt
//
// The database does the replication and the promotion. This package polls each host, and chooses one for each
// borrow from the caller's context. It reads no SQL. A sql.Tx or sql.Conn stays on the host that its first
// context chose. PostgreSQL, MySQL, MariaDB and Oracle are supported.
package poolcluster

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/caller"
	"github.com/pool/pool/internal/member"
	"github.com/pool/pool/internal/replication"
	"github.com/pool/pool/internal/session"
)

// Role is what a member is to the cluster.
type Role uint8

const (
	// RoleUnavailable is a member that does not respond, or that may be neither the primary nor a replica.
	RoleUnavailable Role = iota
	// RolePrimary is the one member that serves calls with no mark.
	RolePrimary
	// RoleReplica is a read-only member. It serves marked calls while its lag permits.
	RoleReplica
)

// String returns "primary", "replica" or "unavailable".
func (r Role) String() string {
	switch r {
	case RolePrimary:
		return "primary"
	case RoleReplica:
		return "replica"
	default:
		return "unavailable"
	}
}

// Member is the state of one host.
type Member struct {
	Pool *pool.Connector
	Role Role
	Lag  time.Duration // an upper bound; 0 on the primary, and negative if unknown
	Err  error         // why it serves no calls, or nil
}

// Connector chooses one of several pools for each borrow. It is safe for concurrent use.
type Connector struct {
	members   []*pool.Connector
	cluster   *cluster // nil if configErr is set
	configErr error
}

var _ interface {
	driver.Connector
	io.Closer
} = (*Connector)(nil)

// NewConnector returns a connector over members, and starts polling them. Each member is a pool for one
// host, never for a load balancer, and is closed with the result. An invalid argument, or the driver of an
// unsupported database, is reported by [Connector.WaitReady] and by every [Connector.Connect].
func NewConnector(members []*pool.Connector, opts ...Option) *Connector {
	c := &Connector{members: slices.Clone(members)}
	c.cluster, c.configErr = newCluster(c.members, opts)
	return c
}

func newCluster(members []*pool.Connector, opts []Option) (*cluster, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, errors.New("poolcluster: NewConnector needs at least one member")
	}
	c := &cluster{config: cfg}
	for i, connector := range members {
		if err := c.addHost(connector, fmt.Sprintf("members[%d]", i)); err != nil {
			return nil, fmt.Errorf("poolcluster: members[%d]: %w", i, err)
		}
	}
	c.start()
	return c, nil
}

func (c *cluster) addHost(connector *pool.Connector, defaultName string) error {
	if connector == nil {
		return errors.New("the pool is nil")
	}
	p, err := member.GetPool(connector)
	if err != nil {
		return err
	}
	sessions, driverDialect := p.GetSessions(), p.GetDialect()
	switch {
	case replication.NewReader(driverDialect) == nil:
		return fmt.Errorf("the driver (%s) is not one for PostgreSQL, MySQL, MariaDB or Oracle; if a wrapper hides "+
			"its type, name it with pool.WithDriverName", cmp.Or(driverDialect.GetName(), "unknown"))
	case len(c.hosts) > 0 && driverDialect.Server != c.hosts[0].pool.GetDialect().Server:
		return fmt.Errorf("the driver (%s) is for another database than that of members[0]", driverDialect.GetName())
	}
	h := &host{
		pool: p, name: cmp.Or(sessions.Log.Name, defaultName),
		requests: make(chan struct{}, 1), faults: make(chan struct{}, 1),
	}
	isFirst := sessions.SetFaultChannel(h.faults)
	if !isFirst {
		return errors.New("the pool is already a member of a cluster; create one pool for each host")
	}
	c.hosts = append(c.hosts, h)
	c.sessions = append(c.sessions, sessions)
	return nil
}

// Connect borrows a connection from the member that ctx calls for. Close on the result returns it. Most
// programs leave both calls to database/sql.
//
// With no primary, a call that needs one waits until its deadline, or for 30 s if it has none, and then gets
// [ErrNoPrimary]. It gets that at once if several members are writable at the start, or all refuse the login.
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) {
	if c.configErr != nil {
		return nil, c.configErr
	}
	frameCount := 1 // The first frame shows whether sql.DB is calling, and the second whether for a sql.Stmt.
	if slices.ContainsFunc(c.cluster.sessions, (*session.Shared).HasStmts) {
		frameCount = 2
	}
	frames := new(caller.Stack).Record(frameCount)
	handle := new(session.Handle)
	err := session.Open(handle, c.cluster, session.Origin{Context: ctx, Connect: caller.DetectConnectSite(frames)})
	if err != nil {
		return nil, err
	}
	return handle, nil
}

// Driver returns the driver of the first member, unwrapped.
func (c *Connector) Driver() driver.Driver {
	if len(c.members) == 0 || c.members[0] == nil {
		return nil
	}
	return c.members[0].Driver()
}

// WaitReady returns nil once a primary is known. It waits as a write does, and returns the same errors.
func (c *Connector) WaitReady(ctx context.Context) error {
	_, err := c.waitUntil(ctx, (*snapshot).HasPrimary)
	return err
}

// CheckHealth is for readiness probes. It returns nil if a write would find a healthy host: there is a primary,
// and its pool passes [pool.Connector.CheckHealth]. The replicas do not affect the result.
func (c *Connector) CheckHealth(ctx context.Context) error {
	s, err := c.waitUntil(ctx, func(s *snapshot) bool { return !s.IsStarting })
	switch {
	case err != nil:
		return err
	case !s.HasPrimary():
		return c.cluster.newNoPrimaryError(s, nil)
	}
	return c.members[s.Primary].CheckHealth(ctx)
}

func (c *Connector) waitUntil(ctx context.Context, isDone func(*snapshot) bool) (*snapshot, error) {
	if c.configErr != nil {
		return nil, c.configErr
	}
	call := call{ctx: ctx, startedAt: time.Now()}
	for c.cluster.lifetime.Err() == nil {
		s := c.cluster.latest.Load()
		if !s.isPrimaryAnswering() {
			c.cluster.demandCount.Add(1)
		}
		if isDone(s) {
			return s, nil
		}
		if err := c.cluster.waitForPrimary(s, &call); err != nil {
			return nil, err
		}
	}
	return nil, pool.ErrClosed
}

// Members returns the state of each member, in the order given to [NewConnector]. It makes no round trip.
func (c *Connector) Members() []Member {
	err := c.configErr
	if err == nil && c.cluster.lifetime.Err() != nil {
		err = pool.ErrClosed
	}
	members := make([]Member, len(c.members))
	for i, connector := range c.members {
		members[i] = Member{Pool: connector, Lag: -1, Err: err}
	}
	if err != nil {
		return members
	}
	s := c.cluster.latest.Load()
	now := time.Now()
	for i := range members {
		m := &members[i]
		m.Role, m.Err = s.getRole(i), s.CheckServing(i, now)
		if freshAt := s.Members[i].FreshAt; !freshAt.IsZero() {
			m.Lag = now.Sub(freshAt)
		} else if m.Role == RolePrimary {
			m.Lag = 0
		}
	}
	return members
}

// Close stops the polls, fails waiting and future callers with [pool.ErrClosed], and calls
// [pool.Connector.Close] on every member. sql.DB.Close calls it.
func (c *Connector) Close() error { return c.close(context.Background(), (*pool.Connector).Close) }

// Shutdown closes the connector, and then waits until every borrowed connection has been returned and
// closed, or until ctx ends.
func (c *Connector) Shutdown(ctx context.Context) error {
	return c.close(ctx, func(member *pool.Connector) error { return member.Shutdown(ctx) })
}

// close closes the members concurrently, so that the timeouts of unresponsive hosts do not add up.
func (c *Connector) close(ctx context.Context, closeMember func(*pool.Connector) error) error {
	var group sync.WaitGroup
	if c.cluster != nil {
		c.cluster.stop()
		group.Go(func() { c.cluster.waitForTasks(ctx) })
	}
	errs := make([]error, len(c.members))
	for i, member := range c.members {
		if member != nil {
			group.Go(func() { errs[i] = closeMember(member) })
		}
	}
	group.Wait()
	return errors.Join(errs...)
}

// waitForTasks gives the poll connections pollTimeout to close. One that is blocked in the driver is closed
// when that call returns.
func (c *cluster) waitForTasks(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		c.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(pollTimeout):
	}
}
