package poolotel_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/buckets"
	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/poolotel"
)

const prefix = "db.client.connection."

type sdk struct {
	*sdkmetric.MeterProvider
	reader *sdkmetric.ManualReader
}

func newSDK() sdk {
	reader := sdkmetric.NewManualReader()
	return sdk{sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), reader}
}

// collectPoints returns the values that have the attribute, by their names after the prefix.
func (s sdk) collectPoints(t *testing.T, key attribute.Key, value string) map[string]float64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	require.NoError(t, s.reader.Collect(t.Context(), &collected))
	values := map[string]float64{}
	add := func(name string, attrs attribute.Set, n float64) {
		for _, suffixKey := range []attribute.Key{prefix + "state", "sql.pool.cluster.role"} {
			if suffix, ok := attrs.Value(suffixKey); ok {
				name += "/" + suffix.AsString()
			}
		}
		if actual, _ := attrs.Value(key); actual.AsString() == value {
			values[strings.TrimPrefix(name, prefix)] = n
		}
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					assert.Equal(t, buckets.Seconds(), p.Bounds, m.Name)
					add(m.Name+"/count", p.Attributes, float64(p.Count))
					add(m.Name+"/sum", p.Attributes, p.Sum)
				}
			}
		}
	}
	return values
}

func (s sdk) collectPool(t *testing.T, name string) map[string]float64 {
	t.Helper()
	return s.collectPoints(t, prefix+"pool.name", name)
}

func TestInstrumentsMatchStateOfPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newSDK()
		c, held := adaptertest.FillPool(t, poolotel.WithMetrics(sdk, "main", attribute.String("db.namespace", "shop")))
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{
			"count/used": 1, "count/idle": 0, "pending_requests": 1, "timeouts": 0,
		})

		time.Sleep(4 * time.Second)
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{"sql.pool.oldest_holder_age": 4})
		require.NoError(t, held.Close())
		require.NoError(t, c.SetMaxSize(5))
		expected := map[string]float64{
			"count/used": 0, "count/idle": 1, "limit": 5, "idle.max": 5, "idle.min": 0,
			"pending_requests": 0, "timeouts": 1,
			"wait_time/count": 1, "wait_time/sum": 0.25,
			"sql.pool.failed_wait_time/count": 1, "sql.pool.failed_wait_time/sum": 3,
			"sql.pool.active.peak": 1, "sql.pool.oldest_holder_age": 0,
			"use_time/count": 1, "use_time/sum": 4,
			"create_time/count": 1, "create_time/sum": 0.25,
			"sql.pool.size.limit": 5, "sql.pool.background.limit": 3,
			"sql.pool.background.active": 0, "sql.pool.background.waiting": 0,
			"sql.pool.session_key.hits": 0, "sql.pool.session_key.switches": 0,
			"sql.pool.rotation.failures": 0, "sql.pool.rotation.failing": 0,
		}
		assert.Equal(t, expected, sdk.collectPool(t, "main"))
		assert.Equal(t, expected, sdk.collectPoints(t, "db.namespace", "shop"))
	})
}

func TestInstrumentsHaveExpectedTypesAndUnits(t *testing.T) {
	var collected metricdata.ResourceMetrics
	synctest.Test(t, func(t *testing.T) {
		sdk := newSDK()
		_, held := adaptertest.FillPool(t, poolotel.WithMetrics(sdk, "main"))
		time.Sleep(time.Minute)
		require.NoError(t, held.Close())
		synctest.Wait()
		require.NoError(t, sdk.reader.Collect(t.Context(), &collected))
	})

	scope := collected.ScopeMetrics[0]
	assert.Equal(t, "https://opentelemetry.io/schemas/1.45.0", scope.Scope.SchemaURL)
	actual := map[string]string{}
	for _, m := range scope.Metrics {
		assert.NotEmpty(t, m.Description, m.Name)
		actual[m.Name] = getInstrumentType(m) + " of " + m.Unit
	}
	assert.Equal(t, map[string]string{
		prefix + "count":            "UpDownCounter of {connection}",
		prefix + "limit":            "UpDownCounter of {connection}",
		prefix + "idle.max":         "UpDownCounter of {connection}",
		prefix + "idle.min":         "UpDownCounter of {connection}",
		prefix + "pending_requests": "UpDownCounter of {request}",
		prefix + "timeouts":         "counter of {timeout}",
		prefix + "wait_time":        "histogram of s",
		prefix + "use_time":         "histogram of s",
		prefix + "create_time":      "histogram of s",

		"sql.pool.size.limit":           "UpDownCounter of {connection}",
		"sql.pool.failed_wait_time":     "histogram of s",
		"sql.pool.active.peak":          "gauge of {connection}",
		"sql.pool.oldest_holder_age":    "gauge of s",
		"sql.pool.background.limit":     "UpDownCounter of {connection}",
		"sql.pool.background.active":    "UpDownCounter of {connection}",
		"sql.pool.background.waiting":   "UpDownCounter of {request}",
		"sql.pool.session_key.hits":     "counter of {borrow}",
		"sql.pool.session_key.switches": "counter of {borrow}",
		"sql.pool.rotation.failures":    "counter of {rotation}",
		"sql.pool.rotation.failing":     "UpDownCounter of {pool}",
	}, actual)
}

