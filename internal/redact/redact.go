// Package redact keeps passwords and literal values out of errors and logs.
package redact

import (
	"regexp"
	"strings"
)

const mask = "***"

// In each of passwordPatterns, group 1 captures a possible password. A password can
// contain any character, so the group extends to the last possible terminator.
var passwordPatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?s)://[^:/\s]*:(.*)@`),         // scheme://user:password@host
	regexp.MustCompile(`(?s):(.*)@(?:tcp|unix)\(`),      // MySQL's user:password@tcp(host)
	regexp.MustCompile(`(?s)\w/(\\?".*")@`),             // Oracle's user/"password"@host
	regexp.MustCompile(`\w[:/](/?[^/\s]\S*)@`),          // either of those, with an unquoted password
	regexp.MustCompile(`(?s)unknown URL option: (.*)@`), // go-ora, after a ? in the password
	// Drivers quote and escape password=value differently, so the group extends to
	// the end of the message, or to a final ": reason" that has no DSN syntax.
	regexp.MustCompile("(?is)(?:password|passwd|pwd)\\s*=\\s*(.*?)(?:: [^\"'`}=]*)?$"),
}

var (
	// parseErrorPrefix captures the phrase after which a parser quotes all or part of a DSN.
	parseErrorPrefix = regexp.MustCompile(
		"(parse|parsing parameters|missing \"=\" after|addr for network|invalid dbname) [\"'`]")
	// dsnBeforeParseError matches the copy of the DSN that godror puts before the parser's error.
	dsnBeforeParseError = regexp.MustCompile("(?s)(://|[\"'`]).*: ")
	// quotedDSN matches a DSN with an unambiguous closing quote, and captures the reason after it.
	quotedDSN = regexp.MustCompile(`(?s)^ "(?:[^"\\]|\\.)*"(: .*)$|` + "^ `[^`]*`(: [^`]*)$")
	// firstToLastQuote does not pair quotes, because some parsers do not escape their input.
	firstToLastQuote = regexp.MustCompile("(?s)[\"'`](?:.*[\"'`]|.*)")
)

// Text replaces the passwords in message, which may quote a DSN, with "***".
func Text(message string) string {
	return maskPasswords(maskParserInput(message))
}

// maskParserInput masks everything that a parse error quotes, because the password
// of a malformed DSN can be at any offset.
func maskParserInput(message string) string {
	match := parseErrorPrefix.FindStringSubmatchIndex(message)
	if match == nil {
		return message
	}
	const quotedMask = `"` + mask + `"`
	before, prefix, after := message[:match[2]], message[match[2]:match[3]], message[match[3]:]
	output := dsnBeforeParseError.ReplaceAllString(before, "${1}"+mask+": ") + prefix
	if reason := quotedDSN.FindStringSubmatch(after); reason != nil {
		output += " " + quotedMask
		after = reason[1] + reason[2]
	}
	return output + firstToLastQuote.ReplaceAllString(after, quotedMask)
}

// maskPasswords matches all of passwordPatterns before it masks anything, because
// masking one match could remove the delimiters of another.
func maskPasswords(message string) string {
	isMasked := make([]bool, len(message))
	for _, pattern := range passwordPatterns {
		for _, match := range pattern.FindAllStringSubmatchIndex(message, -1) {
			for i := match[2]; i < match[3]; i++ {
				isMasked[i] = true
			}
		}
	}
	var output strings.Builder
	for i := range len(message) {
		if !isMasked[i] {
			output.WriteByte(message[i])
		} else if i == 0 || !isMasked[i-1] {
			output.WriteString(mask)
		}
	}
	return output.String()
}

// Error returns err unchanged unless its message contains a password. Then it
// returns an error that wraps err and has the password masked.
func Error(err error) error {
	message := err.Error()
	if masked := Text(message); masked != message {
		return &redactedError{masked, err}
	}
	return err
}

type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }
