package scenario_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/audit"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
)

func formatSettings(t *testing.T, opts ...pool.Option) string {
	c := pool.NewConnector(fake.New(fake.Full), opts...)
	defer c.Close()
	require.NoError(t, c.WaitReady(t.Context()))
	return audit.FormatSettings(c)
}

func TestWithEnvIgnoresWhitespaceAndLetterCase(t *testing.T) {
	for name, value := range map[string]string{
		"MAX_SIZE": " 20 ", "INITIAL_SIZE": "3\r", "MIN_SIZE": "  ", "IDLE_TIMEOUT": "5M", "MAX_LIFETIME": "1h 30m",
		"MAX_WAIT": "0", "MAX_WAITERS": "7", "REUSE_ORDER": "Fifo", "CONNECT_TIMEOUT": "2 s", "CHECK_TIMEOUT": "250MS",
		"KEEPALIVE": "1m", "STATEMENT_CACHE": "0", "AUTO_PREPARE": "Yes", "LEAK_THRESHOLD": "1.5s",
		"CHECK_AFTER": "Off", "BACKGROUND_LIMIT": "4", "DRIVER_NAME": " Oracle",
	} {
		t.Setenv("DB_"+name, value)
	}
	expected := formatSettings(t,
		pool.WithMaxSize(20), pool.WithInitialSize(3), pool.WithMinSize(2), pool.WithIdleTimeout(5*time.Minute),
		pool.WithMaxLifetime(90*time.Minute),
		pool.WithMaxWait(0), pool.WithMaxWaiters(7), pool.WithReuseOrder(pool.FIFO),
		pool.WithConnectTimeout(2*time.Second), pool.WithCheckTimeout(250*time.Millisecond),
		pool.WithKeepalive(time.Minute), pool.WithStatementCache(0), pool.WithAutoPrepare(),
		pool.WithLeakThreshold(1500*time.Millisecond),
		pool.WithCheckAfter(0), pool.WithBackgroundLimit(4), pool.WithDriverName("oracle"),
	)
	for _, prefix := range []string{"DB", "DB_"} {
		assert.Equal(t, expected, formatSettings(t, pool.WithMaxSize(4), pool.WithMinSize(2), pool.WithEnv(prefix)))
	}
}

func TestWithEnvInvalidValueErrorNamesTheVariable(t *testing.T) {
	for _, c := range []struct{ name, value, expected string }{
		{"DB_IDLE_TIMEOUT", "30", "with a unit"},
		{"DB_IDLE_TIMEOUT", "1 5m", "with a unit"},
		{"DB_MAX_WAIT", "off", "with a unit of ms, s, m or h, such as 30s, or -1"},
		{"DB_MAX_LIFETIME", "never", "such as 30s, or off"},
		{"DB_IDLE_TIMEOUT", "-1s", "must not be negative"},
		{"DB_MAX_SIZE", "ten", "whole number"},
		{"DB_MAX_SIZE", "0", "at least 1"},
		{"DB_MAX_SIZE", "2", "WithMinSize(3) must not exceed"},
		{"DB_REUSE_ORDER", "random", "LIFO or FIFO"},
		{"DB_DRIVER_NAME", "orcale", "must be one of"},
		{"DB_BACKGROUND_LIMIT", "0", "at least 1"},
		{"DB_AUTO_PREPARE", "maybe", "true or false"},
	} {
		t.Run(c.name+"="+c.value, func(t *testing.T) {
			t.Setenv(c.name, c.value)
			err := pool.NewConnector(fake.New(fake.Full), pool.WithMinSize(3),
				pool.WithEnv("DB")).WaitReady(t.Context())
			assert.ErrorContains(t, err, c.name)
			assert.ErrorContains(t, err, c.expected)
		})
	}
}

func TestWithEnvOffAndNegativeValuesDisableTimeouts(t *testing.T) {
	t.Setenv("DB_IDLE_TIMEOUT", "Off")
	t.Setenv("DB_MAX_WAIT", "-1")
	assert.Equal(t, formatSettings(t, pool.WithIdleTimeout(0), pool.WithMaxWait(-1)),
		formatSettings(t, pool.WithIdleTimeout(time.Minute), pool.WithEnv("DB")))
}
