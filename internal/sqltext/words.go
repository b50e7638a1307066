// Package sqltext scans SQL, without parsing it, for what a statement may do to
// its session. Where dialects disagree, it reports the effect. Every function
// takes time linear in the length of its input.
package sqltext

import (
	"iter"
	"slices"
	"strings"
)

// cutStatement cuts text at its first semicolon outside quotes and comments.
// With trustQuotes false it cuts at any semicolon: dialects disagree on whether
// a backslash escapes a quote. stillTrust is false after an unterminated quote.
func cutStatement(text string, trustQuotes bool) (statement, rest string, stillTrust bool) {
	if strings.IndexByte(text, ';') < 0 {
		return text, "", trustQuotes
	}
	for index := 0; index < len(text); index++ {
		var closer string
		switch c := text[index]; {
		case c == ';':
			return text[:index], text[index+1:], trustQuotes
		case !trustQuotes:
			continue
		case c == '\'' || c == '"' || c == '`':
			closer = text[index : index+1]
		case strings.HasPrefix(text[index:], "--"):
			closer = "\n"
		case strings.HasPrefix(text[index:], "/*"):
			closer = "*/"
		case c == '$':
			if closer = getDollarQuote(text, index); closer == "" {
				continue
			}
		default:
			continue
		}
		index += len(closer)
		length := strings.Index(text[index:], closer)
		if length < 0 && closer == "\n" {
			break
		} else if length < 0 {
			return cutStatement(text, false)
		}
		index += length + len(closer) - 1
	}
	return text, "", trustQuotes
}

// getDollarQuote returns PostgreSQL's $$ or $tag$ if one starts at text[index]. A
// tag cannot start with a digit, as $1 does, or continue a name such as v$a$b.
func getDollarQuote(text string, index int) string {
	tag, rest := cutWord(text[index+1:])
	if !strings.HasPrefix(rest, "$") || tag != "" && (tag[0] <= '9' || index > 0 && isWordByte(text[index-1])) {
		return ""
	}
	return text[index : index+len(tag)+2]
}

// trimLeadingComments removes what precedes the first word of query. A quote or
// backslash in a tracer's comment must not affect where statements are cut.
func trimLeadingComments(query string) string {
	word, rest := cutFirstWord(query)
	return query[len(query)-len(word)-len(rest):]
}

// cutFirstWord skips spaces, comments and opening parentheses. The word is empty if
// something else comes first, such as one of MySQL's executable comments.
func cutFirstWord(text string) (word, rest string) {
	for text != "" && !isWordByte(text[0]) {
		switch {
		case text[0] <= ' ' || text[0] == '(':
			text = text[1:]
		case text[0] == '#' || strings.HasPrefix(text, "--"):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*") && !strings.HasPrefix(text, "/*!") && !strings.HasPrefix(text, "/*M!"):
			_, text, _ = strings.Cut(text[2:], "*/")
		default:
			return "", text
		}
	}
	return cutWord(text)
}

func cutWord(text string) (word, rest string) {
	end := 0
	for end < len(text) && isWordByte(text[end]) {
		end++
	}
	return text[:end], text[end:]
}

// iterateWords yields each word, also inside quotes and comments, and the text after it.
func iterateWords(text string) iter.Seq2[string, string] {
	return func(yield func(word, rest string) bool) {
		for text != "" {
			word, rest := cutWord(text)
			if word == "" {
				rest = rest[1:]
			} else if !yield(word, rest) {
				return
			}
			text = rest
		}
	}
}

func containsWord(text string, candidates ...string) bool {
	for word := range iterateWords(text) {
		if isOneOf(word, candidates...) {
			return true
		}
	}
	return false
}

func isOneOf(word string, candidates ...string) bool {
	return slices.ContainsFunc(candidates, func(c string) bool { return len(c) == len(word) && strings.EqualFold(c, word) })
}

func startsWith(text string, candidates ...string) bool {
	word, _ := cutFirstWord(text)
	return isOneOf(word, candidates...)
}

// toLower writes word to buffer in lower case, so that a switch on it does not
// allocate. It returns nil if word does not fit.
func toLower(word string, buffer []byte) []byte {
	if len(word) > len(buffer) {
		return nil
	}
	for i := range len(word) {
		if buffer[i] = word[i]; 'A' <= word[i] && word[i] <= 'Z' {
			buffer[i] += 'a' - 'A'
		}
	}
	return buffer[:len(word)]
}

func isWordByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b >= 0x80
}
