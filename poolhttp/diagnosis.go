package poolhttp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
)

const (
	// ongoingPeriod is how long after its last occurrence a fault counts as in progress. It exceeds the
	// longest backoff of a pool that dials to reach its min size.
	ongoingPeriod = 10 * time.Second
	// longWait separates a queue that is moving from callers that are blocked.
	longWait = time.Second
	// responseWindow is how long one response from the server satisfies CheckHealth.
	responseWindow = 5 * time.Second
)

type status string

const (
	statusHealthy   status = "healthy"
	statusDegraded  status = "degraded"  // CheckHealth succeeds, but an operator should act
	statusUnhealthy status = "unhealthy" // CheckHealth fails, and so does the readiness probe
)

// diagnosis is a status with its explanation.
type diagnosis struct {
	Status  status
	Reason  string // one line for each fault
	History string `json:",omitzero"` // a fault that no longer affects callers
}

// newDiagnosis ignores the findings that are empty.
func newDiagnosis(isUnhealthy bool, healthyReason string, findings ...string) diagnosis {
	reason := strings.Join(slices.DeleteFunc(findings, func(finding string) bool { return finding == "" }), "\n")
	switch {
	case isUnhealthy:
		return diagnosis{Status: statusUnhealthy, Reason: reason}
	case reason != "":
		return diagnosis{Status: statusDegraded, Reason: reason}
	}
	return diagnosis{Status: statusHealthy, Reason: healthyReason}
}

// symptoms is what a report shows of one pool. Each describe method returns a sentence about one kind of
// fault, or "" if the pool does not have it.
type symptoms struct {
	healthErr error
	stats     pool.Stats
	faults    inspect.Faults
	groups    []*holderGroup
}

// diagnose reports every fault, so that none hides another.
func (s symptoms) diagnose() diagnosis {
	if s.faults.IsClosed {
		return diagnosis{Status: statusUnhealthy, Reason: s.describeShutdown()}
	}
	result := newDiagnosis(s.healthErr != nil, "The database is responding.",
		s.describeHealthFailure(),
		s.describeFailingDials(),
		cmp.Or(s.describeFullPool(), s.describeLongWaits()),
		cmp.Or(s.describeLeak(), s.describeHolders()),
		s.describeTimeouts(),
		s.describeCloses(),
		s.describeFailedRotation(),
	)
	result.History = s.describePastDialFailure()
	return result
}

func (s symptoms) describeShutdown() string {
	if s.stats.Active == 0 {
		return "The pool is closed."
	}
	return fmt.Sprintf("The pool is shutting down, with %s still held.", formatCount(s.stats.Active, "connection"))
}

func (s symptoms) describeHealthFailure() string {
	if s.healthErr == nil || s.isUnverifiable() {
		return ""
	}
	return "The health check failed: " + formatError(s.healthErr.Error()) + "."
}

// isUnverifiable reports whether CheckHealth fails for lack of a connection to check. describeFullPool then
// explains the failure with current figures, where the check's error may be seconds old.
func (s symptoms) isUnverifiable() bool {
	return s.healthErr != nil && isAtMaxSize(s.stats) && time.Since(s.stats.LastRoundTrip) >= responseWindow
}

func (s symptoms) describeFailingDials() string {
	if !s.areDialsFailing() || s.isDialErrorInHealthFailure() {
		return ""
	}
	return fmt.Sprintf("The last attempt to open a connection failed %s: %s.",
		formatAge(s.faults.DialFailures.Age), formatError(s.faults.LastDialError))
}

// areDialsFailing needs more than Stats.DialError, which remains until the pool next needs to dial.
func (s symptoms) areDialsFailing() bool {
	needsDial := s.countWaiters() > 0 && !s.isFull()
	return s.stats.DialError != nil && (needsDial || s.faults.DialFailures.IsAnyWithin(ongoingPeriod))
}

func (s symptoms) isDialErrorInHealthFailure() bool {
	return strings.Contains(s.describeHealthFailure(), formatError(s.faults.LastDialError))
}

func (s symptoms) describePastDialFailure() string {
	if s.areDialsFailing() || s.isDialErrorInHealthFailure() || s.faults.LastDialError == "" {
		return ""
	}
	var outcome string
	if s.stats.DialError != nil {
		outcome = ", and none has succeeded since"
	}
	return fmt.Sprintf("An earlier attempt to open a connection failed %s%s: %s.",
		formatAge(s.faults.DialFailures.Age), outcome, formatError(s.faults.LastDialError))
}

// countWaiters omits background callers, which are meant to wait.
func (s symptoms) countWaiters() int { return s.stats.Waiting - s.stats.BackgroundWaiting }

func (s symptoms) isFull() bool { return s.stats.Active > 0 && s.stats.Active >= s.stats.SizeLimit }

