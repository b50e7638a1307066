package poolhttp

import (
	"context"
	"sync"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
)

const (
	// failedCheckInterval keeps polling from dialing a failing server more often than a readiness probe does.
	failedCheckInterval = 5 * time.Second
	// maxResultAge is how long a check's result may be shown while the next check runs.
	maxResultAge = 3 * failedCheckInterval
	// maxCheckWait is how long a poll waits for a running check if it has a recent
	// result. Without it, an unresponsive server would freeze the charts.
	maxCheckWait = 100 * time.Millisecond
)

// poolMonitor builds one pool's reports, and shares its health checks among all clients.
type poolMonitor struct {
	namedPool

	mu       sync.Mutex
	latest   *healthCheck
	previous *healthCheck // has finished
}

// healthCheck is one call of CheckHealth.
type healthCheck struct {
	startedAt    time.Time
	wasAtMaxSize bool
	done         chan struct{}
	err          error // valid once done is closed
}

// poolReport is one pool in the JSON response.
type poolReport struct {
	Name string
	diagnosis
	Stats        pool.Stats
	Recent       inspect.Faults
	HolderGroups []*holderGroup
	Options      []inspect.Option
}

func (m *poolMonitor) buildReport() poolReport {
	report := poolReport{Name: m.name, HolderGroups: []*holderGroup{}, Options: []inspect.Option{}}
	if m.connector == nil {
		report.diagnosis = diagnosis{Status: statusUnhealthy, Reason: "The connector is nil."}
		return report
	}
	healthErr := m.getHealth() // It can block, so the figures are read after it.
	description := inspect.Describe(m.connector)
	report.Options = description.Options
	report.Stats = m.connector.Stats()
	report.Recent = inspect.GetFaults(m.connector)
	report.HolderGroups = groupHolders(m.connector.Holders(), description.LeakThreshold)
	report.diagnosis = symptoms{healthErr, report.Stats, report.Recent, report.HolderGroups}.diagnose()
	return report
}

// getHealth returns the result of the most recent check that has finished.
func (m *poolMonitor) getHealth() error {
	latest, previous := m.startCheckIfDue()
	hasRecentResult := previous != nil && time.Since(previous.startedAt) <= maxResultAge
	if !hasRecentResult {
		<-latest.done
		return latest.err
	}
	select {
	case <-latest.done:
	case <-time.After(maxCheckWait - time.Since(latest.startedAt)):
	}
	if latest.isDone() {
		return latest.err
	}
	return previous.err
}

func (m *poolMonitor) startCheckIfDue() (latest, previous *healthCheck) {
	stats := m.connector.Stats()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest == nil || m.latest.isStale(stats) {
		check := &healthCheck{startedAt: time.Now(), wasAtMaxSize: isAtMaxSize(stats), done: make(chan struct{})}
		m.previous = m.latest
		m.latest = check
		go func() {
			defer close(check.done)
			check.err = m.checkHealth(context.Background()) // Clients share the check, so none may cancel it.
		}()
	}
	return m.latest, m.previous
}

// isStale reports whether to check again. A result is reused only where another check would dial a server
// that has just failed. While the server responds, CheckHealth limits its own round trips.
func (c *healthCheck) isStale(stats pool.Stats) bool {
	if !c.isDone() {
		return false
	}
	hasServerFailed := c.err != nil && !c.wasAtMaxSize && !stats.LastRoundTrip.After(c.startedAt)
	return !hasServerFailed || time.Since(c.startedAt) >= failedCheckInterval
}

func (c *healthCheck) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// isAtMaxSize reports whether every connection is held, so that CheckHealth can neither ping nor dial.
func isAtMaxSize(stats pool.Stats) bool { return stats.Active > 0 && stats.Active >= stats.MaxSize }