func getInstrumentType(m metricdata.Metrics) string {
	switch data := m.Data.(type) {
	case metricdata.Histogram[float64]:
		return "histogram"
	case metricdata.Gauge[float64]:
		return "gauge"
	case metricdata.Sum[int64]:
		if data.IsMonotonic {
			return "counter"
		}
		return "UpDownCounter"
	}
	return "unknown"
}

func TestBackgroundBorrowsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newSDK()
		adaptertest.StartJobs(t, poolotel.WithMetrics(sdk, "main"))
		time.Sleep(time.Second / 2)
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{
			"sql.pool.background.limit": 2, "sql.pool.background.active": 2, "sql.pool.background.waiting": 3,
		})
		time.Sleep(2 * time.Second)
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{
			"sql.pool.background.limit": 2, "sql.pool.background.active": 1, "sql.pool.background.waiting": 0,
		})
		time.Sleep(time.Second)
	})
}

func TestSessionKeysAreCounted(t *testing.T) {
	sdk := newSDK()
	adaptertest.SwitchSessionKeys(t, poolotel.WithMetrics(sdk, "main"))
	assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{
		"sql.pool.session_key.hits": 3, "sql.pool.session_key.switches": 2,
	})
}

func TestFailedDialIsNotTimed(t *testing.T) {
	sdk := newSDK()
	adaptertest.FailDial(t, poolotel.WithMetrics(sdk, "main"))
	assert.NotContains(t, sdk.collectPool(t, "main"), "create_time/count")
}

func TestRotationIsFailingUntilOneSucceeds(t *testing.T) {
	const failures, failing = "sql.pool.rotation.failures", "sql.pool.rotation.failing"
	sdk := newSDK()
	rotateAgain := adaptertest.FailRotation(t, poolotel.WithMetrics(sdk, "main"))
	assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{failures: 1, failing: 1})
	rotateAgain()
	assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{failures: 1, failing: 0})
}

func TestPoolsShareAProviderUntilClosed(t *testing.T) {
	sdk := newSDK()
	reads := adaptertest.NewFixture(t, poolotel.WithMetrics(sdk, "reads"),
		pool.WithMaxSize(7), pool.WithMinSize(2)).Connector
	adaptertest.NewFixture(t, poolotel.WithMetrics(sdk, "writes"), pool.WithMaxSize(3))
	assert.Subset(t, sdk.collectPool(t, "reads"), map[string]float64{"limit": 7, "idle.min": 2})

	require.NoError(t, reads.Close())
	assert.NotContains(t, sdk.collectPool(t, "reads"), "limit")
	assert.Subset(t, sdk.collectPool(t, "writes"), map[string]float64{"limit": 3, "idle.min": 0})
}

func TestInvalidArgumentIsReportedAsInvalidOption(t *testing.T) {
	used := poolotel.WithMetrics(newSDK(), "main")
	adaptertest.NewFixture(t, used)
	for expected, option := range map[string]pool.Option{
		"the meter provider is nil": poolotel.WithMetrics(nil, "main"),
		"given to another pool":     used,
	} {
		c := adaptertest.NewFixture(t, option).Connector
		assert.ErrorContains(t, c.WaitReady(t.Context()), expected)
	}
}

func TestMetricsAddNoAllocationToBorrow(t *testing.T) {
	adaptertest.AssertNoAddedAllocations(t, poolotel.WithMetrics(newSDK(), "main"))
}
