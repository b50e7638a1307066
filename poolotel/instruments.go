package poolotel

import (
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pool/pool/internal/buckets"
)

// The conventions are copied in this package, because importing their
// generated code would force its release of OpenTelemetry on every user.
const (
	schemaURL   = "https://opentelemetry.io/schemas/1.45.0"
	poolNameKey = attribute.Key("db.client.connection.pool.name")
	stateKey    = attribute.Key("db.client.connection.state")
)

// instruments creates a meter's instruments, and joins their errors.
type instruments struct {
	meter    metric.Meter
	observed []metric.Observable
	err      error
}

func newInstruments(provider metric.MeterProvider) *instruments {
	return &instruments{meter: provider.Meter(scope, metric.WithSchemaURL(schemaURL))}
}

func (in *instruments) newSecondsHistogram(name, description string) metric.Float64Histogram {
	// The SDK's default bounds are meant for milliseconds.
	bounds := metric.WithExplicitBucketBoundaries(buckets.Seconds()...)
	histogram, err := in.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), bounds)
	in.err = errors.Join(in.err, err)
	return histogram
}

func (in *instruments) newUpDownCounter(name, unit, description string) metric.Int64Observable {
	counter, err := in.meter.Int64ObservableUpDownCounter(name,
		metric.WithUnit(unit), metric.WithDescription(description))
	in.addObservable(counter, err)
	return counter
}

func (in *instruments) newCounter(name, unit, description string) metric.Int64Observable {
	counter, err := in.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.addObservable(counter, err)
	return counter
}

// newGauge is for a value whose sum over several pools has no meaning.
func (in *instruments) newGauge(name, unit, description string) metric.Float64Observable {
	gauge, err := in.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.addObservable(gauge, err)
	return gauge
}

func (in *instruments) addObservable(instrument metric.Observable, err error) {
	in.observed = append(in.observed, instrument)
	in.err = errors.Join(in.err, err)
}

// registerCallback has collect report the observable instruments, unless an instrument failed.
func (in *instruments) registerCallback(collect metric.Callback) (metric.Registration, error) {
	if in.err != nil {
		return nil, in.err
	}
	return in.meter.RegisterCallback(collect, in.observed...)
}
