package poolotel_test

import (
	"context"
	"errors"
	"log/slog"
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
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/poolotel"
)

const prefix = "db.client.connection."

func newPool(t *testing.T, opts ...pool.Option) (*pool.Connector, *fakedriver.Server) {
	server := fakedriver.New(fakedriver.Full)
	c := pool.NewConnector(server, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c, server
}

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
		if state, ok := attrs.Value(prefix + "state"); ok {
			name += "/" + state.AsString()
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
		c, server := newPool(t, poolotel.WithMetrics(sdk, "main", attribute.String("db.namespace", "shop")),
			pool.WithMaxSize(1), pool.WithMaxWait(3*time.Second))
		server.SetFault(fakedriver.Connect, func(fakedriver.Call) error {
			time.Sleep(time.Second / 4)
			return nil
		})

		ctx, cancel := context.WithCancel(t.Context())
		held, err := c.Connect(ctx)
		cancel() // A borrow counts even if its context has ended.
		require.NoError(t, err)
		go func() {
			_, err := c.Connect(t.Context())
			assert.ErrorIs(t, err, pool.ErrLimitReached)
		}()
		synctest.Wait()
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{"count/used": 1, "count/idle": 0, "pending_requests": 1, "timeouts": 0})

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
			"sql.pool.size.limit": 5, "sql.pool.background.limit": 3, "sql.pool.background.active": 0, "sql.pool.background.waiting": 0,
			"sql.pool.session_key.hits": 0, "sql.pool.session_key.switches": 0,
		}
		assert.Equal(t, expected, sdk.collectPool(t, "main"))
		assert.Equal(t, expected, sdk.collectPoints(t, "db.namespace", "shop"))
	})
}

func TestInstrumentsHaveExpectedTypesAndUnits(t *testing.T) {
	var collected metricdata.ResourceMetrics
	synctest.Test(t, func(t *testing.T) {
		sdk := newSDK()
		c, _ := newPool(t, poolotel.WithMetrics(sdk, "main"))
		conn, err := c.Connect(t.Context())
		require.NoError(t, err)
		require.NoError(t, c.SetMaxSize(1))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = c.Connect(ctx)
		require.ErrorIs(t, err, pool.ErrLimitReached)
		require.NoError(t, conn.Close())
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
		c, _ := newPool(t, poolotel.WithMetrics(sdk, "main"), pool.WithMaxSize(5), pool.WithBackgroundLimit(2))
		job := pool.Background(t.Context())
		hold := func(ctx context.Context) {
			if conn, err := c.Connect(ctx); assert.NoError(t, err) {
				time.Sleep(time.Second)
				assert.NoError(t, conn.Close())
			}
		}
		for _, ctx := range []context.Context{t.Context(), job, job, job, job, job} {
			go hold(ctx)
		}
		time.Sleep(time.Second / 2)
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{"sql.pool.background.limit": 2, "sql.pool.background.active": 2, "sql.pool.background.waiting": 3})
		time.Sleep(2 * time.Second)
		assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{"sql.pool.background.limit": 2, "sql.pool.background.active": 1, "sql.pool.background.waiting": 0})
		time.Sleep(time.Second)
	})
}

func TestSessionKeysAreCounted(t *testing.T) {
	var tenant string
	sdk := newSDK()
	c, _ := newPool(t, poolotel.WithMetrics(sdk, "main"), pool.WithMaxSize(1),
		pool.WithSessionKey(func(context.Context) string { return tenant }),
		pool.WithBorrowHook(func(context.Context, pool.Session) error { return nil }))
	for tenant = range strings.SplitSeq("aaabb", "") {
		conn, err := c.Connect(t.Context())
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	assert.Subset(t, sdk.collectPool(t, "main"), map[string]float64{"sql.pool.session_key.hits": 3, "sql.pool.session_key.switches": 2})
}

func TestFailedDialIsNotTimed(t *testing.T) {
	sdk := newSDK()
	c, server := newPool(t, poolotel.WithMetrics(sdk, "main"))
	down := errors.New("down")
	server.FailCalls(fakedriver.Connect, down)

	_, err := c.Connect(t.Context())
	require.ErrorIs(t, err, down)
	assert.NotContains(t, sdk.collectPool(t, "main"), "create_time/count")
}

func TestPoolsShareAProviderUntilClosed(t *testing.T) {
	sdk := newSDK()
	reads, _ := newPool(t, poolotel.WithMetrics(sdk, "reads"), pool.WithMaxSize(7), pool.WithMinSize(2))
	newPool(t, poolotel.WithMetrics(sdk, "writes"), pool.WithMaxSize(3))
	assert.Subset(t, sdk.collectPool(t, "reads"), map[string]float64{"limit": 7, "idle.min": 2})

	require.NoError(t, reads.Close())
	assert.NotContains(t, sdk.collectPool(t, "reads"), "limit")
	assert.Subset(t, sdk.collectPool(t, "writes"), map[string]float64{"limit": 3, "idle.min": 0})
}

func TestInvalidArgumentIsReportedAsInvalidOption(t *testing.T) {
	used := poolotel.WithMetrics(newSDK(), "main")
	newPool(t, used)
	for expected, option := range map[string]pool.Option{
		"the meter provider is nil": poolotel.WithMetrics(nil, "main"),
		"given to another pool":     used,
	} {
		c, _ := newPool(t, option)
		assert.ErrorContains(t, c.WaitReady(t.Context()), expected)
	}
}

func TestMetricsAddNoAllocationToBorrow(t *testing.T) {
	allocs := func(opts ...pool.Option) float64 {
		c, _ := newPool(t, opts...)
		return testing.AllocsPerRun(1000, func() {
			conn, err := c.Connect(t.Context())
			require.NoError(t, err)
			require.NoError(t, conn.Close())
		})
	}
	assert.Equal(t, allocs(), allocs(poolotel.WithMetrics(newSDK(), "main")))
}
