package oracletest

import (
	"regexp"
	"slices"
	"strings"
)

// The built-in queries, besides [Echo]. Any other query without a handler fails
// with ORA-00942. A statement that is not a query succeeds.
const (
	// EmployeesQuery returns [Employees], numbered from 1.
	EmployeesQuery = "select ID, NAME from EMPLOYEE"
	// SessionQuery returns the session's ID.
	SessionQuery = "select sys_context('USERENV', 'SID') from dual"
	// ArgumentQuery returns its argument.
	ArgumentQuery = "select :1 from dual"
)

// Employees returns the names in the EMPLOYEE table.
func Employees() []string { return []string{"Smith", "Allen", "Ward", "Müller"} }

// Echo returns a query whose only value is word, so that a test can identify the
// query that produced a row.
func Echo(word string) string { return "select '" + word + "' from dual" }

var echoPattern = regexp.MustCompile(`^select '([^']*)' from dual$`)

// Result is the outcome of a statement.
type Result struct {
	Code         int      // an ORA code, if it fails
	Columns      []string // set for a query; the first row gives their types
	Rows         [][]Value
	RowsAffected int
	Out          map[int]Value // output arguments, by zero-based index
}

type route struct {
	fragment string
	handler  func(Statement) Result
}

// Handle registers handler for the statements that contain fragment. The handler
// added last is tried first, and sessions may call it concurrently.
func (s *Server) Handle(fragment string, handler func(Statement) Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes = append(s.routes, route{fragment, handler})
}

func (s *Server) getResult(statement Statement) Result {
	s.mu.Lock()
	routes := s.routes
	s.mu.Unlock()
	for _, r := range slices.Backward(routes) {
		if strings.Contains(statement.Text, r.fragment) {
			return r.handler(statement)
		}
	}
	return getBuiltInResult(statement)
}

func getBuiltInResult(statement Statement) Result {
	switch echo := echoPattern.FindStringSubmatch(statement.Text); {
	case statement.Text == EmployeesQuery:
		table := Result{Columns: []string{"ID", "NAME"}}
		for i, name := range Employees() {
			table.Rows = append(table.Rows, []Value{Number(int64(i + 1)), Text(name)})
		}
		return table
	case statement.Text == SessionQuery:
		return OneValue(Number(int64(statement.Session)))
	case statement.Text == ArgumentQuery && len(statement.Args) == 1:
		return OneValue(statement.Args[0])
	case echo != nil:
		return OneValue(Text(echo[1]))
	case strings.HasPrefix(strings.ToLower(statement.Text), "select"):
		return Result{Code: codeNoSuchTable}
	}
	return Result{RowsAffected: 1}
}

// OneValue returns a result of one row and one column.
func OneValue(v Value) Result {
	return Result{Columns: []string{"VALUE"}, Rows: [][]Value{{v}}}
}
