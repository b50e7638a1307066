package simulation

import (
	"fmt"
	"time"
)

// fault is a failure of the server between start and end. The zero value is no fault.
type fault struct {
	start, end time.Duration
	sessions   sessionFault
	logins     loginFault
}

type sessionFault string

const (
	killed       sessionFault = "killed"       // sessions open at start are closed
	unresponsive sessionFault = "unresponsive" // sessions open at start never respond again
	stalled      sessionFault = "stalled"      // all calls resume at end
	slowed       sessionFault = "slowed"       // by the factor slowdown
	demoted      sessionFault = "read-only"    // permanently, if opened before end
)

type loginFault string

const (
	unreachable    loginFault = "unreachable"
	refused        loginFault = "refused"
	timingOut      loginFault = "timing out" // after tcpTimeout, even if that is after end
	delayed        loginFault = "delayed"    // until end
	slowLogins     loginFault = "slow"       // by the factor slowdown
	sessionLimited loginFault = "limited"    // new sessions are limited to half of config.size
)

const slowdown = 5

func (f fault) isActiveAt(at time.Duration) bool { return f.start <= at && at < f.end }

// computeEndWithStall returns when a call that starts at from ends, if it makes no progress during the
// fault.
func (f fault) computeEndWithStall(from, duration time.Duration) time.Duration {
	if from >= f.end || from+duration <= f.start {
		return from + duration
	}
	return from + duration + f.end - max(from, f.start)
}

func (f fault) String() string {
	if f == (fault{}) {
		return "no fault"
	}
	return fmt.Sprintf("from %v to %v sessions are %q and logins %q", f.start, f.end, f.sessions, f.logins)
}
