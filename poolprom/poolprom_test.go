package poolprom_test

import (
	"database/sql"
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
	"github.com/pool/pool/internal/testutil/adaptertest"
	"github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/poolprom"
)

// gatherSamples returns the values of one pool or cluster by name. Each further label adds "/value" to that.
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
			for _, label := range labels[1:] {
				name += "/" + label.GetValue()
			}
			if h := m.GetHistogram(); h != nil {
				values[name+"_count"] = float64(h.GetSampleCount())
				values[name+"_sum"] = h.GetSampleSum()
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
		_, held := adaptertest.FillPool(t, poolprom.WithMetrics(reg, "main"))
		dialedAt := time.Now()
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
		adaptertest.FailDial(t, poolprom.WithMetrics(reg, "main"))
		assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
			"sql_pool_dials_total":                       1,
			"sql_pool_dial_failures_total":               1,
			"sql_pool_login_refused":                     0,
			"sql_pool_dial_failing":                      1,
			"sql_pool_dial_seconds_count":                0,
			"sql_pool_last_round_trip_timestamp_seconds": 0,
		})
	})
}

func TestLoginIsRefusedUntilDialSucceeds(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	f := adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "main"))
	f.Server.FailCalls(fakedriver.Connect, adaptertest.ErrLoginRefused)
	require.ErrorIs(t, f.DB.Ping(), adaptertest.ErrLoginRefused)
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{"sql_pool_login_refused": 1})

	f.Server.SetFault(fakedriver.Connect, nil)
	require.NoError(t, f.DB.Ping())
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{"sql_pool_login_refused": 0})
}

func TestRotationIsFailingUntilOneSucceeds(t *testing.T) {
	const failures, failing = "sql_pool_rotation_failures_total", "sql_pool_rotation_failing"
	reg := prometheus.NewPedanticRegistry()
	rotateAgain := adaptertest.FailRotation(t, poolprom.WithMetrics(reg, "main"))
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{failures: 1, failing: 1})
	rotateAgain()
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{failures: 1, failing: 0})
}

func TestStatementCacheIsCounted(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	f := adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "main"),
		pool.WithAutoPrepare(), pool.WithDriverName("postgres"), pool.WithStatementCache(1))
	for table := range strings.SplitSeq("aaaab", "") {
		_, err := f.DB.Exec("delete from "+table+" where id = ?", 1)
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
		adaptertest.StartJobs(t, poolprom.WithMetrics(reg, "main"))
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
	reg := prometheus.NewPedanticRegistry()
	adaptertest.SwitchSessionKeys(t, poolprom.WithMetrics(reg, "main"))
	assert.Subset(t, gatherSamples(t, reg, "main"), map[string]float64{
		"sql_pool_session_key_hits_total":     3,
		"sql_pool_session_key_switches_total": 2,
	})
}

func TestNamesPassTheLinter(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "main"))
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
	c := adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "pooled")).Connector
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
	reads := adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "reads"), pool.WithMaxSize(7)).Connector
	adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "writes"), pool.WithMaxSize(3))

	duplicate := adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "reads")).Connector
	require.ErrorAs(t, duplicate.WaitReady(t.Context()), new(prometheus.AlreadyRegisteredError))
	require.NoError(t, duplicate.Close())
	assert.EqualValues(t, 7, gatherSamples(t, reg, "reads")[maxOpen], "the refused pool must not unregister the first")

	require.NoError(t, reads.Close())
	assert.Empty(t, gatherSamples(t, reg, "reads"))
	assert.EqualValues(t, 3, gatherSamples(t, reg, "writes")[maxOpen])

	adaptertest.NewFixture(t, poolprom.WithMetrics(reg, "reads"), pool.WithMaxSize(9))
	assert.EqualValues(t, 9, gatherSamples(t, reg, "reads")[maxOpen])
}

func TestInvalidArgumentIsReportedAsInvalidOption(t *testing.T) {
	for expected, option := range map[string]pool.Option{
		"the registerer is nil": poolprom.WithMetrics(nil, "main"),
		"not valid UTF-8":       poolprom.WithMetrics(prometheus.NewRegistry(), "\xff"),
	} {
		c := adaptertest.NewFixture(t, option).Connector
		assert.ErrorContains(t, c.WaitReady(t.Context()), expected)
	}
}

func TestMetricsAddNoAllocationToBorrow(t *testing.T) {
	adaptertest.AssertNoAddedAllocations(t, poolprom.WithMetrics(prometheus.NewRegistry(), "main"))
}
