package pool

import (
	"cmp"
	"database/sql/driver"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/pool/pool/internal/dialect"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/internal/redact"
	"github.com/pool/pool/internal/stmtcache"
)

func init() {
	inspect.Describe = func(c driver.Connector) inspect.Description { return c.(*Connector).describe() }
}

func (c *Connector) describe() inspect.Description {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return inspect.Description{Name: p.cfg.name, Options: p.listOptionsLocked(), LeakThreshold: p.cfg.leakThreshold}
}

// listOptionsLocked resolves the defaults, some of which depend on the driver.
func (p *pool) listOptionsLocked() []inspect.Option {
	cfg, driverDialect := &p.cfg, p.dials.dialect
	idleTimeout, maxLifetime := time.Duration(0), time.Duration(0)
	if driverDialect.Deployment == dialect.Networked {
		idleTimeout, maxLifetime = defaultIdleTimeout, defaultMaxLifetime
	}
	statementCache := cfg.statementCache.or(cmp.Or(driverDialect.StatementCache, stmtcache.DefaultCapacity))
	if driverDialect.PrepareOpensBatch {
		statementCache = 0
	}
	var options []inspect.Option
	add := func(name, value string) { options = append(options, inspect.Option{Name: name, Value: value}) }
	add("WithMaxSize", strconv.Itoa(p.maxSize))
	add("WithAdaptiveSize", selectText(cfg.isAdaptive.value, "on", "off"))
	add("WithMinSize", strconv.Itoa(cfg.minSize))
	add("WithInitialSize", strconv.Itoa(cfg.initialSize))
	add("WithBackgroundLimit", strconv.Itoa(p.backgroundLimitLocked()))
	add("WithMaxWait", formatMaxWait(cfg.maxWait))
	add("WithMaxWaiters", selectText(cfg.maxWaiters == math.MaxInt, "unlimited", strconv.Itoa(cfg.maxWaiters)))
	add("WithIdleTimeout", formatTimeout(cfg.idleTimeout.or(idleTimeout)))
	add("WithMaxLifetime", formatTimeout(cfg.maxLifetime.or(maxLifetime)))
	add("WithConnectTimeout", formatTimeout(cfg.connectTimeout.or(defaultConnectTimeout)))
	add("WithCheckAfter", formatTimeout(cfg.checkAfter))
	add("WithCheckTimeout", formatTimeout(cfg.checkTimeout))
	add("WithCheckQuery", cmp.Or(redact.SQL(cfg.session.CheckQuery), "off"))
	add("WithKeepalive", formatTimeout(cfg.keepalive))
	add("WithLeakThreshold", formatTimeout(cfg.leakThreshold))
	add("WithReuseOrder", selectText(cfg.order == FIFO, "FIFO", "LIFO"))
	add("WithStatementCache", strconv.Itoa(statementCache))
	add("WithAutoPrepare", selectText(cfg.session.AutoPrepare, "on", "off"))
	add("WithDriverName", cmp.Or(driverDialect.GetName(), "unknown"))
	add("WithConnectHook", formatHookCount(len(cfg.session.ConnectHooks)))
	add("WithBorrowHook", formatHookCount(len(cfg.session.BorrowHooks)))
	add("WithReturnHook", formatHookCount(len(cfg.session.ReturnHooks)))
	add("WithSessionKey", selectText(cfg.session.Key != nil, "on", "off"))
	return options
}

func selectText(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}

func formatTimeout(d time.Duration) string { return selectText(d == 0, "off", d.String()) }

func formatHookCount(count int) string { return selectText(count == 0, "none", strconv.Itoa(count)) }

func formatMaxWait(maxWait optional[time.Duration]) string {
	if !maxWait.isSet {
		return fmt.Sprintf("the caller's deadline, or %v with no return", defaultMaxWait)
	}
	return selectText(maxWait.value < 0, "unlimited", maxWait.value.String())
}
