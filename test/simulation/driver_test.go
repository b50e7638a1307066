package simulation

import (
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/pool/pool/internal/testutil/fakedriver"
)

// driverModel describes the behaviour of one driver.
type driverModel struct {
	name string // for pool.WithDriverName; empty if the pool is not told

	ignoresContext      bool // no call can be cancelled
	cancelsByRoundTrip  bool // cancellation needs a responsive server
	survivesCancel      bool
	reportsValidity     bool // IsValid is false for a broken connection
	pingsOnReset        bool // after a second without a reset
	checksSocketOnReset bool // it detects a closed socket without a round trip
	closesOnReadOnly    bool // a refused write closes the connection and gives ErrBadConn

	errConnLost, errLoginRefused, errTooManySessions, errReadOnly error
}

// serverError is an error that can be classified only by its message.
type serverError string

func (a serverError) Error() string { return string(a) }

var (
	errUnreachable = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errTimedOut    = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ETIMEDOUT}

	pgx = driverModel{
		name: "pgx", pingsOnReset: true, errConnLost: io.ErrUnexpectedEOF,
		errLoginRefused: fakedriver.SQLError("28P01"), errTooManySessions: fakedriver.SQLError("53300"),
		errReadOnly: fakedriver.SQLError("25006"),
	}
	pq = driverModel{
		name: "postgres", cancelsByRoundTrip: true, reportsValidity: true, errConnLost: driver.ErrBadConn,
		errLoginRefused: pgx.errLoginRefused, errTooManySessions: pgx.errTooManySessions, errReadOnly: pgx.errReadOnly,
	}
	mysql = driverModel{
		name: "mysql", reportsValidity: true, checksSocketOnReset: true, errConnLost: errors.New("invalid connection"),
		errLoginRefused:    serverError("Error 1045 (28000): Access denied for user 'app'"),
		errTooManySessions: serverError("Error 1040 (08004): Too many connections"),
		errReadOnly:        serverError("Error 1290 (HY000): The MySQL server is running with the --read-only option"),
	}
	oracle = driverModel{
		name: "oracle", cancelsByRoundTrip: true, survivesCancel: true, errConnLost: io.EOF,
		errLoginRefused:    serverError("ORA-01017: invalid username/password; logon denied"),
		errTooManySessions: serverError("ORA-00018: maximum number of sessions exceeded"),
		errReadOnly:        serverError("ORA-16000: database open for read-only access"),
	}
	unknown = driverModel{
		ignoresContext: true, errConnLost: driver.ErrBadConn,
		errLoginRefused: pgx.errLoginRefused, errTooManySessions: pgx.errTooManySessions, errReadOnly: pgx.errReadOnly,
	}

	driverModels = []driverModel{pgx, pq, mysql, oracle, unknown}
)

// blocksOnUnresponsiveServer reports whether a query to an unresponsive server outlives its context.
// No pool can reclaim such a connection, so there is nothing to compare.
func (f driverModel) blocksOnUnresponsiveServer() bool {
	return f.ignoresContext || f.cancelsByRoundTrip
}

func (f driverModel) String() string {
	if f.name == "" {
		return "unknown"
	}
	return f.name
}

func runForDrivers(t *testing.T, driverModels []driverModel, test func(*testing.T, driverModel)) {
	for _, f := range driverModels {
		t.Run(f.String(), func(t *testing.T) { test(t, f) })
	}
}
