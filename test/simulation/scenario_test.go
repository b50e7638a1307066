package simulation

import (
	"fmt"
	"time"
)

// scenario describes one run: a pool, its server and its callers.
type scenario struct {
	config
	seed      uint64
	workloads []workload
	// If idlePeriod is set, all connections are opened first, and the callers start after it.
	idlePeriod, until time.Duration
}

func (s scenario) String() string {
	return fmt.Sprintf("%v, size %d, dials of %v, callers from %v to %v; %v", s.driver, s.size, s.dialDuration,
		s.idlePeriod, s.until, s.fault)
}

// maxQueryRate limits the queries per second of one workload, to keep a run short.
const maxQueryRate = 60

var faults = []fault{
	{sessions: killed},
	{sessions: killed, logins: unreachable},
	{sessions: killed, logins: refused},
	{sessions: killed, logins: timingOut},
	{sessions: killed, logins: sessionLimited},
	{sessions: killed, logins: slowLogins},
	{sessions: unresponsive},
	{sessions: unresponsive, logins: timingOut},
	{sessions: stalled, logins: delayed},
	{sessions: slowed},
	{sessions: demoted},
	{logins: unreachable},
	{logins: refused},
	{logins: timingOut},
}

func generateScenario(seed uint64, sizes ...int) scenario {
	rng := newRandom(seed, -1, 0)
	s := scenario{
		seed:         seed,
		until:        rng.generateDuration(30*time.Second, 90*time.Second),
		driver:       choose(rng, driverModels...),
		size:         choose(rng, sizes...),
		dialDuration: rng.generateDuration(2*ms, 2*time.Second),
	}
	// The pool deliberately replaces a go-ora connection after a cancellation, which could otherwise
	// interrupt the next call. That cost would mask any other, so the baseline pays it too.
	s.driver.survivesCancel = false
	for range 1 + rng.IntN(3) {
		s.workloads = append(s.workloads, rng.generateWorkload(s.size))
	}
	if rng.IntN(3) > 0 {
		s.fault = rng.generateFault(s.driver)
		s.until = s.fault.end + 25*time.Second
	}
	if s.fault == (fault{}) || s.fault.start > 4*s.dialDuration {
		s.idlePeriod = choose[time.Duration](rng, 0, 0, 1) * rng.generateDuration(5*time.Second, 15*time.Second)
	}
	return s
}

func (rng random) generateWorkload(size int) workload {
	w := workload{
		queryCount: choose(rng, 1, 1, 1, 2, 5), duration: rng.generateDuration(2*ms, 2*time.Second),
		isExponential: choose(rng, true, false),
	}
	if rng.IntN(3) == 0 {
		w.workerCount = int(rng.generateLogUniform(1, 20*float64(size)))
		w.duration = max(w.duration, time.Duration(min(w.workerCount, size))*time.Second/maxQueryRate).Round(ms)
	} else {
		load := rng.generateLogUniform(0.05, 3)
		w.ratePerSecond = min(load*float64(size)/w.getQueryTime().Seconds(), maxQueryRate/float64(w.queryCount))
	}
	if rng.IntN(4) > 0 {
		w.deadline = rng.generateDuration(max(20*ms, 3*w.getQueryTime()/2), time.Minute)
	} else {
		// Without a deadline, each query is an independent request.
		w.ratePerSecond *= float64(w.queryCount)
		w.queryCount = 1
	}
	return w
}

func (rng random) generateFault(of driverModel) fault {
	f := choose(rng, faults...)
	if f.logins == refused && of.name == oracle.name {
		f.logins = unreachable // On Oracle the pool deliberately delays recovery, to avoid an account lockout.
	}
	if f.sessions == unresponsive && of.blocksOnUnresponsiveServer() {
		f.sessions = killed
	}
	f.start = choose[time.Duration](rng, 0, 1, 1, 1) * rng.generateDuration(time.Second, 15*time.Second)
	f.end = f.start + rng.generateDuration(200*ms, 45*time.Second)
	return f
}
