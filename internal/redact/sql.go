package redact

import (
	"regexp"
	"strings"
	"unicode"
)

// sqlToken matches quoted identifiers, the rest of the query from a possible string
// literal (group 1), a placeholder, or a number (group 2).
var sqlToken = regexp.MustCompile(`(?is)\b(?:select|from|join|into|update)\s+"\w+"(?:\s*[.,]\s*"\w+")*` +
	`|(['"]|\$[\w[:^ascii:]]*\$|\bidentified\b).*|[$:@?]\w+|\b(\d[\w.]*)`)

// SQL returns the first 200 bytes of query on one line, without its literals or the
// comments that tracers put around it. The result ends at the first string
// literal, because SQL dialects disagree on where one ends.
func SQL(query string) string { return SQLPrefix(query, 200) }

// SQLPrefix is SQL for the first maxLength bytes of query.
func SQLPrefix(query string, maxLength int) string {
	const ellipsis = "..."
	query = trimTrailingComments(trimLeadingComments(query))
	if len(query) > maxLength {
		query = strings.ToValidUTF8(query[:maxLength], "") + ellipsis
	}
	query = sqlToken.ReplaceAllStringFunc(query, func(token string) string {
		switch groups := sqlToken.FindStringSubmatch(token); {
		case groups[1] != "":
			return ellipsis
		case groups[2] != "":
			return "?"
		}
		return token
	})
	return strings.Join(strings.Fields(query), " ")
}

// trimLeadingComments ends each comment at the earliest terminator of any dialect,
// so that the result never starts inside a literal.
func trimLeadingComments(query string) string {
	for {
		query = strings.TrimLeftFunc(query, unicode.IsSpace)
		switch {
		case strings.HasPrefix(query, "/*!"), strings.HasPrefix(query, "/*M!"):
			return query // MySQL and MariaDB execute the content of these comments.
		case strings.HasPrefix(query, "/*"):
			_, query, _ = strings.Cut(query[len("/*"):], "*/")
		case strings.HasPrefix(query, "--"), strings.HasPrefix(query, "#"):
			query = strings.TrimLeftFunc(query, func(r rune) bool { return r != '\n' && r != '\r' })
		default:
			return query
		}
	}
}

// trimTrailingComments also drops the semicolon, which can precede or follow a
// tracer's comment.
func trimTrailingComments(query string) string {
	for {
		query = strings.TrimRightFunc(query, func(r rune) bool { return r == ';' || unicode.IsSpace(r) })
		rest, hasComment := strings.CutSuffix(query, "*/")
		if !hasComment {
			return query
		}
		start := strings.LastIndex(rest, "/*")
		if start <= 0 {
			return query
		}
		query = rest[:start]
	}
}
