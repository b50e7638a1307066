package differential_test

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/pool/pool"
	fake "github.com/pool/pool/internal/testutil/fakedriver"
	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// config describes the driver, the pool, and the layers above the pool.
type config struct {
	Interfaces     fake.InterfaceSet
	DriverName     string // for WithDriverName; empty for an unknown driver
	MaxSize        int    // 0 for the default
	InitialSize    int
	StatementCache int // -1 for the default
	AutoPrepare    bool
	Hooks          hookMode
	HasWrapper     bool
	Wrapper        fakewrapper.Config
	Setters        dbSetters
}

// hookMode is how the pool sets tenantVariable for each borrower.
type hookMode string

const (
	noHooks        hookMode = ""
	borrowHook     hookMode = "borrow hook"
	bothHooks      hookMode = "borrow and return hooks"
	sessionKeyHook hookMode = "borrow hook with a session key"
	// sessionKeyAndReturnHook replaces bothHooks under a wrapper, as sessionKeyHook replaces borrowHook.
	sessionKeyAndReturnHook hookMode = "borrow and return hooks with a session key"
	// wrapperHook uses no hook of the pool. The wrapper sets the tenant before each ad hoc statement.
	wrapperHook hookMode = "wrapper's own statement"
	// driverResetHook uses no hook of the pool. The driver's ResetSession sets the tenant, as with pgx's
	// OptionResetSession.
	driverResetHook hookMode = "driver's ResetSession"
)

func (m hookMode) hasKey() bool { return m == sessionKeyHook || m == sessionKeyAndReturnHook }

// dbSetters holds the limits that an application has left on its sql.DB. The zero value calls no setter.
type dbSetters struct {
	IsSet            bool
	MaxOpen, MaxIdle int
	MaxLifetime      time.Duration
}

func drawConfig(t *rapid.T, hookModes ...hookMode) config {
	c := config{
		Interfaces:     rapid.SampledFrom(fake.InterfaceSets).Draw(t, "interfaces"),
		DriverName:     rapid.SampledFrom([]string{"postgres", "mysql", "oracle", "pgx", ""}).Draw(t, "driver"),
		MaxSize:        rapid.SampledFrom([]int{0, 1, 3}).Draw(t, "max size"),
		StatementCache: rapid.SampledFrom([]int{-1, 1, 0}).Draw(t, "statement cache"),
		AutoPrepare:    rapid.SampledFrom([]bool{false, false, true}).Draw(t, "auto-prepare"),
		Hooks:          rapid.SampledFrom(hookModes).Draw(t, "hooks"),
		Setters:        drawSetters(t),
	}
	c.HasWrapper = rapid.IntRange(0, 3).Draw(t, "wrapper") > 0 || c.Hooks == wrapperHook
	if c.HasWrapper {
		c.Wrapper = drawWrapperConfig(t)
		keyedModes := map[hookMode]hookMode{borrowHook: sessionKeyHook, bothHooks: sessionKeyAndReturnHook}
		c.Hooks = cmp.Or(keyedModes[c.Hooks], c.Hooks)
	}
	if c.MaxSize != 1 {
		c.InitialSize = rapid.SampledFrom([]int{0, 3}).Draw(t, "initial size")
	}
	return c
}

func drawWrapperConfig(t *rapid.T) fakewrapper.Config {
	return fakewrapper.Config{
		HidesIsValid:        rapid.Bool().Draw(t, "hides IsValid"),
		HidesResetSession:   rapid.Bool().Draw(t, "hides ResetSession"),
		HidesPing:           rapid.Bool().Draw(t, "hides Ping"),
		HidesClose:          rapid.Bool().Draw(t, "hides Close"),
		ConnectsOnGoroutine: drawRarely(t, "connects on a goroutine"),
		ExtraFrames:         rapid.SampledFrom([]int{0, 0, 100}).Draw(t, "extra frames"),
	}
}

func drawRarely(t *rapid.T, label string) bool { return rapid.IntRange(0, 3).Draw(t, label) == 3 }

