package pool

import (
	"context"
	"database/sql/driver"

	"github.com/pool/pool/internal/session"
)

// Hook initializes or cleans up a session. If it fails or panics, the connection
// is closed. It must not borrow from the pool.
type Hook func(ctx context.Context, s Session) error

// Session is a connection for the duration of one hook.
type Session struct{ handle *session.Handle }

// Exec runs a statement with bound arguments, as sql.DB.ExecContext does.
func (s Session) Exec(ctx context.Context, query string, args ...any) error {
	return session.Exec(ctx, s.handle, query, args)
}

// DriverConn returns the driver's own connection. Do not keep or close it.
func (s Session) DriverConn() (driver.Conn, error) { return DriverConn(s.handle) }

// WithConnectHook runs a hook on each new connection, within the connect
// timeout. Its error counts as the dial's. A connection serves many callers, so
// the hook's context has no caller's values.
func WithConnectHook(hook Hook) Option {
	return func(c *config) { c.addHook(&c.session.ConnectHooks, "WithConnectHook", hook) }
}

// WithBorrowHook runs a hook before each borrow, with the borrower's context. The borrower gets its error,
// wrapped. Unless sql.DB calls the pool directly, with no wrapper in between, it needs [WithSessionKey].
func WithBorrowHook(hook Hook) Option {
	return func(c *config) { c.addHook(&c.session.BorrowHooks, "WithBorrowHook", hook) }
}

// WithReturnHook runs a hook after each borrow, unless the connection is to be
// closed. Its context is the borrower's, limited by the check timeout. If that has
// already ended, the hook runs in the background with the borrower's values.
func WithReturnHook(hook Hook) Option {
	return func(c *config) { c.addHook(&c.session.ReturnHooks, "WithReturnHook", hook) }
}

// WithSessionKey has each connection record the key that its borrow hooks last ran
// for. A borrower gets an idle connection with its own key if there is one, and the
// hooks run only when the key differs. So the key must represent everything that the
// hooks read from the context, and the hooks must replace all of the previous key's
// session state. The empty key is a key like any other.
//
// Every call's key is compared with its borrow's. A sql.Conn moves to another connection for a call with
// another key, and a call that cannot move, as in a transaction, fails unsent. Under a wrapper, so does a
// call without a key on a connection that was borrowed with one.
//
// The hooks run again after a statement that may change the session, after [DriverConn], and after a
// return hook.
func WithSessionKey(key func(context.Context) string) Option {
	return func(c *config) {
		c.session.Key = key
		c.require(key != nil, "WithSessionKey(nil)", "needs a function")
	}
}

func (c *config) addHook(hooks *[]session.Hook, option string, hook Hook) {
	c.require(hook != nil, option+"(nil)", "needs a function")
	*hooks = append(*hooks, func(ctx context.Context, handle *session.Handle) error {
		return hook(ctx, Session{handle})
	})
}
