package poolhttp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/redact"
)

type status string

const (
	statusHealthy   status = "healthy"
	statusDegraded  status = "degraded"  // CheckHealth succeeds, but an operator should act
	statusUnhealthy status = "unhealthy" // CheckHealth fails, and so does the readiness probe
)

// diagnosis is a pool's status, and the reason for it in one sentence.
type diagnosis struct {
	Status status
	Reason string
}

// symptoms is the input of diagnose.
type symptoms struct {
	healthErr    error
	stats        pool.Stats
	groups       []*holderGroup
	earlierStats pool.Stats // from recentPeriod ago
	recentPeriod time.Duration
}

// diagnose tests for causes before their effects: failing dials and leaks both
// make callers wait and time out.
func diagnose(s symptoms) diagnosis {
	stats := s.stats
	leaks := countHolders(s.groups, func(h holderReport) bool { return h.PossibleLeak })
	// A few long-held sql.Conns, as for LISTEN or an advisory lock, are normal.
	unclosed := countHolders(s.groups, func(h holderReport) bool { return h.PossibleLeak && (h.InTx || h.OpenRows > 0) })
	isLeaking := unclosed.count > 0 || leaks.count > 1 && 2*leaks.count >= stats.SizeLimit
	waiterCount := stats.Waiting - stats.BackgroundWaiting
	timeoutCount := int(stats.Timeouts - s.earlierStats.Timeouts)

	switch {
	case s.healthErr != nil:
		return diagnosis{statusUnhealthy, "The health check failed: " + formatError(s.healthErr) + "."}
	case stats.DialError != nil:
		return diagnosis{statusDegraded, "The last attempt to open a connection failed: " + formatError(getSafeDialError(stats)) + "."}
	case isLeaking:
		return diagnosis{statusDegraded, fmt.Sprintf("Possible leak: %d of %s held for up to %v with no statement running.",
			leaks.count, formatCount(max(stats.SizeLimit, stats.Active), "connection"), roundDuration(leaks.maxAge))}
	case waiterCount > 0 && stats.Active >= stats.SizeLimit:
		return diagnosis{statusDegraded, fmt.Sprintf("The pool is full, with %s waiting%s.", formatCount(waiterCount, "caller"), describeHolders(s))}
	case timeoutCount > 0:
		return diagnosis{statusDegraded, fmt.Sprintf("%s got no connection in the last %v%s.",
			formatCount(timeoutCount, "caller"), roundDuration(s.recentPeriod), describeHolders(s))}
	}
	for _, reason := range []pool.CloseReason{pool.ClosedReadOnly, pool.ClosedDead, pool.ClosedSuspect, pool.ClosedByHook} {
		if count := stats.Closes[reason] - s.earlierStats.Closes[reason]; count > 1 {
			return diagnosis{statusDegraded, fmt.Sprintf("%d connections were closed with reason %q in the last %v.", count, reason, roundDuration(s.recentPeriod))}
		}
	}
	return diagnosis{statusHealthy, "The database is responding."}
}

// describeHolders distinguishes slow statements from application code that holds
// connections between statements.
func describeHolders(s symptoms) string {
	all := countHolders(s.groups, func(holderReport) bool { return true })
	running := countHolders(s.groups, func(h holderReport) bool { return h.RunningFor > 0 })
	switch {
	case all.count == 0:
		return ""
	case 2*running.count >= all.count:
		return fmt.Sprintf("; statements are running on %d of %s, for up to %v",
			running.count, formatCount(all.count, "active connection"), roundDuration(running.maxRunningFor))
	}
	return fmt.Sprintf("; the application is running no statement on %d of %s, held for up to %v",
		all.count-running.count, formatCount(all.count, "active connection"), roundDuration(all.maxAge))
}

type holderSummary struct {
	count                 int
	maxAge, maxRunningFor time.Duration
}

func countHolders(groups []*holderGroup, isMatch func(holderReport) bool) (summary holderSummary) {
	for _, group := range groups {
		for _, h := range group.Holders {
			if isMatch(h) {
				summary = holderSummary{summary.count + 1, max(summary.maxAge, h.Age), max(summary.maxRunningFor, h.RunningFor)}
			}
		}
	}
	return summary
}

// getSafeDialError returns stats.DialError as the JSON encoding has it: without the
// text of a hook's error or a panic, which can quote query arguments.
func getSafeDialError(stats pool.Stats) error {
	var decoded pool.Stats
	encoded, err := json.Marshal(stats)
	if err == nil {
		err = json.Unmarshal(encoded, &decoded)
	}
	return cmp.Or(err, decoded.DialError)
}

// formatError returns the text of err on one line, for use inside a sentence.
func formatError(err error) string {
	text := strings.Join(strings.Fields(redact.Text(err.Error())), " ")
	return strings.TrimSuffix(strings.TrimPrefix(text, "pool: "), ".")
}

func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

func roundDuration(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}
