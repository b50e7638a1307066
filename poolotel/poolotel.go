// Package poolotel exports a pool's metrics to OpenTelemetry, as the
// db.client.connection.* instruments of semantic conventions v1.45.0. The
// sql.pool.* instruments add what those conventions have no name for.
package poolotel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pool/pool"
)

const scope = "github.com/pool/pool/poolotel"

var errNilProvider = errors.New("poolotel: the meter provider is nil")

// WithMetrics reports the pool's metrics to provider until the pool is closed.
// Each has name as its db.client.connection.pool.name, and also attrs, such as
// db.system.name and server.address. Give each pool its own option and name.
//
// The conventions define wait_time and create_time as the time to obtain or create a
// connection, so they count only attempts that succeeded. sql.pool.failed_wait_time
// counts the borrows that failed.
func WithMetrics(provider metric.MeterProvider, name string, attrs ...attribute.KeyValue) pool.Option {
	r := &reporter{
		provider: provider,
		attrs:    slices.Concat(attrs, []attribute.KeyValue{poolNameKey.String(name)}),
	}
	r.recordOptions = []metric.RecordOption{withAttributes(r.attrs)}
	return pool.WithObserver(pool.Observer{
		Start: r.start, Stop: r.stop, Borrow: r.recordBorrow, Return: r.recordReturn, Dial: r.recordDial,
	})
}

// reporter is the instruments of one pool.
type reporter struct {
	provider metric.MeterProvider
	attrs    []attribute.KeyValue
	// recordOptions is made once, since a variadic call would allocate it per event.
	recordOptions []metric.RecordOption

	isStarted                     atomic.Bool
	wait, failedWait, use, create metric.Float64Histogram
	registration                  metric.Registration
}

func (r *reporter) start(c *pool.Connector) error {
	if r.provider == nil {
		return errNilProvider
	}
	wasStarted := r.isStarted.Swap(true)
	if wasStarted {
		return errors.New("poolotel: the option was given to another pool; call WithMetrics for each")
	}
	in := newInstruments(r.provider)
	r.wait = in.newSecondsHistogram("db.client.connection.wait_time",
		"The time it took to obtain an open connection from the pool.")
	r.failedWait = in.newSecondsHistogram("sql.pool.failed_wait_time",
		"The time spent in an attempt to borrow that failed.")
	r.use = in.newSecondsHistogram("db.client.connection.use_time",
		"The time between borrowing a connection and returning it to the pool.")
	r.create = in.newSecondsHistogram("db.client.connection.create_time",
		"The time it took to create a new connection.")
	registration, err := observeStats(in, c, r.attrs)
	if err != nil {
		return fmt.Errorf("poolotel: %w", err)
	}
	r.registration = registration
	return nil
}

func (r *reporter) stop() {
	if err := r.registration.Unregister(); err != nil {
		otel.Handle(err)
	}
}

func (r *reporter) recordBorrow(e pool.BorrowEvent) {
	if e.Err == nil {
		r.wait.Record(e.Context, e.Duration.Seconds(), r.recordOptions...)
	} else {
		r.failedWait.Record(e.Context, e.Duration.Seconds(), r.recordOptions...)
	}
}

func (r *reporter) recordReturn(e pool.ReturnEvent) {
	r.use.Record(e.Context, e.Duration.Seconds(), r.recordOptions...)
}

func (r *reporter) recordDial(e pool.DialEvent) {
	if e.Err == nil {
		r.create.Record(context.Background(), e.Duration.Seconds(), r.recordOptions...)
	}
}

func withAttributes(attrs []attribute.KeyValue, more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(slices.Concat(attrs, more)...))
}
