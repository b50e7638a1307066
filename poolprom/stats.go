package poolprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pool/pool"
)

// newStatsCollector reads one snapshot for each scrape, so the figures agree.
func newStatsCollector(c *pool.Connector, labels prometheus.Labels) prometheus.Collector {
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		stats, out := c.Stats(), scrape{ch, labels}
		out.sendStandardSeries(stats)
		out.sendPoolSeries(stats)
	})
}

// scrape sends the samples of one pool.
type scrape struct {
	ch     chan<- prometheus.Metric
	labels prometheus.Labels
}

// sendStandardSeries must keep DBStatsCollector's help texts: a registry that also
// serves a plain sql.DB refuses a second text for the same name.
func (out scrape) sendStandardSeries(s pool.Stats) {
	idle := s.Idle + s.Checking
	out.sendGauge("go_sql_max_open_connections", "Maximum number of open connections to the database.", float64(s.MaxSize))
	out.sendGauge("go_sql_open_connections", "The number of established connections both in use and idle.", float64(s.Active+idle))
	out.sendGauge("go_sql_in_use_connections", "The number of connections currently in use.", float64(s.Active))
	out.sendGauge("go_sql_idle_connections", "The number of idle connections.", float64(idle))
	out.sendCounter("go_sql_wait_count_total", "The total number of connections waited for.", float64(s.Waits))
	out.sendCounter("go_sql_wait_duration_seconds_total", "The total time blocked waiting for a new connection.", s.WaitDuration.Seconds())
	out.sendCounter("go_sql_max_idle_closed_total", "The total number of connections closed due to SetMaxIdleConns.", 0)
	out.sendCounter("go_sql_max_idle_time_closed_total", "The total number of connections closed due to SetConnMaxIdleTime.", float64(s.Closes[pool.ClosedIdle]))
	out.sendCounter("go_sql_max_lifetime_closed_total", "The total number of connections closed due to SetConnMaxLifetime.", float64(s.Closes[pool.ClosedForAge]))
}

func (out scrape) sendPoolSeries(s pool.Stats) {
	var failing, lastRoundTrip float64
	if s.DialError != nil {
		failing = 1
	}
	if !s.LastRoundTrip.IsZero() {
		lastRoundTrip = float64(s.LastRoundTrip.UnixMilli()) / 1000
	}
	out.sendGauge("sql_pool_min_connections", "Connections that the pool keeps open when idle.", float64(s.MinSize))
	out.sendGauge("sql_pool_size_limit_connections", "The current limit on active connections, which an adaptive pool varies.", float64(s.SizeLimit))
	out.sendGauge("sql_pool_peak_in_use_connections", "The most connections that have been in use at once.", float64(s.PeakActive))
	out.sendGauge("sql_pool_oldest_holder_age_seconds", "How long the oldest connection in use has been held, or 0 if none is.", s.OldestHolderAge.Seconds())
	out.sendGauge("sql_pool_opening_connections", "Connections being opened.", float64(s.Opening))
	out.sendGauge("sql_pool_waiting_callers", "Callers waiting for a connection.", float64(s.Waiting))
	out.sendGauge("sql_pool_background_limit_connections", "The most connections that background work may hold.", float64(s.BackgroundLimit))
	out.sendGauge("sql_pool_background_active_connections", "Connections held by background work.", float64(s.BackgroundActive))
	out.sendGauge("sql_pool_background_waiting_callers", "Background callers waiting for a connection.", float64(s.BackgroundWaiting))
	out.sendGauge("sql_pool_abandoned_calls", "Dials, checks and closes still running after their timeout.", float64(s.Abandoned))
	out.sendGauge("sql_pool_dial_failing", "1 if the last dial failed, otherwise 0.", failing)
	out.sendGauge("sql_pool_last_round_trip_timestamp_seconds", "When the server last responded, or 0 if it never has.", lastRoundTrip)
	out.sendCounter("sql_pool_timeouts_total", "Waiters that timed out, were cancelled or were rejected.", float64(s.Timeouts))
	out.sendCounter("sql_pool_dials_total", "Dials started.", float64(s.Dials))
	out.sendCounter("sql_pool_dial_failures_total", "Dials that failed.", float64(s.DialFailures))
	out.sendCounter("sql_pool_checks_total", "Health checks started by the pool.", float64(s.Checks))
	out.sendCounter("sql_pool_statement_hits_total", "Statements found in a cache.", float64(s.StatementHits))
	out.sendCounter("sql_pool_statement_misses_total", "Statements that the driver had to prepare.", float64(s.StatementMisses))
	out.sendCounter("sql_pool_statement_evictions_total", "Cached statements closed because the cache was full or they were unused.", float64(s.StatementEvictions))
	out.sendCounter("sql_pool_session_key_hits_total", "Borrows of a connection that already had the session key.", float64(s.SessionKeyHits))
	out.sendCounter("sql_pool_session_key_switches_total", "Borrows that ran the borrow hooks for another session key.", float64(s.SessionKeySwitches))

	closed := prometheus.NewDesc("sql_pool_closed_total", "Connections closed, by reason.", []string{"reason"}, out.labels)
	for reason, n := range s.Closes {
		out.sendSample(closed, prometheus.CounterValue, float64(n), pool.CloseReason(reason).String())
	}
}

func (out scrape) sendGauge(name, help string, value float64) {
	out.sendSample(prometheus.NewDesc(name, help, nil, out.labels), prometheus.GaugeValue, value)
}

func (out scrape) sendCounter(name, help string, value float64) {
	out.sendSample(prometheus.NewDesc(name, help, nil, out.labels), prometheus.CounterValue, value)
}

// sendSample leaves an invalid label for the registry to report.
func (out scrape) sendSample(desc *prometheus.Desc, valueType prometheus.ValueType, value float64, labelValues ...string) {
	sample, err := prometheus.NewConstMetric(desc, valueType, value, labelValues...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(desc, err)
	}
	out.ch <- sample
}
