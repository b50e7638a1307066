// Package logging writes a pool's log, and turns panics in driver and user code into errors.
package logging

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"

	"github.com/pool/pool/internal/clock"
)

// Logger is one pool's log.
type Logger struct {
	To    *slog.Logger // nil means slog.Default
	Clock clock.Clock
	Name  string // if not empty, the attribute "pool" of every line

	incidents incidents
}

// Log writes one line.
func (l *Logger) Log(level slog.Level, message string, attrs ...slog.Attr) {
	// A panic in the slog handler cannot be logged, and must not crash the process from one of the pool's
	// goroutines.
	defer func() { _ = recover() }()
	if l.Name != "" {
		attrs = append([]slog.Attr{slog.String("pool", l.Name)}, attrs...)
	}
	cmp.Or(l.To, slog.Default()).LogAttrs(context.Background(), level, message, attrs...)
}

var panicIncident = IncidentKind{EndMessage: "pool: panics have ended", CountKey: "panics"}

// PanicError is a panic in a driver's or a user's code that the pool called.
type PanicError struct{ Call, Value string }

func (e *PanicError) Error() string { return fmt.Sprintf("pool: %s panicked: %s", e.Call, e.Value) }

// CallWithRecover calls f, and logs and returns a panic as a *PanicError that names call. Call it
// directly: through an interface or a func value, f would escape to the heap.
func (l *Logger) CallWithRecover(call string, f func() error) (err error) {
	defer func() {
		value := recover()
		if value == nil {
			return
		}
		err = &PanicError{call, fmt.Sprint(value)}
		isFirst := l.RecordEvent(panicIncident, l.Clock.Now())
		if !isFirst {
			return
		}
		// Only a runtime error is logged in full. Any other value could hold a password or a query argument.
		description := fmt.Sprintf("a value of type %T", value)
		if runtimeErr, ok := value.(runtime.Error); ok {
			description = runtimeErr.Error()
		}
		l.Log(slog.LevelError, "pool: recovered from a panic",
			slog.String("call", call), slog.String("panic", description), slog.String("stack", string(debug.Stack())))
	}()
	return f()
}
