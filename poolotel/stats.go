package poolotel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pool/pool"
)

// observeStats reads one snapshot for each collection, so the figures agree.
func observeStats(in *instruments, c *pool.Connector, attrs []attribute.KeyValue) (metric.Registration, error) {
	count := in.newUpDownCounter("db.client.connection.count", "{connection}",
		"The number of connections that are currently in state described by the `state` attribute.")
	limit := in.newUpDownCounter("db.client.connection.limit", "{connection}",
		"The maximum number of open connections allowed.")
	idleMax := in.newUpDownCounter("db.client.connection.idle.max", "{connection}",
		"The maximum number of idle open connections allowed.")
	idleMin := in.newUpDownCounter("db.client.connection.idle.min", "{connection}",
		"The minimum number of idle open connections allowed.")
	pending := in.newUpDownCounter("db.client.connection.pending_requests", "{request}",
		"The number of current pending requests for an open connection.")
	timeouts := in.newCounter("db.client.connection.timeouts", "{timeout}",
		"The number of connection timeouts that have occurred trying to obtain a connection from the pool.")
	sizeLimit := in.newUpDownCounter("sql.pool.size.limit", "{connection}",
		"The current limit on active connections, which an adaptive pool varies.")
	backgroundLimit := in.newUpDownCounter("sql.pool.background.limit", "{connection}",
		"The most connections that background work may hold.")
	backgroundActive := in.newUpDownCounter("sql.pool.background.active", "{connection}",
		"Connections held by background work.")
	backgroundWaiting := in.newUpDownCounter("sql.pool.background.waiting", "{request}",
		"Background callers waiting for a connection.")
	peakActive := in.newGauge("sql.pool.active.peak", "{connection}",
		"The most connections that have been in use at once.")
	oldestHolderAge := in.newGauge("sql.pool.oldest_holder_age", "s",
		"How long the oldest connection in use has been held, or 0 if none is.")
	keyHits := in.newCounter("sql.pool.session_key.hits", "{borrow}",
		"Borrows of a connection that already had the session key.")
	keySwitches := in.newCounter("sql.pool.session_key.switches", "{borrow}",
		"Borrows that ran the borrow hooks for another session key.")
	rotationFailures := in.newCounter("sql.pool.rotation.failures", "{rotation}",
		"Rotations that failed.")
	rotationFailing := in.newUpDownCounter("sql.pool.rotation.failing", "{pool}",
		"1 if the last rotation failed, otherwise 0.")

	all := withAttributes(attrs)
	idle := withAttributes(attrs, stateKey.String("idle"))
	used := withAttributes(attrs, stateKey.String("used"))
	return in.registerCallback(func(_ context.Context, o metric.Observer) error {
		s := c.Stats()
		o.ObserveInt64(count, int64(s.Idle+s.Checking), idle)
		o.ObserveInt64(count, int64(s.Active), used)
		o.ObserveInt64(limit, int64(s.MaxSize), all)
		o.ObserveInt64(idleMax, int64(s.MaxSize), all) // The pool has no separate cap on idle connections.
		o.ObserveInt64(idleMin, int64(s.MinSize), all)
		o.ObserveInt64(pending, int64(s.Waiting), all)
		o.ObserveInt64(timeouts, s.Timeouts, all)
		o.ObserveInt64(sizeLimit, int64(s.SizeLimit), all)
		o.ObserveInt64(backgroundLimit, int64(s.BackgroundLimit), all)
		o.ObserveInt64(backgroundActive, int64(s.BackgroundActive), all)
		o.ObserveInt64(backgroundWaiting, int64(s.BackgroundWaiting), all)
		o.ObserveFloat64(peakActive, float64(s.PeakActive), all)
		o.ObserveFloat64(oldestHolderAge, s.OldestHolderAge.Seconds(), all)
		o.ObserveInt64(keyHits, s.SessionKeyHits, all)
		o.ObserveInt64(keySwitches, s.SessionKeySwitches, all)
		o.ObserveInt64(rotationFailures, s.RotationFailures, all)
		o.ObserveInt64(rotationFailing, encodeBool(s.RotationFailing), all)
		return nil
	})
}

func encodeBool(isTrue bool) int64 {
	if isTrue {
		return 1
	}
	return 0
}
