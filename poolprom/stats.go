package poolprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
)

// newStatsCollector reads one snapshot for each scrape, so the figures agree.
func newStatsCollector(c *pool.Connector, labels prometheus.Labels) prometheus.Collector {
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		stats := c.Stats()
		out := scrape{ch, labels}
		out.sendStandardSeries(stats)
		out.sendPoolSeries(stats)
		out.sendGauge("sql_pool_login_refused", encodeBool(inspect.GetFaults(c).IsLoginRefused),
			"1 if the server refused the login at the last dial, otherwise 0.")
	})
}

// sendStandardSeries must keep DBStatsCollector's help texts: a registry that also
// serves a plain sql.DB refuses a second text for the same name.
func (out scrape) sendStandardSeries(s pool.Stats) {
	idle := s.Idle + s.Checking
	out.sendGauge("go_sql_max_open_connections", float64(s.MaxSize),
		"Maximum number of open connections to the database.")
	out.sendGauge("go_sql_open_connections", float64(s.Active+idle),
		"The number of established connections both in use and idle.")
	out.sendGauge("go_sql_in_use_connections", float64(s.Active),
		"The number of connections currently in use.")
	out.sendGauge("go_sql_idle_connections", float64(idle),
		"The number of idle connections.")
	out.sendCounter("go_sql_wait_count_total", float64(s.Waits),
		"The total number of connections waited for.")
	out.sendCounter("go_sql_wait_duration_seconds_total", s.WaitDuration.Seconds(),
		"The total time blocked waiting for a new connection.")
	out.sendCounter("go_sql_max_idle_closed_total", 0,
		"The total number of connections closed due to SetMaxIdleConns.")
	out.sendCounter("go_sql_max_idle_time_closed_total", float64(s.Closes[pool.ClosedIdle]),
		"The total number of connections closed due to SetConnMaxIdleTime.")
	out.sendCounter("go_sql_max_lifetime_closed_total", float64(s.Closes[pool.ClosedForAge]),
		"The total number of connections closed due to SetConnMaxLifetime.")
}

func (out scrape) sendPoolSeries(s pool.Stats) {
	var lastRoundTrip float64
	if !s.LastRoundTrip.IsZero() {
		lastRoundTrip = float64(s.LastRoundTrip.UnixMilli()) / 1000
	}
	out.sendGauge("sql_pool_min_connections", float64(s.MinSize),
		"Connections that the pool keeps open when idle.")
	out.sendGauge("sql_pool_size_limit_connections", float64(s.SizeLimit),
		"The current limit on active connections, which an adaptive pool varies.")
	out.sendGauge("sql_pool_peak_in_use_connections", float64(s.PeakActive),
		"The most connections that have been in use at once.")
	out.sendGauge("sql_pool_oldest_holder_age_seconds", s.OldestHolderAge.Seconds(),
		"How long the oldest connection in use has been held, or 0 if none is.")
	out.sendGauge("sql_pool_opening_connections", float64(s.Opening),
		"Connections being opened.")
	out.sendGauge("sql_pool_waiting_callers", float64(s.Waiting),
		"Callers waiting for a connection.")
	out.sendGauge("sql_pool_background_limit_connections", float64(s.BackgroundLimit),
		"The most connections that background work may hold.")
	out.sendGauge("sql_pool_background_active_connections", float64(s.BackgroundActive),
		"Connections held by background work.")
	out.sendGauge("sql_pool_background_waiting_callers", float64(s.BackgroundWaiting),
		"Background callers waiting for a connection.")
	out.sendGauge("sql_pool_abandoned_calls", float64(s.Abandoned),
		"Dials, checks and closes still running after their timeout.")
	out.sendGauge("sql_pool_dial_failing", encodeBool(s.DialError != nil),
		"1 if the last dial failed, otherwise 0.")
	out.sendGauge("sql_pool_rotation_failing", encodeBool(s.RotationFailing),
		"1 if the last rotation failed, otherwise 0.")
	out.sendGauge("sql_pool_last_round_trip_timestamp_seconds", lastRoundTrip,
		"When the server last responded, or 0 if it never has.")
	out.sendCounter("sql_pool_timeouts_total", float64(s.Timeouts),
		"Waiters that timed out, were cancelled or were rejected.")
	out.sendCounter("sql_pool_dials_total", float64(s.Dials),
		"Dials started.")
	out.sendCounter("sql_pool_dial_failures_total", float64(s.DialFailures),
		"Dials that failed.")
	out.sendCounter("sql_pool_rotation_failures_total", float64(s.RotationFailures),
		"Rotations that failed.")
	out.sendCounter("sql_pool_checks_total", float64(s.Checks),
		"Health checks started by the pool.")
	out.sendCounter("sql_pool_statement_hits_total", float64(s.StatementHits),
		"Statements found in a cache.")
	out.sendCounter("sql_pool_statement_misses_total", float64(s.StatementMisses),
		"Statements that the driver had to prepare.")
	out.sendCounter("sql_pool_statement_evictions_total", float64(s.StatementEvictions),
		"Cached statements closed because the cache was full or they were unused.")
	out.sendCounter("sql_pool_session_key_hits_total", float64(s.SessionKeyHits),
		"Borrows of a connection that already had the session key.")
	out.sendCounter("sql_pool_session_key_switches_total", float64(s.SessionKeySwitches),
		"Borrows that ran the borrow hooks for another session key.")

	for reason, count := range s.Closes {
		out.withLabel("reason", pool.CloseReason(reason).String()).sendCounter("sql_pool_closed_total", float64(count),
			"Connections closed, by reason.")
	}
}
