package poolprom_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/poolprom"
)

func newPool(t *testing.T, opts ...pool.Option) (*pool.Connector, *fakedriver.Server) {
	server := fakedriver.New(fakedriver.Full)
	c := pool.NewConnector(server, append(opts, pool.WithLogger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c, server
}

// gatherSamples returns one pool's values by name, with "/reason" added where there is one.
func gatherSamples(t *testing.T, reg prometheus.Gatherer, dbName string) map[string]float64 {
	t.Helper()
	families, err := reg.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name, labels := family.GetName(), m.GetLabel()
			if labels[0].GetValue() != dbName {
				continue
			}
			if len(labels) > 1 {
				name += "/" + labels[1].GetValue()
			}
			if h := m.GetHistogram(); h != nil {
				values[name+"_count"], values[name+"_sum"] = float64(h.GetSampleCount()), h.GetSampleSum()
			} else {
				values[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return values
}

func TestSeriesMatchStateOfPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		c, server := newPool(t, poolprom.WithMetrics(reg, "main"),
			pool.WithMaxSize(1), pool.WithMaxWait(3*time.Second), pool.WithIdleTimeout(time.Minute))
		server.SetFault(fakedriver.Connect, func(fakedriver.Call) error {
			time.Sleep(time.Second / 4)
			return nil
		})

		held, err := c.Connect(t.Context())
		require.NoError(t, err)
		dialedAt := time.Now()
		go func() {
			_, err := c.Connect(t.Context())
			assert.ErrorIs(t, err, pool.ErrLimitReached)
		}()
		synctest.Wait()
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"go_sql_max_open_connections":                1,
			"go_sql_open_connections":                    1,
			"go_sql_in_use_connections":                  1,
			"go_sql_idle_connections":                    0,
			"sql_pool_waiting_callers":                   1,
			"sql_pool_last_round_trip_timestamp_seconds": float64(dialedAt.Unix()) + 0.25,
		})

		time.Sleep(4 * time.Second)
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{"sql_pool_oldest_holder_age_seconds": 4})
		require.NoError(t, held.Close())
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"go_sql_open_connections":            1,
			"go_sql_in_use_connections":          0,
			"go_sql_idle_connections":            1,
			"go_sql_wait_count_total":            1, // The wait for the dial was not at a full pool.
			"go_sql_wait_duration_seconds_total": 3,
			"sql_pool_waiting_callers":           0,
			"sql_pool_timeouts_total":            1,
			"sql_pool_peak_in_use_connections":   1,
			"sql_pool_oldest_holder_age_seconds": 0,
			"sql_pool_wait_seconds_count":        2, // One borrow succeeded, and one timed out.
			"sql_pool_wait_seconds_sum":          3.25,
			"sql_pool_use_seconds_count":         1,
			"sql_pool_use_seconds_sum":           4,
			"sql_pool_dial_seconds_count":        1,
			"sql_pool_dial_seconds_sum":          0.25,
		})

		time.Sleep(2 * time.Minute)
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"go_sql_open_connections":           0,
			"go_sql_max_idle_time_closed_total": 1,
			"go_sql_max_lifetime_closed_total":  0,
			"sql_pool_closed_total/idle":        1,
			"sql_pool_closed_total/dead":        0,
		})
	})
}

func TestFailedDialIsCountedButNotTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		c, server := newPool(t, poolprom.WithMetrics(reg, "main"))
		down := errors.New("down")
		server.FailCalls(fakedriver.Connect, down)

		_, err := c.Connect(t.Context())
		require.ErrorIs(t, err, down)
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"sql_pool_dials_total":                       1,
			"sql_pool_dial_failures_total":               1,
			"sql_pool_dial_failing":                      1,
			"sql_pool_dial_seconds_count":                0,
			"sql_pool_last_round_trip_timestamp_seconds": 0,
		})
	})
}