// isExhausted reports whether the pool is full, and callers fail or are blocked because of it.
func (s symptoms) isExhausted() bool {
	isBlocking := s.countWaiters() > 0 && s.faults.LongestWait >= longWait
	return s.isFull() && (isBlocking || s.faults.FullPoolTimeouts.IsAnyWithin(ongoingPeriod) || s.isUnverifiable())
}

func (s symptoms) describeFullPool() string {
	var state string
	switch {
	case s.isExhausted():
		state = "exhausted"
	case s.isFull() && s.countWaiters() > 0:
		state = "full"
	default:
		return ""
	}
	text := fmt.Sprintf("The pool is %s, with %s held", state, formatCount(s.stats.Active, "connection"))
	if s.countWaiters() > 0 {
		text += " and " + s.formatWaiters()
	}
	if s.isUnverifiable() {
		text += fmt.Sprintf(", and fails its health check after %v without a response",
			roundDuration(time.Since(s.stats.LastRoundTrip)))
	}
	return text + "."
}

// describeLongWaits is for a pool that is not full, where a waiter depends on a dial or a check.
func (s symptoms) describeLongWaits() string {
	if s.countWaiters() == 0 || s.faults.LongestWait < longWait {
		return ""
	}
	return fmt.Sprintf("The pool is opening %s and checking %d, with %s.",
		formatCount(s.stats.Opening, "connection"), s.stats.Checking, s.formatWaiters())
}

func (s symptoms) formatWaiters() string {
	return fmt.Sprintf("%s waiting for up to %v",
		formatCount(s.stats.Waiting, "caller"), roundDuration(s.faults.LongestWait))
}

func (s symptoms) describeLeak() string {
	leaks := summarizeHolders(s.groups, func(h holderReport) bool { return h.PossibleLeak })
	unclosed := summarizeHolders(s.groups, func(h holderReport) bool {
		return h.PossibleLeak && (h.InTx || h.OpenRows > 0)
	})
	// A few long-held sql.Conns, as for LISTEN or an advisory lock, are normal.
	holdsHalfOfPool := leaks.count > 1 && 2*leaks.count >= s.stats.SizeLimit
	if unclosed.count == 0 && !holdsHalfOfPool {
		return ""
	}
	return fmt.Sprintf("Possible leak: %d of %s held with no statement for up to %v.", leaks.count,
		formatCount(max(s.stats.SizeLimit, s.stats.Active), "connection"), roundDuration(leaks.maxIdleFor))
}

// describeHolders says whether slow statements fill the pool, or code that holds connections between them.
func (s symptoms) describeHolders() string {
	running := summarizeHolders(s.groups, func(h holderReport) bool { return h.RunningFor > 0 })
	idle := summarizeHolders(s.groups, func(h holderReport) bool { return h.RunningFor == 0 })
	holderCount := running.count + idle.count
	switch {
	case holderCount == 0, s.describeFullPool() == "":
		return ""
	case running.count >= idle.count:
		return fmt.Sprintf("Statements are running on %d of %d, for up to %v.",
			running.count, holderCount, roundDuration(running.maxRunningFor))
	}
	return fmt.Sprintf("The application has run no statement on %d of %d for up to %v.",
		idle.count, holderCount, roundDuration(idle.maxIdleFor))
}

func (s symptoms) describeTimeouts() string {
	timeouts := s.faults.Timeouts
	if timeouts.Count == 0 {
		return ""
	}
	var cause string
	fullPoolCount := s.faults.FullPoolTimeouts.Count
	if fullPoolCount >= timeouts.Count {
		cause = " because the pool was full"
	} else if fullPoolCount > 0 {
		cause = fmt.Sprintf(", %d of them because the pool was full", fullPoolCount)
	}
	return fmt.Sprintf("%s got no connection in the last minute%s, most recently %s.",
		formatCount(timeouts.Count, "caller"), cause, formatAge(timeouts.Age))
}

// describeCloses reports repeated closes for a reason that indicates a fault.
func (s symptoms) describeCloses() string {
	faultyReasons := []pool.CloseReason{pool.ClosedReadOnly, pool.ClosedDead, pool.ClosedSuspect, pool.ClosedByHook}
	for _, reason := range faultyReasons {
		closes := s.faults.Closes[reason.String()]
		if closes.Count > 1 && closes.IsAnyWithin(ongoingPeriod) {
			return fmt.Sprintf("%d connections were closed with reason %q in the last minute.", closes.Count, reason)
		}
	}
	return ""
}

func (s symptoms) describeFailedRotation() string {
	if s.faults.LastRotationError == "" {
		return ""
	}
	return fmt.Sprintf("A rotation failed %s, so the pool still uses its previous DSN: %s.",
		formatAge(s.faults.RotationFailures.Age), formatError(s.faults.LastRotationError))
}
