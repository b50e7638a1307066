// Package sqltext scans SQL, without parsing it, for what a statement may do to its session. It lists
// the statements that leave no state, and assumes that any other does.
// Where dialects disagree, it reports the effect. Every function
// takes time linear in the length of its input.
package sqltext

import (
	"iter"
	"slices"
	"strings"
)

// cutFirstWord skips spaces and opening parentheses. The word is empty if something else comes first, such
// as one of MySQL's executable comments.
func cutFirstWord(text string) (word, rest string) {
	return cutWord(strings.TrimLeft(text, " \t\r\n\f\v("))
}

func cutWord(text string) (word, rest string) {
	end := 0
	for end < len(text) && isWordByte(text[end]) {
		end++
	}
	return text[:end], text[end:]
}

// iterateWords yields each word, also inside quotes, and the text after it.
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
	return slices.ContainsFunc(
		candidates, func(c string) bool { return len(c) == len(word) && strings.EqualFold(c, word) },
	)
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
		buffer[i] = word[i]
		if 'A' <= word[i] && word[i] <= 'Z' {
			buffer[i] += 'a' - 'A'
		}
	}
	return buffer[:len(word)]
}

func isWordByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b >= 0x80
}
