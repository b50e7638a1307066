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
	statement, isOnly := getFirstStatement(query)
	if !isOnly {
		return Opaque
	}
	verb, rest := cutFirstWord(statement)
	form := classifyVerb(verb)
	if form == Write && containsWord(rest, "returning", "return", "output") {
		return Query
	}
	return form
}

func getFirstStatement(query string) (text string, isOnly bool) {
	for statement := range splitScript(query) {
		if text != "" {
			return text, false
		}
		text = statement.text
	}
	return text, true
}

// IsScript reports whether query has several statements.
func IsScript(query string) bool {
	_, isOnly := getFirstStatement(query)
	return !isOnly
}

// MayReturnRows reports whether SQLite could stop on a row in the first statement of query.
func MayReturnRows(query string) bool {
	statement, _ := getFirstStatement(query)
	verb, rest := cutFirstWord(statement)
	return classifyVerb(verb) == Query || isOneOf(verb, "explain", "pragma") || containsWord(rest, "returning")
}

// HasPrepareSideEffects reports whether preparing query may already execute it,
// as with COPY on lib/pq and some of SQLite's pragmas.
func HasPrepareSideEffects(query string) bool {
	statement, _ := getFirstStatement(query)
	return startsWith(statement, "copy", "pragma")
}

// ReadsClock reports whether the first statement of query may contain a literal such as 'now', which
// PostgreSQL evaluates once, when it parses the statement.
func ReadsClock(query string) bool {
	statement, _ := getFirstStatement(query)
	if index := strings.IndexAny(statement, "'$"); index >= 0 {
		for word, rest := range iterateWords(statement[index:]) {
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