func TestStatementCacheIsCounted(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	c, _ := newPool(t, poolprom.WithMetrics(reg, "main"), pool.WithAutoPrepare(), pool.WithDriverName("postgres"), pool.WithStatementCache(1))
	db := sql.OpenDB(c)
	defer db.Close()
	for table := range strings.SplitSeq("aaaab", "") {
		_, err := db.Exec("delete from "+table+" where id = ?", 1)
		require.NoError(t, err)
	}
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
		"sql_pool_statement_hits_total":      3,
		"sql_pool_statement_misses_total":    2,
		"sql_pool_statement_evictions_total": 1,
	})
}

func TestBackgroundBorrowsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		c, _ := newPool(t, poolprom.WithMetrics(reg, "main"), pool.WithMaxSize(5), pool.WithBackgroundLimit(2))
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
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"sql_pool_size_limit_connections":        5,
			"sql_pool_background_limit_connections":  2,
			"sql_pool_background_active_connections": 2,
			"sql_pool_background_waiting_callers":    3,
		})
		time.Sleep(2 * time.Second)
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"sql_pool_background_limit_connections":  2,
			"sql_pool_background_active_connections": 1,
			"sql_pool_background_waiting_callers":    0,
		})
		time.Sleep(time.Second)
	})
}

func TestSessionKeysAreCounted(t *testing.T) {
	var tenant string
	reg := prometheus.NewPedanticRegistry()
	c, _ := newPool(t, poolprom.WithMetrics(reg, "main"), pool.WithMaxSize(1),
		pool.WithSessionKey(func(context.Context) string { return tenant }),
		pool.WithBorrowHook(func(context.Context, pool.Session) error { return nil }))
	for tenant = range strings.SplitSeq("aaabb", "") {
		conn, err := c.Connect(t.Context())
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
		"sql_pool_session_key_hits_total":     3,
		"sql_pool_session_key_switches_total": 2,
	})
}

func TestNamesPassTheLinter(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	newPool(t, poolprom.WithMetrics(reg, "main"))
	require.NotEmpty(t, gatherSamples(t, reg, "main"))
	problems, err := testutil.GatherAndLint(reg)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestHasEverySeriesOfTheStandardCollectorAndSharesItsRegistry(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	plain := sql.OpenDB(fakedriver.New(fakedriver.Full))
	defer plain.Close()
	require.NoError(t, reg.Register(collectors.NewDBStatsCollector(plain, "plain")))
	c, _ := newPool(t, poolprom.WithMetrics(reg, "pooled"))
	require.NoError(t, c.WaitReady(t.Context()))

	standard, ours := gatherSamples(t, reg, "plain"), gatherSamples(t, reg, "pooled")
	require.NotEmpty(t, standard)
	for name := range standard {
		assert.Contains(t, ours, name)
	}
}

func TestPoolsShareARegistryUntilClosed(t *testing.T) {
	const maxOpen = "go_sql_max_open_connections"
	reg := prometheus.NewPedanticRegistry()
	reads, _ := newPool(t, poolprom.WithMetrics(reg, "reads"), pool.WithMaxSize(7))
	newPool(t, poolprom.WithMetrics(reg, "writes"), pool.WithMaxSize(3))

	twin, _ := newPool(t, poolprom.WithMetrics(reg, "reads"))
	require.ErrorAs(t, twin.WaitReady(t.Context()), new(prometheus.AlreadyRegisteredError))
	require.NoError(t, twin.Close())
	assert.EqualValues(t, 7, gatherSamples(t, reg, "reads")[maxOpen], "the refused pool must not unregister the first")

	require.NoError(t, reads.Close())
	assert.Empty(t, gatherSamples(t, reg, "reads"))
	assert.EqualValues(t, 3, gatherSamples(t, reg, "writes")[maxOpen])

	newPool(t, poolprom.WithMetrics(reg, "reads"), pool.WithMaxSize(9))
	assert.EqualValues(t, 9, gatherSamples(t, reg, "reads")[maxOpen])
}

func TestInvalidArgumentIsReportedAsInvalidOption(t *testing.T) {
	for expected, option := range map[string]pool.Option{
		"the registerer is nil": poolprom.WithMetrics(nil, "main"),
		"not valid UTF-8":       poolprom.WithMetrics(prometheus.NewRegistry(), "\xff"),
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
	assert.Equal(t, allocs(), allocs(poolprom.WithMetrics(prometheus.NewRegistry(), "main")))
}
