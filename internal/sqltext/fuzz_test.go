package sqltext

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var seedStatements = []string{
	"", "select 1", "select 'now', $1", "with a as (select 1) insert into t select * from a",
	"insert into t values (1) returning id", "begin", "begin read only", "begin null", "start transaction",
	"xa start 'a'", "commit", "commit and chain", "end", "end if", "rollback", "rollback to a", "savepoint a",
	"set search_path = a, b", "set local app.tenant = 'a'", "set autocommit = 0", "set session transaction read only",
	"set default_transaction_read_only to off", "select set_config('a.b', $1, true)", "select pg_advisory_lock(1)",
	"select @a := 1", "select 1 into #t", "create temp table t (a int)", "alter session set a = 1",
	"alter table t add a int", "use other", "discard all", "lock tables t write", "listen a", "copy t from stdin",
	"pragma a", "call p()", "/*!40101 set names utf8 */", "(select 1)", "-- a\nbegin", `select 'a\'`, "select $$a$$",
	"select '", "\xff",
}

// scanResult holds the result of every exported function for one query.
type scanResult struct {
	effect                                           Effect
	form                                             Form
	mayReturnRows, hasPrepareSideEffects, readsClock bool
}

func getScanResult(query string) scanResult {
	return scanResult{
		ScanEffect(query), DetectForm(query),
		MayReturnRows(query), HasPrepareSideEffects(query), ReadsClock(query),
	}
}

// swapCase changes the case of each ASCII letter, except in MariaDB's case-sensitive /*M!.
func swapCase(query string) string {
	swapped := []byte(query)
	for i, b := range swapped {
		if lower := b | ('a' - 'A'); 'a' <= lower && lower <= 'z' && !strings.HasPrefix(query[i+1:], "!") {
			swapped[i] ^= 'a' - 'A'
		}
	}
	return string(swapped)
}

func FuzzScanIgnoresCaseSpacesAndLeadingComments(f *testing.F) {
	comments := []string{"", "name: GetOrder :one", "it's", `a\'; commit; b`, "route='/get_lock/now'", "/*", "$$"}
	for i, statement := range seedStatements {
		f.Add(statement, comments[i%len(comments)])
		f.Add("begin; "+statement+"; commit;", comments[(i+1)%len(comments)])
	}
	f.Fuzz(func(t *testing.T, query, comment string) {
		lineComment := strings.NewReplacer("\n", "", "\r", "").Replace(comment)
		blockComment := strings.ReplaceAll(strings.ReplaceAll(comment, "*/", "* /"), "/*", "/ *")
		expected := getScanResult(query)
		for _, variant := range []string{
			swapCase(query),
			strings.ReplaceAll(query, " ", "\t"),
			" \t\r\n" + query + " \t\r\n",
			"/* " + blockComment + " */" + query,
			"-- " + lineComment + "\n" + query,
			"# " + lineComment + "\n" + query,
		} {
			assert.Equal(t, expected, getScanResult(variant), "variant %q", variant)
		}
	})
}

// isOneStatement reports whether a semicolon appended to query would be the
// first that separates statements, in every dialect.
func isOneStatement(query string) bool {
	scanner := scriptScanner{rest: query + ";x", trustsQuotes: true, nestsComments: true}
	first := scanner.cutStatement()
	verb, rest := cutFirstWord(first.text)
	isUnambiguous := scanner.trustsQuotes && scanner.nestsComments && !strings.ContainsAny(query, `\#`)
	return scanner.rest == "x" && isUnambiguous && !opensBlock(verb, rest, first)
}

func FuzzScriptCombinesEffectsOfItsStatements(f *testing.F) {
	for _, statement := range seedStatements {
		f.Add("begin", statement)
		f.Add(statement, "begin")
		f.Add(statement, "; commit;")
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		// A statement inside a literal must not end the transaction: the pool would
		// give the connection to another caller with the transaction still open.
		for _, literal := range []string{
			"'" + strings.ReplaceAll(second, "'", "''") + "'",
			"E'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(second) + "'",
			`"` + strings.ReplaceAll(second, `"`, `""`) + `"`,
			"$$" + strings.ReplaceAll(second, "$", "") + "$$",
			"$body$" + strings.ReplaceAll(second, "$body", "") + " $body$",
		} {
			effect := ScanEffect(fmt.Sprintf("begin; select %s", literal))
			assert.Equal(t, Begins, effect&(Begins|Ends|LoneCommit), "literal %s", literal)
		}

		if !isOneStatement(first) || !isOneStatement(second) {
			return
		}
		script := first + ";" + second
		firstEffect, secondEffect, effect := ScanEffect(first), ScanEffect(second), ScanEffect(script)
		const dependsOnOrder = Ends | LoneCommit | MayBegin
		assert.Zero(t, (firstEffect|secondEffect)&^dependsOnOrder&^effect, "effects missing from the script")
		assert.Zero(
			t, effect&dependsOnOrder&^(firstEffect|secondEffect),
			"the script ends a transaction, but no statement does",
		)
		if secondEffect&(Begins|Ends) == Begins {
			assert.False(t, effect.Has(Ends), "the second statement leaves a transaction open")
		}
		if secondEffect != 0 {
			assert.Equal(t, Opaque, DetectForm(script))
		}
	})
}
