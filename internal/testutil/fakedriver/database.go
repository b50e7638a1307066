package fakedriver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// NewStateful returns a server that also interprets the SQL statements listed in
// statements.go. Its sessions have variables, a read-only mode, locks and
// temporary tables. As on PostgreSQL, a rollback undoes all of those but the locks.
func NewStateful(interfaces InterfaceSet) *Server {
	s := New(interfaces)
	s.database = &database{sessions: map[int]*session{}}
	return s
}

// SessionState is the state of one session at one time.
type SessionState struct {
	Variables  map[string]string // includes the values from SET LOCAL
	Locks      []string          // sorted
	TempTables []string          // sorted
	IsReadOnly bool
	InTx       bool
}

// Execution is one Exec or Query call that reached a stateful server.
type Execution struct {
	Conn    int
	SQL     string       // with each ? replaced by its argument
	Session SessionState // before the statement ran
}

// GetExecutions returns the statements that a stateful server has received, in order.
func (s *Server) GetExecutions() []Execution {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.database.executions)
}

// GetCommittedRows returns the committed rows of a stateful server, in commit order.
// Each has the form "table(value)".
func (s *Server) GetCommittedRows() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.database.committedRows)
}

// GetSession returns the state of the session with the given Call.Conn, and whether it is open.
func (s *Server) GetSession(connID int) (state SessionState, isOpen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, isOpen := s.database.sessions[connID]
	if !isOpen {
		return SessionState{}, false
	}
	return session.getState(), true
}

// SetVariable sets a variable in a session without a statement.
func (s *Server) SetVariable(connID int, name, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session, isOpen := s.database.sessions[connID]; isOpen {
		session.variables[name] = value
	}
}

// AbortTx rolls back the transaction of a session from the server's side, if it has one.
func (s *Server) AbortTx(connID int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session, isOpen := s.database.sessions[connID]; isOpen {
		session.rollBack()
	}
}

// database is the data and the open sessions of a stateful server. Server.mu guards it.
type database struct {
	sessions      map[int]*session // by Call.Conn
	committedRows []string
	executions    []Execution
}

type session struct {
	database *database
	settings
	locks map[string]bool
	tx    *transaction // nil outside a transaction

	isAutocommitOff bool // an insert then begins a transaction
}

// settings is the part of a session that a rollback restores.
type settings struct {
	variables  map[string]string
	tempTables map[string]bool
	isReadOnly bool // the default for new transactions
}

func (s settings) clone() settings {
	return settings{maps.Clone(s.variables), maps.Clone(s.tempTables), s.isReadOnly}
}

type transaction struct {
	settingsAtBegin settings
	localVariables  map[string]string
	pendingRows     []string
	isReadOnly      bool
	savepoint       *savepoint // the most recent, whatever its name
}

type savepoint struct {
	settings        settings
	pendingRowCount int
}

// applyCall updates the database for a call that no fault has failed.
func (s *Server) applyCall(call Call) error {
	if s.database == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	db := s.database
	if call.Op == Connect {
		db.sessions[call.Conn] = &session{
			database: db, variables: map[string]string{}, tempTables: map[string]bool{}, locks: map[string]bool{},
		}
	}
	session, isOpen := db.sessions[call.Conn]
	if !isOpen {
		return nil
	}
	switch call.Op {
	case Begin:
		session.begin(call.isReadOnly)
	case Commit:
		session.commit()
	case Rollback:
		session.rollBack()
	case Exec, Query:
		query := strings.TrimSpace(call.SQL)
		for _, arg := range call.Args {
			query = strings.Replace(query, "?", formatLiteral(arg.Value), 1)
		}
		db.executions = append(db.executions, Execution{call.Conn, query, session.getState()})
		return session.execute(query)
	default:
	}
	return nil
}

func formatLiteral(value any) string {
	if text, ok := value.(string); ok {
		return "'" + text + "'"
	}
	return fmt.Sprint(value)
}

func (s *session) getState() SessionState {
	state := SessionState{
		Variables:  maps.Clone(s.variables),
		Locks:      slices.Sorted(maps.Keys(s.locks)),
		TempTables: slices.Sorted(maps.Keys(s.tempTables)),
		IsReadOnly: s.refusesWrites(),
		InTx:       s.tx != nil,
	}
	if s.tx != nil {
		maps.Copy(state.Variables, s.tx.localVariables)
	}
	return state
}

func (s *session) refusesWrites() bool {
	if s.tx != nil {
		return s.tx.isReadOnly
	}
	return s.isReadOnly
}

// begin has no effect inside a transaction, as on PostgreSQL.
func (s *session) begin(isReadOnly bool) {
	if s.tx == nil {
		s.tx = &transaction{
			settingsAtBegin: s.clone(),
			localVariables:  map[string]string{},
			isReadOnly:      isReadOnly || s.isReadOnly,
		}
	}
}

func (s *session) commit() {
	if s.tx != nil {
		s.database.committedRows = append(s.database.committedRows, s.tx.pendingRows...)
		s.tx = nil
	}
}

func (s *session) rollBack() {
	if s.tx != nil {
		s.settings, s.tx = s.tx.settingsAtBegin, nil
	}
}
