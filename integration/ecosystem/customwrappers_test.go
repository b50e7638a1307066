package ecosystem

import (
	"database/sql"
	"database/sql/driver"
	"slices"
	"testing"

	"github.com/pool/pool/internal/testutil/fakewrapper"
)

// customWrappers behave like in-house wrappers.
var customWrappers = []wrapper{
	newCustomWrapper("connects on a goroutine", fakewrapper.Config{ConnectsOnGoroutine: true}),
	newCustomWrapper("100 stack frames", fakewrapper.Config{ExtraFrames: 100}),
	newResetHidingWrapper("hides ResetSession", fakewrapper.Config{}),
	newResetHidingWrapper("hides ResetSession and Ping", fakewrapper.Config{HidesPing: true}),
	newResetHidingWrapper("hides ResetSession, connects on a goroutine", fakewrapper.Config{ConnectsOnGoroutine: true}),
	newResetHidingWrapper("hides ResetSession, calls on a goroutine", fakewrapper.Config{CallsOnGoroutine: true}),
	newResetHidingWrapper("hides ResetSession, caches statements", fakewrapper.Config{CachesStatements: true}),
}

func newCustomWrapper(name string, config fakewrapper.Config) wrapper {
	config.HidesClose = true
	return wrapper{
		name:                name,
		openDB:              func(inner driver.Connector) *sql.DB { return sql.OpenDB(config.Wrap(inner)) },
		hidesIsValid:        config.HidesIsValid,
		hidesResetSession:   config.HidesResetSession,
		connectsOnGoroutine: config.ConnectsOnGoroutine,
	}
}

func newResetHidingWrapper(name string, config fakewrapper.Config) wrapper {
	config.HidesIsValid, config.HidesResetSession = true, true
	return newCustomWrapper(name, config)
}

// forEachKnownAndCustomWrapper is forEachWrapper with customWrappers added.
func forEachKnownAndCustomWrapper(t *testing.T, test func(*testing.T, wrapper)) {
	for _, w := range slices.Concat(wrappers, customWrappers) {
		t.Run(w.name, func(t *testing.T) { test(t, w) })
	}
}
