// Package poolprom exports a pool's metrics to Prometheus.
//
// The go_sql_* series are those of client_golang's DBStatsCollector, so existing
// dashboards keep working, but they hold the pool's figures. Use them in place
// of that collector: above a pool, sql.DB.Stats describes only handles. The
// sql_pool_* series add what database/sql does not measure.
package poolprom

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/buckets"
)

// WithMetrics registers the pool's metrics with reg until the pool is closed,
// with name as their db_name label. Pools that share a registry need different
// names; a name in use is reported as an invalid option.
//
// The histogram of wait time counts every attempt to borrow, failed ones too. That of
// dial time counts only dials that succeeded.
func WithMetrics(reg prometheus.Registerer, name string) pool.Option {
	labels := prometheus.Labels{"db_name": name}
	wait := newHistogram("sql_pool_wait_seconds", "Time taken to borrow a connection, or to fail to.", labels)
	use := newHistogram("sql_pool_use_seconds", "Time from borrowing a connection to returning it.", labels)
	dial := newHistogram("sql_pool_dial_seconds", "Time taken to open a connection.", labels)

	var registered prometheus.Collector
	return pool.WithObserver(pool.Observer{
		Start: func(c *pool.Connector) error {
			if reg == nil {
				return errors.New("poolprom: the registerer is nil")
			}
			all := collectorGroup{newStatsCollector(c, labels), wait, use, dial}
			if err := reg.Register(all); err != nil {
				return fmt.Errorf("poolprom: registering %q: %w", name, err)
			}
			registered = all
			return nil
		},
		Stop:   func() { reg.Unregister(registered) },
		Borrow: func(e pool.BorrowEvent) { wait.Observe(e.Duration.Seconds()) },
		Return: func(e pool.ReturnEvent) { use.Observe(e.Duration.Seconds()) },
		Dial: func(e pool.DialEvent) {
			if e.Err == nil {
				dial.Observe(e.Duration.Seconds())
			}
		},
	})
}

func newHistogram(name, help string, labels prometheus.Labels) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: name, Help: help, ConstLabels: labels, Buckets: buckets.Seconds(),
	})
}

// collectorGroup is several collectors as one, so that all are registered or none is.
type collectorGroup []prometheus.Collector

func (g collectorGroup) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range g {
		c.Describe(ch)
	}
}

func (g collectorGroup) Collect(ch chan<- prometheus.Metric) {
	for _, c := range g {
		c.Collect(ch)
	}
}
