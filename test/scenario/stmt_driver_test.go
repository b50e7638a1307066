package scenario_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// statementQuirks is what a stmtServer's statements keep or hold, after real drivers.
type statementQuirks struct {
	keepsDatabase     bool // a statement uses the database in which it was parsed
	parsesAtExecution bool
	keepsNumberType   bool // after a number, a statement converts every argument to one
	runsScript        bool // Prepare executes all but the last statement
	holdsObjects      bool // an open statement blocks DROP, and holds its database link once executed
}

// quirksByDriver is by the name for WithDriverName. The empty name is an unknown driver.
var quirksByDriver = map[string]statementQuirks{
	"mysql":  {keepsDatabase: true, keepsNumberType: true},
	"oracle": {keepsDatabase: true, parsesAtExecution: true, holdsObjects: true},
	"duckdb": {runsScript: true},
	"":       {keepsDatabase: true, holdsObjects: true},
}

// maxOpenLinks is Oracle's default for OPEN_LINKS.
const maxOpenLinks = 4

var (
	errTooManyLinks = errors.New("ORA-02020: too many database links in use")
	errObjectInUse  = errors.New("object is in use")
)

// stmtServer is a fake driver that logs what each statement did, and in which database.
type stmtServer struct {
	statementQuirks

	mu        sync.Mutex
	openStmts []*serverStmt
	log       []string
}

func (s *stmtServer) Driver() driver.Driver { return nil }

func (s *stmtServer) Connect(context.Context) (driver.Conn, error) {
	return &serverConn{server: s, database: "main"}, nil
}

func (s *stmtServer) takeLog() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.log
	s.log = nil
	return log
}

type serverConn struct {
	server   *stmtServer
	database string
}

func (c *serverConn) Begin() (driver.Tx, error) { return c, nil }
func (c *serverConn) Commit() error             { return nil }
func (c *serverConn) Rollback() error           { return nil }
func (c *serverConn) Close() error              { return nil }

func (c *serverConn) Prepare(query string) (driver.Stmt, error) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	stmt := &serverStmt{conn: c, query: query}
	if first, last, isScript := strings.Cut(query, "; "); isScript && c.server.runsScript {
		c.server.log = append(c.server.log, first)
		stmt.query = last
	}
	if !c.server.parsesAtExecution {
		stmt.database = c.database
	}
	c.server.openStmts = append(c.server.openStmts, stmt)
	return stmt, nil
}

func (c *serverConn) countOpenLinksExcept(excluded string) int {
	links := map[string]bool{}
	for _, stmt := range c.server.openStmts {
		if stmt.conn == c && stmt.link != "" && stmt.link != excluded {
			links[stmt.link] = true
		}
	}
	return len(links)
}

// serverStmt understands "use NAME" and "drop table NAME". It logs any other query, which ends in its table.
type serverStmt struct {
	conn      *serverConn
	query     string
	database  string // empty until it is parsed
	link      string
	hadNumber bool
}

func (s *serverStmt) NumInput() int { return -1 }

func (s *serverStmt) Query([]driver.Value) (driver.Rows, error) { return nil, errors.ErrUnsupported }

func (s *serverStmt) Close() error {
	server := s.conn.server
	server.mu.Lock()
	defer server.mu.Unlock()
	server.openStmts = slices.DeleteFunc(server.openStmts, func(other *serverStmt) bool { return other == s })
	return nil
}

func (s *serverStmt) Exec(args []driver.Value) (driver.Result, error) {
	server := s.conn.server
	server.mu.Lock()
	defer server.mu.Unlock()
	name := s.query[strings.LastIndex(s.query, " ")+1:]
	usesTable := func(other *serverStmt) bool { return other != s && strings.HasSuffix(other.query, " "+name) }
	switch {
	case strings.HasPrefix(s.query, "use "), strings.HasPrefix(s.query, "alter session set current_schema"):
		s.conn.database = name
	case !strings.HasPrefix(s.query, "drop "):
		return driver.ResultNoRows, s.write(args)
	case server.holdsObjects && slices.ContainsFunc(server.openStmts, usesTable):
		return nil, errObjectInUse
	}
	return driver.ResultNoRows, nil
}

func (s *serverStmt) write(args []driver.Value) error {
	server := s.conn.server
	if _, link, hasLink := strings.Cut(s.query, "@"); hasLink && server.holdsObjects {
		if s.conn.countOpenLinksExcept(link) == maxOpenLinks {
			return errTooManyLinks
		}
		s.link = link
	}
	if s.database == "" || !server.keepsDatabase {
		s.database = s.conn.database
	}
	entry := s.query + " in " + s.database
	for _, arg := range args {
		_, isNumber := arg.(int64)
		s.hadNumber = s.hadNumber || isNumber
		if _, isString := arg.(string); isString && s.hadNumber && server.keepsNumberType {
			arg = 0
		}
		entry += fmt.Sprint(" with ", arg)
	}
	server.log = append(server.log, entry)
	return nil
}
