package poolcluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pool/pool/internal/member"
	"github.com/pool/pool/internal/session"
	"github.com/pool/pool/internal/topology"
)

// faultPollInterval spaces the polls that faults cause. Without it, timeouts on an overloaded server would
// have it polled continuously.
const faultPollInterval = 50 * time.Millisecond

// cluster polls the members, and publishes a snapshot after each poll. Callers read that without a lock.
type cluster struct {
	config
	hosts    []*host
	sessions []*session.Shared // of each host

	lifetime context.Context // ends at Close
	stop     context.CancelFunc
	tasks    sync.WaitGroup

	latest atomic.Pointer[snapshot]
	// demandCount counts the calls that a member other than a responsive primary could serve.
	demandCount atomic.Uint64

	mu      sync.Mutex // guards tracker and each host's logged status, and orders the snapshots
	tracker *topology.Tracker
}

// host is one member.
type host struct {
	pool member.Pool
	name string // for errors and logs

	requests chan struct{} // holds a value if a poll must be sent now
	faults   chan struct{} // the same, but subject to faultPollInterval

	pollCount atomic.Uint64             // polls started
	pollStart atomic.Pointer[time.Time] // of the poll in progress, or nil

	logged loggedState
}

// snapshot is the immutable state of a cluster.
type snapshot struct {
	topology.View
	hosts    []hostState
	outdated chan struct{} // closed when the next snapshot is published
}

type hostState struct {
	pollNumber uint64 // host.pollCount at the start of its last poll
	connCounts connCounts
	status     status
	// period ends when status changes, which makes the callers that wait on the member choose again.
	period    context.Context
	endPeriod context.CancelFunc
}

// status is the part of a member's state that decides which calls it serves.
type status struct {
	role                 Role
	isPrimary, isServing bool // a primary stays one while it is unreachable
}

func (s *snapshot) getRole(index int) Role {
	switch {
	case s.Members[index].Err != nil:
		return RoleUnavailable
	case index == s.Primary:
		return RolePrimary
	}
	return RoleReplica
}

// isPrimaryAnswering reports whether there is a primary, and it has answered its last poll.
func (s *snapshot) isPrimaryAnswering() bool {
	return s.Primary != topology.NoMember && s.Members[s.Primary].PollErr == nil
}

// start begins to poll c.hosts.
func (c *cluster) start() {
	c.lifetime, c.stop = context.WithCancel(context.Background())
	c.tracker = topology.NewTracker(len(c.hosts), c.maxLag)
	c.latest.Store(c.newSnapshot(make([]hostState, len(c.hosts)), time.Now()))
	for i := range c.hosts {
		c.tasks.Go(func() { c.runPolls(i) })
	}
}

// runPolls polls the member at index until the cluster is closed.
func (c *cluster) runPolls(index int) {
	h := c.hosts[index]
	p := &poller{
		pool: h.pool, dialect: h.pool.GetDialect(), lifetime: c.lifetime, tasks: &c.tasks, dialed: make(chan *pollConn),
	}
	defer p.closeConn()
	var lastDemandCount uint64
	var nextFaultPollAt time.Time
	for {
		startedAt, demandCount := time.Now(), c.demandCount.Load()
		h.pollCount.Add(1)
		h.pollStart.Store(&startedAt)
		poll := p.poll(demandCount != lastDemandCount)
		h.pollStart.Store(nil)
		lastDemandCount = demandCount
		if c.lifetime.Err() != nil {
			return
		}
		interval := c.pollInterval
		s := c.publish(index, poll, p.connCounts)
		if !s.isPrimaryAnswering() {
			interval = min(interval, defaultPollInterval) // A long interval must not delay a failover.
		}
		select {
		case <-time.After(interval - time.Since(startedAt)):
		case <-h.requests:
		case <-h.faults:
			select {
			case <-time.After(time.Until(nextFaultPollAt)):
			case <-h.requests:
			case <-c.lifetime.Done():
			}
			nextFaultPollAt = time.Now().Add(min(faultPollInterval, interval))
		case <-c.lifetime.Done():
		}
		if c.lifetime.Err() != nil {
			return
		}
	}
}

// requestPoll sends to a host's requests or faults. Requests that are pending together cause one poll.
func requestPoll(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

// publish records a poll of the member at index, wakes the callers that it concerns, and logs the changes.
func (c *cluster) publish(index int, poll topology.Poll, counts connCounts) *snapshot {
	c.mu.Lock()
	now, previous := time.Now(), c.latest.Load()
	c.tracker.Record(index, poll, now)
	next := c.newSnapshot(previous.hosts, now)
	next.hosts[index].pollNumber = c.hosts[index].pollCount.Load()
	next.hosts[index].connCounts = counts
	c.latest.Store(next)
	close(previous.outdated)
	for i, state := range previous.hosts {
		if state.period != next.hosts[i].period {
			state.endPeriod()
		}
	}
	lines := c.listChangesLocked(previous, next, now)
	c.mu.Unlock()

	// A change of one member's role is likely to come with a change of another's.
	hasNewRole := previous.hosts[index].status.role != next.hosts[index].status.role
	if hasNewRole || previous.isPrimaryAnswering() != next.isPrimaryAnswering() {
		for i, h := range c.hosts {
			if i != index && !next.IsStarting {
				requestPoll(h.requests)
			}
		}
	}
	for _, line := range lines {
		c.sessions[line.index].Log.Log(line.level, line.message, line.attrs...)
	}
	return next
}

func (c *cluster) newSnapshot(previous []hostState, now time.Time) *snapshot {
	s := &snapshot{View: c.tracker.NewView(), outdated: make(chan struct{})}
	for i, state := range previous {
		status := status{s.getRole(i), i == s.Primary, s.CheckServing(i, now) == nil}
		if state.period == nil || status != state.status {
			state.status = status
			state.period, state.endPeriod = context.WithCancel(c.lifetime)
		}
		s.hosts = append(s.hosts, state)
	}
	return s
}
