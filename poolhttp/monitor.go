package poolhttp

import (
	"context"
	"sync"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
)

const (
	// healthCheckInterval keeps polling from pinging or dialing more often than a
	// readiness probe does.
	healthCheckInterval = 5 * time.Second
	// maxResultAge is how long a check's result may be shown while the next check runs.
	maxResultAge = 3 * healthCheckInterval
	// maxCheckWait is how long a poll waits for a running check if it has a recent
	// result. Without it, an unresponsive server would freeze the charts.
	maxCheckWait = 100 * time.Millisecond
)

// monitor builds one pool's reports, and shares its health checks among all clients.
type monitor struct {
	namedPool

	mu               sync.Mutex
	latest, previous *healthCheck // previous has finished
}

// healthCheck is one call of CheckHealth.
type healthCheck struct {
	startedAt time.Time
	stats     pool.Stats // at startedAt
	done      chan struct{}
	err       error // valid once done is closed
}

// poolReport is one pool in the JSON response.
type poolReport struct {
	Name string
	diagnosis
	Stats        pool.Stats
	HolderGroups []*holderGroup
	Options      []inspect.Option
}

func (m *monitor) buildReport() poolReport {
	report := poolReport{Name: m.name, HolderGroups: []*holderGroup{}, Options: []inspect.Option{}}
	if m.connector == nil {
		report.diagnosis = diagnosis{statusUnhealthy, "The connector passed to NewDebugHandler is nil."}
		return report
	}
	check, baseline := m.getHealth()
	description := inspect.Describe(m.connector)
	report.Stats, report.Options = m.connector.Stats(), description.Options
	report.HolderGroups = groupHolders(m.connector.Holders(), description.LeakThreshold)
	report.diagnosis = diagnose(symptoms{
		healthErr:    check.err,
		stats:        report.Stats,
		groups:       report.HolderGroups,
		earlierStats: baseline.stats,
		recentPeriod: time.Since(baseline.startedAt),
	})
	return report
}

// getHealth returns the most recent finished check, and the check from which to
// count recent timeouts and closes.
func (m *monitor) getHealth() (check, baseline *healthCheck) {
	latest, previous := m.startCheckIfDue()
	if previous == nil || time.Since(previous.startedAt) > maxResultAge {
		<-latest.done
		return latest, latest
	}
	select {
	case <-latest.done:
		return latest, previous
	case <-time.After(maxCheckWait - time.Since(latest.startedAt)):
		if latest.isDone() {
			return latest, previous
		}
		return previous, previous
	}
}

func (m *monitor) startCheckIfDue() (latest, previous *healthCheck) {
	stats := m.connector.Stats()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest == nil || m.latest.isStale(stats) {
		check := &healthCheck{startedAt: time.Now(), stats: stats, done: make(chan struct{})}
		m.latest, m.previous = check, m.latest
		go func() {
			defer close(check.done)
			check.err = m.checkHealth(context.Background()) // Clients share the check, so none may cancel it.
		}()
	}
	return m.latest, m.previous
}

// isStale reports whether to check again. A failure is stale as soon as the
// server responds, because CheckHealth then needs no round trip of its own.
func (c *healthCheck) isStale(stats pool.Stats) bool {
	return c.isDone() && (time.Since(c.startedAt) >= healthCheckInterval || c.err != nil && stats.LastRoundTrip.After(c.startedAt))
}

func (c *healthCheck) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
