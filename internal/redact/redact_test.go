package redact

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestErrorMasksPasswordsAndKeepsCause(t *testing.T) {
	for message, expectedSubstring := range map[string]string{
		`cannot reach oracle://scott:tiger@db:1521/x`:                        "db:1521/x",
		`cannot reach oracle://scott:tig er@tiger@db/x`:                      "scott",
		`parse "oracle://scott:tig/er@db/x": invalid port ":tig" after host`: "invalid port",
		`parse "oracle://scott:%tiger@db/x": invalid URL escape "%ti"`:       "invalid URL escape",
		"cannot parse `host=db password=tiger`: invalid dsn":                 "invalid dsn",
		`missing "=" after "tiger" in connection info string`:                `missing "="`,
		`default addr for network 'scott:tiger' unknown`:                     "default addr",
		`bad DSN scott:tiger@tcp(db)/x`:                                      "tcp(db)",
		`bad DSN scott/tiger@db`:                                             "@db",
		`bad DSN host=db PASSWORD = 'it\'s tiger' port=1`:                    "host=db",
		`bad DSN server=db;pwd={a;tiger};port=1: no route`:                   "no route",
		`bad DSN db://h/x?password=my tiger&ssl=on`:                          "db://h/x",
		`bad DSN scott:my tiger@tcp(db)/x`:                                   "tcp(db)",
		`bad DSN scott/"my tiger"@db`:                                        "@db",
		`bad DSN db://scott:x@h/x?password=a@tiger`:                          "db://scott",
		`invalid dbname "%tiger@tcp(db)": invalid URL escape "%ti"`:          "invalid URL escape",
		`unknown URL option: tiger@db:1521/x`:                                "@db:1521/x",

		// godror
		`oracle://scott:a"tiger@db/x: parse "oracle://scott:a\"tiger@db/x": ` +
			`net/url: invalid userinfo`: "invalid userinfo",
		`parsing parameters "user=scott password=a\": tiger connectString=db": ` +
			`logfmt syntax error at pos 22 on line 1: unexpected '"'`: "pos 22",
		// pgx, which escapes nothing
		"cannot parse `postgres://scott:xxxxxx@db/x`: failed to parse as URL " +
			"(unexpected spaces found in \"a\" tiger@db/x\")": "unexpected spaces",
		"cannot parse `postgres://scott:xxxxxx@db/x`: failed to parse as URL " +
			"(invalid percent-encoded token: \"`: tiger%\")": "cannot parse",
	} {
		cause := errors.New(message)
		err := Error(cause)
		assert.NotRegexp(t, "tig|%ti", err.Error())
		assert.ErrorContains(t, err, expectedSubstring)
		assert.ErrorIs(t, err, cause)
	}
}

func TestErrorWithoutPasswordIsReturnedUnchanged(t *testing.T) {
	for _, message := range []string{
		"dial tcp 127.0.0.1:5432: connect: connection refused",
		"Error 1045 (28000): Access denied for user 'scott'@'localhost' (using password: YES)",
		"failed to connect to `user=scott database=x`: FATAL: password authentication failed for user \"scott\"",
		"ORA-01017: invalid username/password; logon denied",
	} {
		err := errors.New(message)
		assert.Same(t, err, Error(err))
	}
}

// secret is part of each generated password or literal, and must not be in any output.
const secret = "ZQXJ"

// formatDriverErrors returns the messages in which drivers and their wrappers quote password.
func formatDriverErrors(password string) []string {
	dsn := "oracle://scott:" + password + "@db:port/x"
	_, urlErr := url.Parse(dsn)
	keywordDSN := "user=scott password=" + password + " connectString=db"
	return []string{
		fmt.Sprintf("%s: %v", dsn, urlErr),
		fmt.Sprintf("%v", urlErr),
		fmt.Sprintf("cannot reach %s: no route", dsn),
		fmt.Sprintf("parsing parameters %q: logfmt syntax error at pos 22 on line 1: unexpected '\"'", keywordDSN),
		fmt.Sprintf("cannot parse `%s`: failed to parse as keyword/value (missing \"=\" after \"%s\")", keywordDSN,
			password),
		fmt.Sprintf("missing \"=\" after %q in connection info string", password),
		fmt.Sprintf("default addr for network 'scott:%s' unknown", password),
		fmt.Sprintf("bad DSN %s: no route", keywordDSN),
		fmt.Sprintf("bad DSN %q", "password="+password),
		fmt.Sprintf("bad DSN pwd={%s}", password),
		fmt.Sprintf("bad DSN scott:%s@tcp(db)/x", password),
		fmt.Sprintf("bad DSN scott/\"%s\"@db", password),
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{"", `"`, `\"`, `" "`, "'", "`", "`: ", ": ", " ", "\n", "@", "/", "//", "#", "?", "%",
		"}", "=", "\xff", "password=", "://a:"} {
		f.Add(seed, "")
		f.Add("", seed)
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, start, middle string) {
		Text(start + middle)
		password := start + secret + middle + secret
		if parseErrorPrefix.MatchString(password + `"`) {
			t.Skip("a password that contains a parse error is indistinguishable from one")
		}
		for _, message := range formatDriverErrors(password) {
			assert.NotContains(t, Text(message), secret[:2], "in %q", message)
		}
	})
}

// FuzzLongInput detects quadratic time: a 64 KiB input would then exceed the
// fuzzer's limit of ten seconds.
func FuzzLongInput(f *testing.F) {
	for _, seed := range []string{`parse "`, "parse `: ", `a/"`, "a:b", "pwd=: ", "/**/", "--\n", "*/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, fragment string) {
		const length = 64 << 10
		if fragment == "" || strings.Contains(fragment, secret) {
			t.Skip()
		}
		longInput := strings.Repeat(fragment, length/len(fragment))
		assert.NotContains(t, Text("db://scott:"+secret+"@db: "+longInput), secret)
		assert.NotContains(t, SQL(longInput+"\n*/ select '"+secret+"' "+longInput), secret)
	})
}
