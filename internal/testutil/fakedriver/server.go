// Package fakedriver is a database/sql driver for tests. It records every call,
// injects faults, and detects misuse: overlapping calls on a connection, use
// after close and double close. It works inside a synctest bubble.
package fakedriver

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Op is a kind of driver call.
type Op string

// The calls that a Server records, and that a Fault can intercept.
const (
	Connect   Op = "connect"
	Close     Op = "close"
	Ping      Op = "ping"
	Reset     Op = "reset"
	Validate  Op = "validate"
	Prepare   Op = "prepare"
	CloseStmt Op = "close statement"
	Exec      Op = "exec"
	Query     Op = "query"
	Next      Op = "next"
	CloseRows Op = "close rows"
	Begin     Op = "begin"
	Commit    Op = "commit"
	Rollback  Op = "rollback"
	Result    Op = "read result"
)

// Call is one driver call.
type Call struct {
	Op   Op
	Conn int // numbered from 1 in the order of dials, failed ones included
	SQL  string
	Args []driver.NamedValue
	Ctx  context.Context

	isReadOnly bool // driver.TxOptions.ReadOnly of a Begin
}

// Fault runs inside a call, and returns the call's error. It may also block or panic.
type Fault func(Call) error

// Server is a driver.Connector and the database behind it.
type Server struct {
	interfaces InterfaceSet

	mu              sync.Mutex
	faults          map[Op]Fault
	calls           []Call
	dialCount       int
	socketCount     int // being opened, open or being closed
	peakSocketCount int
	openStmtCount   int
	maxKilledID     int // connections with an ID up to this are dead
	misuse          []string
	database        *database // nil unless the server comes from NewStateful
}

// New returns a server whose connections implement the given interfaces.
func New(interfaces InterfaceSet) *Server {
	return &Server{interfaces: interfaces, faults: map[Op]Fault{}}
}

// SetFault sets the fault for one kind of call. Nil removes it.
func (s *Server) SetFault(op Op, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[op] = fault
}

// FailCalls makes every call of one kind return err.
func (s *Server) FailCalls(op Op, err error) { s.SetFault(op, func(Call) error { return err }) }

// KillAllSessions terminates the current sessions. The next round trip on each
// returns io.ErrUnexpectedEOF.
func (s *Server) KillAllSessions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxKilledID = s.dialCount
}

// GetCalls returns the calls of the given kinds so far, in order.
func (s *Server) GetCalls(ops ...Op) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return !slices.Contains(ops, c.Op) })
}

// CountCalls returns how many calls of one kind have started.
func (s *Server) CountCalls(op Op) int { return len(s.GetCalls(op)) }

// State counts a server's open resources, and lists the misuse that it has detected.
type State struct {
	Sockets, PeakSockets, Stmts int
	Misuse                      []string
}

// GetState returns the server's state.
func (s *Server) GetState() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return State{s.socketCount, s.peakSocketCount, s.openStmtCount, slices.Clone(s.misuse)}
}

// Connect implements driver.Connector.
func (s *Server) Connect(ctx context.Context) (_ driver.Conn, err error) {
	s.mu.Lock()
	s.dialCount++
	c := &conn{server: s, id: s.dialCount}
	s.socketCount++
	s.peakSocketCount = max(s.peakSocketCount, s.socketCount)
	s.mu.Unlock()
	isConnected := false
	defer func() {
		if !isConnected {
			s.addToCounter(&s.socketCount, -1)
		}
	}()
	if err := c.runCall(Call{Op: Connect, Ctx: ctx}); err != nil {
		return nil, err
	}
	isConnected = true
	return c.withInterfaces(s.interfaces), nil
}

// Driver implements driver.Connector.
func (s *Server) Driver() driver.Driver { return s }

// Open implements driver.Driver.
func (s *Server) Open(string) (driver.Conn, error) { return s.Connect(context.Background()) }

func (s *Server) addToCounter(counter *int, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*counter += delta
}

func (s *Server) recordMisuse(format string, args ...any) {
	s.misuse = append(s.misuse, fmt.Sprintf(format, args...))
}

// runCall records a call, checks it for misuse, and runs its fault. closedFlags
// points to the isClosed field of the statement or rows that receive the call, if any.
func (c *conn) runCall(call Call, closedFlags ...*bool) error {
	s := c.server
	call.Conn = c.id
	s.mu.Lock()
	if c.runningOp != "" {
		s.recordMisuse("connection %d: %s during %s", c.id, call.Op, c.runningOp)
	}
	closedFlags = append(closedFlags, &c.isClosed)
	if slices.ContainsFunc(closedFlags, func(flag *bool) bool { return *flag }) {
		s.recordMisuse("connection %d: %s after close", c.id, call.Op)
	}
	if call.Op == Close || call.Op == CloseStmt || call.Op == CloseRows {
		*closedFlags[0] = true
	}
	if call.Op == Close && s.database != nil {
		delete(s.database.sessions, c.id)
	}
	c.runningOp = call.Op
	s.calls = append(s.calls, call)
	fault, isDead := s.faults[call.Op], c.id <= s.maxKilledID
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.runningOp = ""
	}()

	if fault != nil {
		if err := fault(call); err != nil {
			return err
		}
	}
	if isDead && slices.Contains([]Op{Ping, Exec, Query, Commit, Rollback}, call.Op) {
		return io.ErrUnexpectedEOF
	}
	return s.applyCall(call)
}

// SQLError is a server's error with a SQLSTATE, as PostgreSQL's drivers return.
type SQLError string

func (e SQLError) Error() string { return "server error " + string(e) }

// SQLState returns the code.
func (e SQLError) SQLState() string { return string(e) }
