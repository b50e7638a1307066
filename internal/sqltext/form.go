package sqltext

import "strings"

// Form says whether a statement produces rows.
type Form uint8

const (
	// Opaque is anything but a single query or write.
	Opaque Form = iota
	// Query may produce rows.
	Query
	// Write produces no rows.
	Write
)

// DetectForm returns the form of query.
func DetectForm(query string) Form {
	query = trimLeadingComments(query)
	statement, later, _ := cutStatement(query, strings.IndexByte(query, '\\') < 0)
	if strings.TrimLeft(later, "; \t\r\n") != "" {
		return Opaque
	}
	verb, rest := cutFirstWord(statement)
	form := classifyVerb(verb)
	if form == Write && containsWord(rest, "returning", "return", "output") {
		return Query
	}
	return form
}

// MayReturnRows reports whether SQLite could stop on a row in the first statement of query.
func MayReturnRows(query string) bool {
	verb, rest := cutFirstWord(query)
	return classifyVerb(verb) == Query || isOneOf(verb, "explain", "pragma") || containsWord(rest, "returning")
}

// HasPrepareSideEffects reports whether preparing query may already execute it,
// as with COPY on lib/pq and some of SQLite's pragmas.
func HasPrepareSideEffects(query string) bool { return startsWith(query, "copy", "pragma") }

// SetsSession reports whether the purpose of query is to change a session setting.
func SetsSession(query string) bool {
	verb, rest := cutFirstWord(query)
	return isOneOf(verb, "set", "use") || isOneOf(verb, "alter") && startsWith(rest, "session") ||
		isOneOf(verb, "select") && startsWith(rest, "set_config")
}

// ReadsClock reports whether query may contain a literal such as 'now', which
// PostgreSQL evaluates once, when it parses the statement.
func ReadsClock(query string) bool {
	query = trimLeadingComments(query)
	if index := strings.IndexAny(query, "'$"); index >= 0 {
		for word, rest := range iterateWords(query[index:]) {
			if isOneOf(word, "now", "today", "tomorrow", "yesterday") && !strings.HasPrefix(rest, "(") {
				return true
			}
		}
	}
	return false
}

func classifyVerb(verb string) Form {
	var buffer [len("replace")]byte
	switch string(toLower(verb, buffer[:])) {
	case "select", "with", "values", "table":
		return Query
	case "insert", "update", "delete", "merge", "replace", "upsert":
		return Write
	}
	return Opaque
}
