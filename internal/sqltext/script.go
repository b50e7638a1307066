package sqltext

import (
	"iter"
	"slices"
	"strings"
)

// statement is one statement of a script, with a space in place of each comment.
type statement struct {
	text string
	// hasBegin is set if the word BEGIN follows the first word, outside quotes, as in the body of a trigger.
	hasBegin bool
	// mayBeQuoted is set if the text may be part of a literal, because the script's quotes are ambiguous.
	mayBeQuoted bool
}

// splitScript yields the statements of script that are not empty. Dialects disagree on whether a backslash
// escapes a quote. So after a quote that follows one, or that is never closed, it splits at every semicolon.
func splitScript(script string) iter.Seq[statement] {
	return func(yield func(statement) bool) {
		contains := func(mark string) bool { return strings.Contains(script, mark) }
		needsScan := slices.ContainsFunc([]string{";", "--", "/*", "#"}, contains)
		if !needsScan && strings.TrimSpace(script) != "" {
			yield(statement{text: script}) // This avoids copying a bulk INSERT.
			return
		}
		scanner := scriptScanner{rest: script, trustsQuotes: true, nestsComments: true}
		scanner.unquotedTailLength = len(script) - 1 - strings.LastIndexAny(script, "'\"`$")
		for scanner.rest != "" {
			next := scanner.cutStatement()
			if strings.TrimSpace(next.text) != "" && !yield(next) {
				return
			}
		}
	}
}

type scriptScanner struct {
	rest string
	// unquotedTailLength is the number of bytes after the script's last quote.
	unquotedTailLength int
	trustsQuotes       bool
	// nestsComments is cleared when a comment would otherwise never end. Only some dialects nest them.
	nestsComments bool
}

func (s *scriptScanner) cutStatement() statement {
	var text strings.Builder
	next := statement{mayBeQuoted: !s.trustsQuotes && len(s.rest) > s.unquotedTailLength}
	for isFirstToken := true; s.rest != ""; {
		token, isComment := s.cutToken(isFirstToken)
		switch {
		case token == ";":
			next.text = text.String()
			return next
		case isComment:
			text.WriteByte(' ')
		default:
			text.WriteString(token)
			next.hasBegin = next.hasBegin || !isFirstToken && isOneOf(token, "begin")
			isFirstToken = isFirstToken && token[0] <= ' '
		}
	}
	next.text = text.String()
	return next
}

// cutToken removes a comment, a quoted string, a word or one byte from s.rest. MySQL's # starts a comment
// only before the first token, since it is an operator or part of a name elsewhere.
func (s *scriptScanner) cutToken(isFirstToken bool) (token string, isComment bool) {
	text := s.rest
	length := 1
	switch {
	case isWordByte(text[0]):
		for length < len(text) && (isWordByte(text[length]) || text[length] == '$') {
			length++
		}
	case !s.trustsQuotes && !isFirstToken:
	case strings.HasPrefix(text, "--") || text[0] == '#' && isFirstToken:
		line, _, _ := strings.Cut(text, "\n")
		length, isComment = len(line), true
	case strings.HasPrefix(text, "/*") && !strings.HasPrefix(text, "/*!") && !strings.HasPrefix(text, "/*M!"):
		length, isComment = s.measureBlockComment(), true // MySQL executes the other two.
	case s.trustsQuotes:
		length = s.measureQuotedString()
	}
	s.rest = text[length:]
	return text[:length], isComment
}

func (s *scriptScanner) measureBlockComment() int {
	depth := 1
	for index := 2; index+1 < len(s.rest); index++ {
		switch pair := s.rest[index : index+2]; {
		case pair == "*/" && depth == 1:
			return index + 2
		case pair == "*/":
			depth--
			index++
		case pair == "/*" && s.nestsComments:
			depth++
			index++
		}
	}
	if !s.nestsComments {
		return len(s.rest)
	}
	s.nestsComments = false
	return s.measureBlockComment()
}

// measureQuotedString returns the length of the string or name that starts s.rest, or 1 if none does.
func (s *scriptScanner) measureQuotedString() int {
	quote := s.rest[:1]
	switch quote {
	case "'", `"`, "`":
	case "$": // PostgreSQL's $$ or $tag$. A tag cannot start with a digit, as $1 does.
		tag, rest := cutWord(s.rest[1:])
		if !strings.HasPrefix(rest, "$") || tag != "" && tag[0] <= '9' {
			return 1
		}
		quote = s.rest[:len(tag)+2]
	default:
		return 1
	}
	content, _, isClosed := strings.Cut(s.rest[len(quote):], quote)
	if !isClosed || len(quote) == 1 && strings.HasSuffix(content, `\`) {
		s.trustsQuotes = false
		return 1
	}
	return len(content) + 2*len(quote)
}
