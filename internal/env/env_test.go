package env

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const variableName = "POOL_ENV_TEST"

// readValue returns the result of Read for a variable set to text.
func readValue[T any](t *testing.T, text string, parse func(string) (T, error)) (T, bool, error) {
	t.Setenv(variableName, text)
	return Read(variableName, parse)
}

// checkRead asserts the properties of Read that hold for every parser, and
// returns the parsed value and whether there is one.
func checkRead[T comparable](t *testing.T, text string, parse func(string) (T, error)) (T, bool) {
	value, isSet, err := readValue(t, text, parse)
	assert.Equal(t, strings.TrimSpace(text) == "", !isSet && err == nil, "only a blank variable is unset")
	if err != nil {
		assert.False(t, isSet)
		assert.Zero(t, value)
		assert.ErrorContains(t, err, variableName+"="+strconv.Quote(strings.TrimSpace(text))+" must be ")
	}
	variantValue, variantIsSet, _ := readValue(t, " \t"+toUpperASCII(text)+"\r\n", parse)
	assert.Equal(t, value, variantValue, "letter case and surrounding spaces are ignored")
	assert.Equal(t, isSet, variantIsSet)
	return value, isSet
}

func toUpperASCII(text string) string {
	upper := []byte(text)
	for i, b := range upper {
		if 'a' <= b && b <= 'z' {
			upper[i] -= 'a' - 'A'
		}
	}
	return string(upper)
}

// durationSyntax is the syntax of time.ParseDuration, with spaces allowed around
// each number and unit but not inside one.
var durationSyntax = regexp.MustCompile(`^[+-]? *(0|((\d+\.?\d*|\.\d+) *(ns|us|µs|μs|ms|s|m|h) *)+)$`)

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"", " ", "0", "1", "-1", "+7", "007", "1_000", "0x10", "1e3", "1.5", "99999999999999999999",
		"30s", "1h 30m", "5 MS", "1 5m", "1 .5m", "1. 5m", "5 m s", "1µs", "9999999h", "Off", "TRUE", "no", "Orders DB",
		"\xff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") {
			t.Skip("an environment variable cannot contain NUL")
		}
		trimmed := strings.TrimSpace(text)
		lower := strings.ToLower(trimmed)

		if count, isSet := checkRead(t, text, Count); isSet {
			assert.Regexp(t, `^[+-]?\d+$`, trimmed)
			assert.Equal(t, strings.TrimLeft(trimmed, "+-0"), strings.TrimLeft(strconv.Itoa(count), "-0"))
		}

		if isOn, isSet := checkRead(t, text, Switch); isSet {
			assert.Regexp(t, map[bool]string{true: `^(true|yes|on|1)$`, false: `^(false|no|off|0)$`}[isOn], lower)
		}

		duration, isSet := checkRead(t, text, Duration)
		if isSet {
			assert.Regexp(t, durationSyntax, lower)
		}
		if expected, err := time.ParseDuration(trimmed); err == nil {
			assert.True(t, isSet)
			assert.Equal(t, expected, duration)
		}
		if lower == "off" {
			duration = -1
		}
		durationOrOff, _ := checkRead(t, text, DurationOr("off", -1))
		assert.Equal(t, duration, durationOrOff)

		name, _ := checkRead(t, text, Text)
		assert.Equal(t, lower, name)

		unchanged, _, err := readValue(t, text, Verbatim)
		require.NoError(t, err)
		assert.Equal(t, trimmed, unchanged)
	})
}
