// Package fakecluster is a database/sql driver for a primary and its replicas, which answer polls as
// PostgreSQL or MySQL does. It injects lag, outages and promotions, and works inside a synctest bubble.
package fakecluster

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Database is a name for pool.WithDriverName. A host answers the polls of either.
type Database string

// The databases.
const (
	Postgres Database = "postgres"
	MySQL    Database = "mysql"
)

// Commit is one committed write.
type Commit struct {
	ID    int64
	epoch int // of the host that accepted it
}

// Settings is the part of a host that a test changes freely.
type Settings struct {
	IsWritable  bool
	Source      *Host // the host that it replicates, or nil
	IsPaused    bool  // it applies no commits
	SystemID    string
	Timeline    int
	HasNoGTIDs  bool
	Latency     time.Duration // of each dial and call
	DialLatency time.Duration // in addition, of each dial
	DialErr     error
	PositionErr error // of PostgreSQL's query for the position

	IsDown          bool // dials and calls fail; use Host.Crash to end the sessions too
	IsFrozen        bool // dials and calls block
	IgnoresContexts bool // while it blocks

	Commits []Commit
}

// Host is one server, and a driver.Connector for it.
type Host struct {
	Index   int
	cluster *Cluster

	settings    Settings
	changed     chan struct{} // closed by each Update
	epoch       int
	incarnation int
	pollDrops   int // calls of DropPollConns
	counts      Counts
	calls       []Call
}

// Counts are a host's totals.
type Counts struct{ Dials, OpenConns, Polls int }

// Call is a statement, Prepare, Begin, Commit or Rollback that has reached a host. Polls are not calls.
type Call struct{ SQL string }

// Cluster is a set of hosts. It is safe for concurrent use.
type Cluster struct {
	Hosts []*Host

	mu        sync.Mutex // guards every host
	lastEpoch int
}

// New returns hostCount hosts, of which the first is the primary and the others replicate it.
func New(hostCount int) *Cluster {
	c := new(Cluster)
	for i := range hostCount {
		h := &Host{Index: i, cluster: c, changed: make(chan struct{})}
		h.settings = Settings{IsWritable: i == 0, SystemID: "7001", Timeline: 1}
		if i > 0 {
			h.settings.Source = c.Hosts[0]
		}
		c.Hosts = append(c.Hosts, h)
	}
	return c
}

// Update changes the host's settings.
func (h *Host) Update(change func(*Settings)) {
	h.cluster.mu.Lock()
	defer h.cluster.mu.Unlock()
	h.cluster.replicateLocked()
	change(&h.settings)
	close(h.changed)
	h.changed = make(chan struct{})
}

// Crash ends every session, and leaves the host down.
func (h *Host) Crash() {
	h.Update(func(s *Settings) {
		s.IsDown, s.IsFrozen = true, false
		h.incarnation++
	})
}

// DropPollConns ends the sessions that have answered a poll.
func (h *Host) DropPollConns() { h.Update(func(*Settings) { h.pollDrops++ }) }

// Recover ends a crash or a freeze.
func (h *Host) Recover() { h.Update(func(s *Settings) { s.IsDown, s.IsFrozen = false, false }) }

// Freeze makes the host unresponsive.
func (h *Host) Freeze() { h.Update(func(s *Settings) { s.IsFrozen = true }) }

// SetPaused pauses or resumes replay.
func (h *Host) SetPaused(isPaused bool) { h.Update(func(s *Settings) { s.IsPaused = isPaused }) }

// Promote makes the host writable on a new timeline, and has the other replicas follow it. One that is ahead
// of it applies nothing more.
func (h *Host) Promote() {
	h.Update(func(s *Settings) {
		h.cluster.lastEpoch++
		h.epoch = h.cluster.lastEpoch
		s.IsWritable, s.Source, s.Timeline = true, nil, h.epoch+1
		for _, other := range h.cluster.Hosts {
			if other.settings.Source != nil {
				other.settings.Source = h
			}
		}
	})
}

// Rebuild restarts the host as an empty replica of source.
func (h *Host) Rebuild(source *Host) {
	h.Update(func(s *Settings) {
		*s = Settings{Source: source, SystemID: source.settings.SystemID, Timeline: 1, Latency: s.Latency}
		h.incarnation++
	})
}

// GetSettings returns a copy of the host's settings.
func (h *Host) GetSettings() (settings Settings) {
	h.Update(func(s *Settings) { settings = *s })
	return settings
}

// GetCounts returns the host's totals.
func (h *Host) GetCounts() Counts {
	h.cluster.mu.Lock()
	defer h.cluster.mu.Unlock()
	return h.counts
}

// GetCalls returns the calls so far, in order.
func (h *Host) GetCalls() []Call {
	h.cluster.mu.Lock()
	defer h.cluster.mu.Unlock()
	return slices.Clone(h.calls)
}

// replicateLocked runs before each observation or change, so a replica that is not paused has no lag.
func (c *Cluster) replicateLocked() {
	for _, h := range c.Hosts {
		replica := &h.settings
		if replica.Source == nil {
			continue
		}
		source := &replica.Source.settings
		isStopped := replica.IsPaused || replica.IsDown || replica.IsFrozen || source.IsDown || source.IsFrozen
		count := len(replica.Commits)
		isPrefix := count == 0 || count <= len(source.Commits) && replica.Commits[count-1] == source.Commits[count-1]
		if !isStopped && isPrefix {
			replica.Commits = slices.Clip(source.Commits)
			replica.Timeline = source.Timeline
		}
	}
}

// formatGTIDs returns MySQL's gtid_executed.
func formatGTIDs(commits []Commit) string {
	counts := map[int]int{}
	for _, commit := range commits {
		counts[commit.epoch]++
	}
	var elements []string
	for epoch, count := range counts {
		elements = append(elements, fmt.Sprintf("%08d-0000-0000-0000-000000000000:1-%d", epoch, count))
	}
	return strings.Join(elements, ",\n")
}