func drawSetters(t *rapid.T) dbSetters {
	if !rapid.Bool().Draw(t, "setters") {
		return dbSetters{}
	}
	return dbSetters{
		IsSet:       true,
		MaxOpen:     rapid.SampledFrom([]int{0, 2, 100}).Draw(t, "SetMaxOpenConns"),
		MaxIdle:     rapid.SampledFrom([]int{2, 0, 100}).Draw(t, "SetMaxIdleConns"),
		MaxLifetime: rapid.SampledFrom([]time.Duration{0, 7 * time.Minute}).Draw(t, "SetConnMaxLifetime"),
	}
}

// pooledDB is a sql.DB with the layers of a config beneath it.
type pooledDB struct {
	*sql.DB
	pool    *pool.Connector
	wrapper *fakewrapper.Wrapper
}

func (c config) openPooledDB(inner driver.Connector) pooledDB {
	options := []pool.Option{pool.WithLogger(slog.New(slog.DiscardHandler)), pool.WithInitialSize(c.InitialSize)}
	if c.DriverName != "" {
		options = append(options, pool.WithDriverName(c.DriverName))
	}
	if c.MaxSize > 0 {
		// WithMaxWait keeps callers with a long deadline from waiting for connections that closed sql.Conns retain.
		options = append(options, pool.WithMaxSize(c.MaxSize), pool.WithMaxWait(time.Minute))
	}
	if c.StatementCache >= 0 {
		options = append(options, pool.WithStatementCache(c.StatementCache))
	}
	if c.AutoPrepare {
		options = append(options, pool.WithAutoPrepare())
	}
	p := pool.NewConnector(inner, append(c.Hooks.getOptions(), options...)...)
	w := &fakewrapper.Wrapper{Connector: p, Config: c.Wrapper}
	if c.Hooks == wrapperHook {
		w.Config.BeforeStatement = func(ctx context.Context, conn driver.ExecerContext) error {
			_, err := conn.ExecContext(ctx, "SELECT set_tenant('"+getTenant(ctx)+"')", nil)
			return err
		}
	}
	var connector driver.Connector = p
	if c.HasWrapper {
		connector = w.GetConnector()
	}
	db := sql.OpenDB(connector)
	if c.Setters.IsSet {
		db.SetMaxOpenConns(c.Setters.MaxOpen)
		db.SetMaxIdleConns(c.Setters.MaxIdle)
		db.SetConnMaxLifetime(c.Setters.MaxLifetime)
	}
	return pooledDB{db, p, w}
}

const (
	tenantVariable = "app.tenant"
	hookSQLPrefix  = "SELECT set_config('" + tenantVariable + "', "
)

func (m hookMode) getOptions() []pool.Option {
	setTenant := pool.WithBorrowHook(func(ctx context.Context, s pool.Session) error {
		return s.Exec(ctx, hookSQLPrefix+"?, false)", getTenant(ctx))
	})
	clearTenant := pool.WithReturnHook(func(ctx context.Context, s pool.Session) error {
		return s.Exec(ctx, hookSQLPrefix+"'', false)")
	})
	return map[hookMode][]pool.Option{
		borrowHook:              {setTenant},
		bothHooks:               {setTenant, clearTenant},
		sessionKeyHook:          {setTenant, pool.WithSessionKey(getTenant)},
		sessionKeyAndReturnHook: {setTenant, clearTenant, pool.WithSessionKey(getTenant)},
	}[m]
}

// formatFields formats the non-zero fields of a struct, to keep failure messages short.
func formatFields(value any) string {
	var fields []string
	for field, v := range reflect.ValueOf(value).Fields() {
		switch {
		case v.IsZero(), v.Kind() == reflect.Map && v.Len() == 0:
		case v.Kind() == reflect.Struct:
			fields = append(fields, field.Name+":"+formatFields(v.Interface()))
		case v.Kind() == reflect.Bool:
			fields = append(fields, field.Name)
		default:
			fields = append(fields, fmt.Sprintf("%s:%v", field.Name, v))
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}
