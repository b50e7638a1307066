package session

import (
	"database/sql/driver"
	"reflect"

	"github.com/pool/pool/internal/drivercall"
)

// CheckNamedValue converts an argument of an ad hoc call. It leaves that to the
// call itself if the handle may not have the call's session yet, or if the driver
// lacks ad hoc calls: its statement's checker must then see each argument exactly once.
func (h *Handle) CheckNamedValue(arg *driver.NamedValue) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.session
	h.hasRawArgs = h.maySwitchSession() || !s.caps.canExec || !s.caps.canQuery
	if h.hasRawArgs {
		return nil
	}
	return h.checkArg(nil, arg)
}

// checkArg also applies database/sql's default conversion, so that a panic in a
// driver.Valuer passes through the handle, which then returns the session.
func (h *Handle) checkArg(stmt driver.Stmt, arg *driver.NamedValue) (err error) {
	h.isConverting = true
	defer func() {
		if h.isConverting {
			h.handlePanic()
		}
	}()
	err = drivercall.Check(h.session.conn, stmt, arg)
	if drivercall.Skipped(err) {
		if _, callsUserCode := arg.Value.(driver.Valuer); callsUserCode || isPointer(arg.Value) {
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
	}
	h.isConverting = false
	return err
}

func isPointer(value driver.Value) bool { return reflect.ValueOf(value).Kind() == reflect.Pointer }

// convertArgs converts the arguments that CheckNamedValue has left. stmt is nil for an ad hoc call.
func (h *Handle) convertArgs(stmt driver.Stmt, args []driver.NamedValue) ([]driver.NamedValue, error) {
	h.isConverting = true
	args, err := drivercall.Convert(h.session.conn, stmt, args)
	h.isConverting = false
	return args, err
}
