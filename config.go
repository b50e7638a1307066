package pool

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/session"
)

const (
	// minAdaptiveSize is the lowest size limit of an adaptive pool whose max size is not lower.
	minAdaptiveSize = 10
	// defaultMaxSize is half of the connections that PostgreSQL allows by default.
	defaultMaxSize = 50
)

type config struct {
	maxSize                         optional[int]  // newConfig fills in the default
	isAdaptive                      optional[bool] // newConfig fills in the default
	initialSize, minSize            int
	maxWaiters                      int
	backgroundLimit, statementCache optional[int]
	order                           ReuseOrder

	idleTimeout, maxLifetime optional[time.Duration]
	maxWait, connectTimeout  optional[time.Duration]
	checkAfter, checkTimeout time.Duration
	keepalive, leakThreshold time.Duration

	name         string
	driverName   optional[string]
	registeredAs string // the name given to OpenConnector
	session      session.Config
	observers    []Observer
	logger       *slog.Logger // nil means slog.Default

	variables map[string]string // maps a formatted option to the environment variable that set it
	errs      []error
}

// optional is a setting whose default is not one fixed value.
type optional[T any] struct {
	value T
	isSet bool
}

func newOptional[T any](value T) optional[T] { return optional[T]{value, true} }

func (o optional[T]) or(defaultValue T) T {
	if o.isSet {
		return o.value
	}
	return defaultValue
}

// detectDialect prefers the connector's own type to a name from WithDriverName or OpenConnector.
func (c *config) detectDialect(inner driver.Connector) *dialect.Dialect {
	return cmp.Or(dialect.DetectFromConnector(inner), dialect.LookupByName(c.driverName.value),
		dialect.DetectFromDriverName(c.registeredAs), dialect.Default)
}

func newConfig(opts []Option) (config, error) {
	c := config{
		maxWaiters:   math.MaxInt,
		checkAfter:   time.Second,
		checkTimeout: 5 * time.Second,
		variables:    map[string]string{},
	}
	for i, opt := range opts {
		if opt == nil {
			c.require(false, fmt.Sprint("option ", i+1), "is nil")
			continue
		}
		opt(&c)
	}
	c.session.CleanUpTimeout = c.checkTimeout
	c.session.StatementCache = c.statementCache.or(session.DialectCacheSize)
	c.isAdaptive = newOptional(c.isAdaptive.or(!c.maxSize.isSet))
	if c.isAdaptive.value {
		c.maxSize = newOptional(c.maxSize.or(defaultMaxSize))
	} else {
		c.maxSize = newOptional(c.maxSize.or(minAdaptiveSize))
	}
	c.validate()
	return c, errors.Join(c.errs...)
}

func (c *config) validate() {
	maxSize := formatOption("WithMaxSize", c.maxSize.value)
	backgroundLimit := formatOption("WithBackgroundLimit", c.backgroundLimit.value)
	c.require(c.maxSize.value >= 1, maxSize, "must be at least 1")
	if c.maxSize.value >= 1 {
		tooLarge := "must not exceed the max size, " + c.formatSource(maxSize)
		c.require(c.initialSize <= c.maxSize.value, formatOption("WithInitialSize", c.initialSize), tooLarge)
		c.require(c.minSize <= c.maxSize.value, formatOption("WithMinSize", c.minSize), tooLarge)
		c.require(c.backgroundLimit.value <= c.maxSize.value, backgroundLimit, tooLarge)
	}
	c.require(c.backgroundLimit.or(1) >= 1, backgroundLimit, "must be at least 1")
	c.require(!c.driverName.isSet || dialect.LookupByName(c.driverName.value) != nil,
		formatOption("WithDriverName", c.driverName.value), "must be one of "+strings.Join(dialect.ListNames(), ", "))
	c.require(c.order == LIFO || c.order == FIFO, formatOption("WithReuseOrder", c.order), "must be LIFO or FIFO")
	c.requireNonNegative("WithInitialSize", c.initialSize)
	c.requireNonNegative("WithMinSize", c.minSize)
	c.requireNonNegative("WithMaxWaiters", c.maxWaiters)
	c.requireNonNegative("WithStatementCache", c.statementCache.value)
	c.requireNonNegative("WithIdleTimeout", c.idleTimeout.value)
	c.requireNonNegative("WithMaxLifetime", c.maxLifetime.value)
	c.requireNonNegative("WithConnectTimeout", c.connectTimeout.value)
	c.requireNonNegative("WithCheckAfter", c.checkAfter)
	c.requireNonNegative("WithCheckTimeout", c.checkTimeout)
	c.requireNonNegative("WithKeepalive", c.keepalive)
	c.requireNonNegative("WithLeakThreshold", c.leakThreshold)
}

type (
	number  interface{ ~int | ~int64 }
	setting interface{ number | string | bool }
)

func (c *config) requireNonNegative[T number](option string, value T) {
	c.require(value >= 0, formatOption(option, value), "must not be negative")
}

func formatOption[T setting](option string, value T) string {
	return fmt.Sprintf("%s(%v)", option, value)
}

func (c *config) require(ok bool, option, reason string) {
	if !ok {
		c.errs = append(c.errs, fmt.Errorf("pool: %s %s", c.formatSource(option), reason))
	}
}

// formatSource appends the name of the environment variable, if the option came from one.
func (c *config) formatSource(option string) string {
	if variable, ok := c.variables[option]; ok {
		return option + " from " + variable
	}
	return option
}
