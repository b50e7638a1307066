package fakedriver

import (
	"regexp"
	"strings"
)

// The errors that a stateful server returns.
const (
	ErrReadOnly         SQLError = "25006"
	ErrUndefinedTable   SQLError = "42P01"
	ErrDuplicateTable   SQLError = "42P07"
	ErrLockNotAvailable SQLError = "55P03" // returned where a real server would block
)

// PermanentTable is the only table of a stateful server that is not temporary.
const PermanentTable = "items"

// statementRule executes the statements that match pattern. groups holds the submatches.
type statementRule struct {
	pattern *regexp.Regexp
	execute func(s *session, groups []string) error
}

func newRule(pattern string, execute func(s *session, groups []string) error) statementRule {
	return statementRule{regexp.MustCompile(`^(?:` + pattern + `)$`), execute}
}

// statementRules match lower-case SQL in the syntax of PostgreSQL, MySQL and Oracle.
// The first match applies. A statement with no match succeeds and has no effect.
var statementRules = []statementRule{
	newRule(`(?:begin|start transaction)( read only)?(?: not deferrable)?`, func(s *session, groups []string) error {
		s.begin(groups[0] != "")
		return nil
	}),
	newRule(`commit|end`, func(s *session, _ []string) error {
		s.commit()
		return nil
	}),
	newRule(`rollback|abort`, func(s *session, _ []string) error {
		s.rollBack()
		return nil
	}),
	newRule(`savepoint \w+`, func(s *session, _ []string) error {
		if s.tx != nil {
			s.tx.savepoint = &savepoint{s.clone(), len(s.tx.pendingRows)}
		}
		return nil
	}),
	newRule(`rollback to savepoint \w+`, func(s *session, _ []string) error {
		if s.tx != nil && s.tx.savepoint != nil {
			s.settings = s.tx.savepoint.settings.clone()
			s.tx.pendingRows = s.tx.pendingRows[:s.tx.savepoint.pendingRowCount]
		}
		return nil
	}),
	newRule(`set autocommit = ([01])`, func(s *session, groups []string) error {
		s.isAutocommitOff = groups[0] == "0"
		return nil
	}),
	newRule(`call set_variable\((\w+), (\w+)\)`, setVariable),
	newRule(`set default_transaction_read_only = (on|off)`, setReadOnly),
	newRule(`set session (?:characteristics as )?transaction read (only|write)`, setReadOnly),
	newRule(`set local (\S+) = (\S+)`, func(s *session, groups []string) error {
		if s.tx != nil {
			s.tx.localVariables[groups[0]] = groups[1]
		}
		return nil
	}),
	newRule(`(?:alter session )?set (\S+) = (\S+)`, setVariable),
	newRule(`select set_config\('(\S+)', '(\S*)', false\)`, setVariable),
	newRule(`select set_tenant\('(\w*)'\)`, func(s *session, groups []string) error {
		return setVariable(s, []string{"app.tenant", groups[0]})
	}),
	newRule(
		`use (\w+)`,
		func(s *session, groups []string) error { return setVariable(s, []string{"database", groups[0]}) },
	),
	newRule(
		`listen (\w+)`,
		func(s *session, groups []string) error { return setVariable(s, []string{"channel", groups[0]}) },
	),
	newRule(`select (?:pg_advisory_lock|pg_try_advisory_lock|get_lock)\(([^,)]+).*`, acquireLock),
	newRule(`select (?:pg_advisory_unlock|release_lock)\((.+)\)`, func(s *session, groups []string) error {
		delete(s.locks, groups[0])
		return nil
	}),
	newRule(`create temp(?:orary)? table (\w+) .*`, createTempTable),
	newRule(`insert into (\w+) values \((.*)\)`, insertRow),
}

var commentPattern = regexp.MustCompile(`--.*|/\*.*\*/`)

func (s *session) execute(query string) error {
	query = strings.TrimSpace(commentPattern.ReplaceAllString(strings.ToLower(query), ""))
	for _, rule := range statementRules {
		if match := rule.pattern.FindStringSubmatch(query); match != nil {
			return rule.execute(s, match[1:])
		}
	}
	return nil
}

func setReadOnly(s *session, groups []string) error {
	s.isReadOnly = groups[0] == "on" || groups[0] == "only"
	return nil
}

func setVariable(s *session, groups []string) error {
	s.variables[groups[0]] = groups[1]
	if s.tx != nil {
		delete(s.tx.localVariables, groups[0])
	}
	return nil
}

func acquireLock(s *session, groups []string) error {
	for _, other := range s.database.sessions {
		if other != s && other.locks[groups[0]] {
			return ErrLockNotAvailable
		}
	}
	s.locks[groups[0]] = true
	return nil
}

func createTempTable(s *session, groups []string) error {
	switch {
	case s.refusesWrites():
		return ErrReadOnly
	case s.tempTables[groups[0]]:
		return ErrDuplicateTable
	}
	s.tempTables[groups[0]] = true
	return nil
}

func insertRow(s *session, groups []string) error {
	table, row := groups[0], groups[0]+"("+groups[1]+")"
	if s.isAutocommitOff {
		s.begin(false)
	}
	switch {
	case table != PermanentTable && !s.tempTables[table]:
		return ErrUndefinedTable
	case s.refusesWrites():
		return ErrReadOnly
	case s.tx != nil:
		s.tx.pendingRows = append(s.tx.pendingRows, row)
	default:
		s.database.committedRows = append(s.database.committedRows, row)
	}
	return nil
}
