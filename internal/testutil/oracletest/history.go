package oracletest

import "slices"

// Statement is one execution of a statement.
type Statement struct {
	Session int
	Text    string
	Args    []Value
	Parsed  bool // Text was sent, as for the first execution of a cursor
}

// Counts holds the number of requests that a server has received, by type.
type Counts struct {
	Connects int // handshakes with the listener, accepted or not
	Logins   int // login attempts, accepted or not
	Breaks   int // cancels, which get no reply of their own
	Faulted  int // calls that a [Fault] handled; no other field counts them

	// Round trips after logon.
	Parses       int // first executions of a cursor
	Reruns       int // later executions
	CursorCloses int
	Pings        int
	Commits      int
	Rollbacks    int
}

// RoundTrips returns the number of calls between logon and logoff.
func (c Counts) RoundTrips() int {
	return c.Parses + c.Reruns + c.CursorCloses + c.Pings + c.Commits + c.Rollbacks
}

// Counts returns the counts since the server started.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Statements returns every executed statement, oldest first.
func (s *Server) Statements() []Statement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.statements)
}

// Sessions returns the sessions that are logged on, oldest first.
func (s *Server) Sessions() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.sessions), func(session *Session) bool { return session.ended })
}

// Statements returns the statements executed in this session, oldest first.
func (s *Session) Statements() []Statement {
	return slices.DeleteFunc(s.server.Statements(), func(statement Statement) bool { return statement.Session != s.id })
}

func (s *Server) updateCounts(update func(*Counts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(&s.counts)
}

func (s *Server) recordStatement(statement Statement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.statements = append(s.statements, statement)
	if statement.Parsed {
		s.counts.Parses++
	} else {
		s.counts.Reruns++
	}
}
