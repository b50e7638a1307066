package pool

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pool/pool/internal/env"
)

// Option configures a pool. Of two that set the same thing, the later wins.
type Option func(*config)

// ReuseOrder selects which idle connection is borrowed next.
type ReuseOrder int

const (
	// LIFO reuses the most recently returned connection, so that surplus ones can time out.
	LIFO ReuseOrder = iota
	// FIFO reuses the connection that has been idle longest, so that all share the load.
	FIFO
)

// WithMaxSize limits the physical connections, counting those being opened or closed. The pool then has a
// fixed size, unless [WithAdaptiveSize] is also given. Without WithMaxSize, it is adaptive up to 50.
func WithMaxSize(n int) Option { return func(c *config) { c.maxSize = newOptional(n) } }

// WithAdaptiveSize makes the limit on active connections follow the load, between min(10, n) and the max
// size n. It is the default without [WithMaxSize]. The limit rises while callers wait and that raises
// throughput, or while the holders are blocked outside the driver, as with nested queries. It falls when
// more connections only add latency, and stays at or above the min size. A caller that [WithMaxWait] or
// [WithMaxWaiters] would reject below the max size raises the limit instead. Stats.SizeLimit shows it.
func WithAdaptiveSize() Option { return func(c *config) { c.isAdaptive = newOptional(true) } }

// WithInitialSize opens n connections in the background at construction.
func WithInitialSize(n int) Option { return func(c *config) { c.initialSize = n } }

// WithMinSize stops idle eviction at n connections, and refills the pool to n.
func WithMinSize(n int) Option { return func(c *config) { c.minSize = n } }

// WithIdleTimeout closes a connection that has not been borrowed for d; 0 disables it. The default is 10
// minutes on a known network driver, and 0 on an embedded or unknown one, whose data may live in the
// connection. The default does not apply to the two most recently returned connections with session state,
// such as a SET or a BEGIN sent as SQL.
//
// The default is shorter for surplus connections, so that other processes get sessions: 1 minute beyond the
// ten most recently returned, and 3 seconds beyond two after the server has refused a login for its session
// limit. An explicit d applies to every connection.
func WithIdleTimeout(d time.Duration) Option {
	return func(c *config) { c.idleTimeout = newOptional(d) }
}

// WithMaxLifetime stops a connection older than d from being borrowed; 0 disables it. Each one is closed
// at its own time in the last quarter of d, so that they are not replaced together. The default is 30
// minutes, with the same exceptions as that of [WithIdleTimeout], and is extended while dials fail.
func WithMaxLifetime(d time.Duration) Option {
	return func(c *config) { c.maxLifetime = newOptional(d) }
}

// WithMaxWait limits how long a caller waits at a full pool before it gets [ErrLimitReached]. With 0 it
// fails at once, but still waits for a dial if a slot is free. With a negative d only the context ends the
// wait. By default a caller waits until its context's deadline or, without one, until no connection has
// been returned for 30 seconds.
func WithMaxWait(d time.Duration) Option { return func(c *config) { c.maxWait = newOptional(d) } }

// WithMaxWaiters lets n callers wait at a full pool. Further ones get [ErrLimitReached] at once, so with 0
// all do. By default there is no limit.
func WithMaxWaiters(n int) Option { return func(c *config) { c.maxWaiters = n } }

// WithBackgroundLimit limits the connections that all callers marked by [Background] hold together. The
// default is three quarters of the current size limit, and at least 1.
func WithBackgroundLimit(n int) Option { return func(c *config) { c.backgroundLimit = newOptional(n) } }

// WithReuseOrder sets which idle connection is borrowed next. The default is [LIFO].
func WithReuseOrder(order ReuseOrder) Option { return func(c *config) { c.order = order } }

// WithConnectTimeout bounds one dial, with its connect hooks, and 0 sets no bound.
// The default is 30 seconds, or longer while a caller with a later deadline waits.
// A dial may try several hosts. To bound each, use the DSN's own setting, such as connect_timeout.
func WithConnectTimeout(d time.Duration) Option {
	return func(c *config) { c.connectTimeout = newOptional(d) }
}

// WithCheckAfter checks a connection that has been idle for longer than d before it is borrowed. The
// default is 1 second. With 0, only a connection that may be dead is checked.
func WithCheckAfter(d time.Duration) Option { return func(c *config) { c.checkAfter = d } }

// WithCheckTimeout bounds one health check or close, and the context of the return hooks; 0 disables it.
// The default is 5 seconds.
func WithCheckTimeout(d time.Duration) Option {
	return func(c *config) { c.checkTimeout = d }
}

// WithCheckQuery makes every health check run query instead of the driver's Ping, and any error then
// closes the connection. Use it for a server that can answer pings while it fails queries, or under a
// wrapper that hides Ping. A connection in a transaction begun by SQL is still pinged.
func WithCheckQuery(query string) Option {
	return func(c *config) {
		c.session.CheckQuery = query
		c.require(strings.TrimSpace(query) != "", fmt.Sprintf("WithCheckQuery(%q)", query), "needs a query")
	}
}

// WithKeepalive checks each idle connection every d. A check does not count as
// use. The default, 0, sends none.
func WithKeepalive(d time.Duration) Option { return func(c *config) { c.keepalive = d } }

// WithStatementCache caches up to n prepared statements on each connection between the uses of a sql.Stmt.
// By default it is 200 on Oracle, and elsewhere 512 plus as many as open sql.Stmts need. With 0,
// every use prepares the statement again.
func WithStatementCache(n int) Option { return func(c *config) { c.statementCache = newOptional(n) } }

