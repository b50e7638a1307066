// Package env parses option values from environment variables.
package env

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Read parses the variable name without its surrounding spaces. ok is false if the
// variable is unset, blank or invalid; in the last case err quotes its name and value.
// A value that parse rejects is parsed again in lower case, so keywords and units
// match in any case while free text keeps its own.
func Read[T any](name string, parse func(string) (T, error)) (value T, ok bool, err error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return value, false, nil
	}
	value, err = parse(text)
	if err != nil {
		value, err = parse(strings.ToLower(text))
	}
	if err != nil {
		return value, false, fmt.Errorf("%s=%q %w", name, text, err)
	}
	return value, true, nil
}

// Text returns text in lower case, for a case-insensitive name.
func Text(text string) (string, error) { return strings.ToLower(text), nil }

// Verbatim returns text unchanged, for a value whose case matters, such as a query.
func Verbatim(text string) (string, error) { return text, nil }

// Count parses a decimal integer.
func Count(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("must be a whole number")
	}
	return n, nil
}

// splitToken matches a space inside a number or a unit: "1 5m" is not 15m.
var splitToken = regexp.MustCompile(`[\d.] +[\d.]|\pL +\pL`)

// Duration is time.ParseDuration, but allows spaces around the units.
func Duration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || splitToken.MatchString(text) {
		return 0, errors.New("must be a number with a unit of ms, s, m or h, such as 30s")
	}
	return d, nil
}

// DurationOr returns a parser like Duration that also parses keyword as value.
func DurationOr(keyword string, value time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		if text == keyword {
			return value, nil
		}
		d, err := Duration(text)
		if err != nil {
			return 0, fmt.Errorf("%w, or %s", err, keyword)
		}
		return d, nil
	}
}

// Switch parses a boolean: true, yes, on or 1, and false, no, off or 0.
func Switch(text string) (bool, error) {
	switch text {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("must be true or false")
}
