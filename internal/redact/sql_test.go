package redact

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSQLRemovesLiteralsAndTruncates(t *testing.T) {
	for query, expected := range map[string]string{
		"select a1 from t\n  where b = $1 and c = :2 and d = @p3": "select a1 from t " +
			"where b = $1 and c = :2 and d = @p3",
		`select 4.5, $q$tiger$q$`:                        "select ?, ...",
		`insert into "t" values ('C:\', 'tiger')`:        `insert into "t" values (...`,
		"-- don't\nupdate t set a = 'tiger'":             "update t set a = ...",
		`select "a", "t"."b" from "s"."t" where "a" = 1`: `select "a", "t"."b" from "s"."t" where ...`,
		`update t set a = "tiger"`:                       "update t set a = ...",
		"alter user scott identified by tiger":           "alter user scott ...",
		"select " + strings.Repeat("x", 500):             "select " + strings.Repeat("x", 193) + "...",
		"select 1 -- don't\n, 'tiger'":                   "select ? -- don...",
		"select $é$tiger$é$":                             "select ...",
		"/*!40101 set names utf8 */":                     "/*!? set names utf8 */",
		"/* never closed select 'tiger'":                 "",
	} {
		assert.Equal(t, expected, SQL(query))
	}
}

func TestSQLRemovesLeadingAndTrailingComments(t *testing.T) {
	const statement = "select id from orders where id = $1"
	const traceComment = "/*dddbs='orders',traceparent='00-4bf92f3577b34da6-00f067aa0ba902b7-01'*/"
	longComment := "/*" + strings.Repeat("a='b',", 1000) + "*/"
	for _, before := range []string{
		"", traceComment, traceComment + " ", longComment, "-- name: GetOrder :one\n", "# it's\r\n",
		"\n\t" + traceComment + "-- name: GetOrder\n/**/ ",
	} {
		for _, after := range []string{
			"", traceComment, " " + traceComment + ";", "; " + traceComment + "\n", longComment,
			traceComment + " " + traceComment,
		} {
			assert.Equal(t, statement, SQL(before+statement+after))
		}
	}
}

func FuzzSQL(f *testing.F) {
	for _, seed := range []string{
		"", "'", `"`, `\`, "*/", "/*", "--", "\n", "\r", "$$", ";", "\xff", strings.Repeat("x", 190),
	} {
		f.Add(seed, "")
		f.Add("", seed)
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, comment, literal string) {
		SQL(comment + literal)
		if strings.Contains(comment, "*/") || strings.HasPrefix(comment, "!") || strings.HasPrefix(comment, "M!") {
			t.Skip("comment is not a valid body of a block comment")
		}
		line := strings.NewReplacer("\n", "", "\r", "").Replace(comment)
		for _, format := range []string{
			"set a = '%s'", `set a = "%s"`, "set a = $$%s$$", "set a = $é$%s$é$", "set a = q'[%s]'",
			"alter user a identified by %s",
		} {
			statement := fmt.Sprintf(format, literal+secret)
			output := SQL(statement)
			assert.NotContains(t, output, secret)
			assert.Equal(t, output, SQL("/*"+comment+"*/ --"+line+"\n"+statement))
			assert.Equal(t, output, SQL(statement+" /*comment='"+url.QueryEscape(comment)+"'*/"))
		}
	})
}