// WithAutoPrepare runs ad hoc statements that have arguments through the statement cache, in which they
// may use 32 entries. That saves a round trip on lib/pq, MySQL and go-ora, and the parse on SQLite. On
// other drivers it does nothing. It gives wrong results on lib/pq behind PgBouncer in transaction mode,
// and may miss another client's change to a column's type for up to a minute.
func WithAutoPrepare() Option { return func(c *config) { c.session.AutoPrepare = true } }

// WithDriverName names the driver beneath a wrapper that hides its type, such as "pgx", "postgres",
// "mysql", "oracle", "sqlserver" or "sqlite". The pool then classifies that driver's errors, and uses its
// defaults. An unwrapped driver is detected without this option.
func WithDriverName(name string) Option { return func(c *config) { c.driverName = newOptional(name) } }

// WithLeakThreshold logs, with the borrower's stack, a connection held for longer than d, and logs again
// when it is returned. It is logged as a possible leak only when it has run no statement and read no row
// for d, and is never reclaimed. The default, 0, logs nothing and records no stacks.
func WithLeakThreshold(d time.Duration) Option { return func(c *config) { c.leakThreshold = d } }

// WithName identifies the pool on the debug page, and in the attribute "pool" of every log line.
func WithName(name string) Option { return func(c *config) { c.name = name } }

// WithLogger sets the logger for events that an operator should act on. The default is [slog.Default]. To
// disable logging, use [slog.DiscardHandler].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) {
		c.logger = logger
		c.require(logger != nil, "WithLogger(nil)", "needs a logger")
	}
}

// WithEnv reads options from the environment: PREFIX_MAX_SIZE for
// [WithMaxSize], PREFIX_IDLE_TIMEOUT for [WithIdleTimeout], and so on for every
// option that takes a number, a duration, a string or a [ReuseOrder]. PREFIX_AUTO_PREPARE
// and PREFIX_ADAPTIVE_SIZE are booleans. If the latter is false, the size is fixed, by
// default at 10. Other variables with the prefix are ignored.
//
// Surrounding spaces are ignored, as is letter case except in PREFIX_NAME and
// PREFIX_CHECK_QUERY. An empty value is unset, and a duration needs a unit. Pass WithEnv
// last to let the environment override the code.
func WithEnv(prefix string) Option {
	if prefix != "" {
		prefix = strings.TrimSuffix(prefix, "_") + "_"
	}
	durationOrOff := env.DurationOr("off", 0)
	return func(c *config) {
		e := environment{c, prefix}
		readVariable(e, "MAX_SIZE", "WithMaxSize", env.Count, WithMaxSize)
		readVariable(e, "ADAPTIVE_SIZE", "WithAdaptiveSize", env.Switch, func(isOn bool) Option {
			return func(c *config) { c.isAdaptive = newOptional(isOn) }
		})
		readVariable(e, "INITIAL_SIZE", "WithInitialSize", env.Count, WithInitialSize)
		readVariable(e, "MIN_SIZE", "WithMinSize", env.Count, WithMinSize)
		readVariable(e, "IDLE_TIMEOUT", "WithIdleTimeout", durationOrOff, WithIdleTimeout)
		readVariable(e, "MAX_LIFETIME", "WithMaxLifetime", durationOrOff, WithMaxLifetime)
		readVariable(e, "MAX_WAIT", "WithMaxWait", env.DurationOr("-1", -1), WithMaxWait)
		readVariable(e, "MAX_WAITERS", "WithMaxWaiters", env.Count, WithMaxWaiters)
		readVariable(e, "BACKGROUND_LIMIT", "WithBackgroundLimit", env.Count, WithBackgroundLimit)
		readVariable(e, "REUSE_ORDER", "WithReuseOrder", parseOrder, WithReuseOrder)
		readVariable(e, "CONNECT_TIMEOUT", "WithConnectTimeout", env.Duration, WithConnectTimeout)
		readVariable(e, "CHECK_AFTER", "WithCheckAfter", durationOrOff, WithCheckAfter)
		readVariable(e, "CHECK_TIMEOUT", "WithCheckTimeout", env.Duration, WithCheckTimeout)
		readVariable(e, "KEEPALIVE", "WithKeepalive", durationOrOff, WithKeepalive)
		readVariable(e, "STATEMENT_CACHE", "WithStatementCache", env.Count, WithStatementCache)
		readVariable(e, "LEAK_THRESHOLD", "WithLeakThreshold", durationOrOff, WithLeakThreshold)
		readVariable(e, "CHECK_QUERY", "WithCheckQuery", env.Verbatim, WithCheckQuery)
		readVariable(e, "NAME", "WithName", env.Verbatim, WithName)
		readVariable(e, "DRIVER_NAME", "WithDriverName", env.Text, WithDriverName)
		readVariable(e, "AUTO_PREPARE", "WithAutoPrepare", env.Switch, func(on bool) Option {
			return func(c *config) { c.session.AutoPrepare = on }
		})
	}
}

type environment struct {
	config *config
	prefix string
}

// readVariable applies option to the value of the variable e.prefix+name, if that is set.
func readVariable[T setting](
	e environment, name, optionName string, parse func(string) (T, error), option func(T) Option,
) {
	c := e.config
	value, ok, err := env.Read(e.prefix+name, parse)
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("pool: %w", err))
	}
	if ok {
		option(value)(c)
		c.variables[formatOption(optionName, value)] = e.prefix + name
	}
}

func parseOrder(text string) (ReuseOrder, error) {
	if order, ok := map[string]ReuseOrder{"lifo": LIFO, "fifo": FIFO}[text]; ok {
		return order, nil
	}
	return 0, errors.New("must be LIFO or FIFO")
}
