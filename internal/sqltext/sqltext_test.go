package sqltext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	begin    = controlsTx | Begins | MayBegin
	rollback = controlsTx | MayRollBack | Ends
	schema   = MayChangeSettings | MayAlter
	redefine = schema | NeedsUnusedObject
	set      = MayChangeSettings | LeavesState
	rebinds  = MaySet | MayChangeNameResolution
	// committed is a script that begins and ends a transaction.
	committed = Begins | rollback
)

var effects = map[Effect][]string{
	0: {
		"", "--WRAP_RESULTSET--", "select 1;", "(SELECT 1) union (select 2)", "select created from t", "select a_",
		"select _config", "select ';'", "select '; alter table t'", "select 1 -- ; begin", "select $$; use b$$",
		"select 1; select 2", "select `;use`", "select pg_advisory_xact_lock(1)", "select temp from readings",
		"select @@transaction_read_only", "select 1 /* get_lock */", "/* a /* nested; */ begin; */ select 1",
		"select v$a$b from t", `select '\n', '; begin'`,
	},
	Writes: {
		"/* drop; */ update t set a_b = 1", "insert into t select 1", "with a as (select 1) select 1; delete from t",
		`insert into t values ('C:\t', 'a; end of story')`,
	},
	NotPlain:   {"show tables", "explain select 1", "commit prepared 'x'"},
	controlsTx: {"set transaction isolation level serializable", "lock table t in share mode", "release s"},

	LeavesState: {
		"select pg_advisory_lock(1)", "SELECT GET_LOCK('a', 1)", "select 1; select pg_try_advisory_lock_shared($1)",
	},
	NotPlain | LeavesState:          {"listen jobs", "LOCK TABLES t WRITE", "lock instance for backup"},
	NotPlain | MaySet | SetsLocal:   {"SET LOCAL app.tenant = 'a'"},
	MayChangeSettings | SetsLocal:   {"set local search_path = a"},
	NotPlain | MaySet | LeavesState: {"set @a = 1", "set statement_timeout = 5"},
	MaySet:                          {"select set_config('app.tenant', lower($1), TRUE)"},
	MaySet | LeavesState: {
		"select set_config('app.tenant', $1, false)", "select set_config('app.tenant', 'true', $1)", "select @a := 1",
	},
	rebinds: {"select * into t from u"},
	rebinds | LeavesState: {
		"select SET_CONFIG('search_path', 'a.b', false)", "select set_config($1, $2, false)",
		"select * into temp t from u", "select set_config('app.a', '', false), set_config('role', 'b', false)",
		"select 1 into @a", "select * into #t from u",
	},

	rollback: {
		"rollback work", "abort", "xa commit 'x'", "prepare transaction 'x'", "select 1; commit",
		"rollback -- to be safe",
	},
	rollback | ContinuesAfterRollback: {"rollback; commit", "rollback; select 1"},
	rollback | LoneCommit: {
		"COMMIT", "end", "commit and no chain", "COMMIT -- if nothing failed", "commit /* to disk */;",
		"commit # to disk",
	},
	controlsTx | MayRollBack | MayBegin:              {"rollback to savepoint s"},
	controlsTx | MayRollBack | MayBegin | LoneCommit: {"commit and chain", "COMMIT AND CHAIN NO RELEASE"},
	controlsTx | Savepoint | MayBegin:                {"savepoint s"},
	begin: {
		"-- x\nbegin", "BEGIN IMMEDIATE;", "start transaction", "select 1; begin", "xa start 'x'", "begin tran",
		"# don't\nselect 1; begin", "BEGIN NOT DEFERRABLE", "BEGIN -- rollback on error", "BEGIN /*action='commit'*/",
		"begin /* read only */", "/* route='/files/*' */ begin", "begin # then commit",
	},
	begin | MayRollBack | ContinuesAfterRollback: {"commit; begin"},
	committed: {"begin; select 1/0; commit", "begin; select 1; end"},
	committed | redefine: {
		"BEGIN; create index i on t (a); END",
		"begin; create trigger a after insert on t begin select 1; end; end",
		"begin; create function f() returns int as $$ begin return 1; end $$; commit",
	},

	begin | ReadOnlyTx:                         {"begin read only", "START TRANSACTION READ ONLY"},
	controlsTx | ReadOnlyTx:                    {"set transaction read only"},
	MayChangeSettings | SetsLocal | ReadOnlyTx: {"set local transaction_read_only = on"},
	rebinds | ReadOnlyTx:                       {"select set_config('transaction_read_only', 'on', true)"},
	NotPlain | MaySet | LeavesState | ReadOnlySession: {
		"set session characteristics as transaction read only", "SET SESSION TRANSACTION READ ONLY",
	},
	NotPlain | MaySet | LeavesState | ReadWriteSession: {"SET SESSION TRANSACTION READ WRITE"},
	set | ReadOnlySession: {
		"SET default_transaction_read_only = on", "set @@session.tx_read_only = 1", "set transaction_read_only = ?",
	},
	set | ReadWriteSession:                  {"SET default_transaction_read_only TO 'off'", "reset all"},
	rebinds | LeavesState | ReadOnlySession: {"select set_config('default_transaction_read_only', 'on', false)"},
	UnknownEffect | ReadWriteSession:        {"reset default_transaction_read_only"},

	UnknownEffect: {
		"call p()", "CALL p(@x)", "begin work.p()", "begin p(); end;", "begin work.p(); end;", "exec p", "p",
		"/*!40101 SET NAMES utf8 */", "attach 'x' as y", "prepare p as select 1", "call dbms_lock.request(1)",
		"declare c cursor with hold for select 1", "begin if a then p(); end if; end",
	},
	UnknownEffect | controlsTx | MayRollBack: {"BEGIN NOT ATOMIC select 1; COMMIT; END"},
	set: {
		"set search_path = a.b", "SET SESSION sql_mode = ''", "set @@session.sql_mode = ''", "set role a",
		"set @a = 1, sql_mode = ''", "set global read_only = 1", "set global transaction_read_only = 1",
		"alter session set nls_sort = binary",
	},
	set | ChangesNameResolution: {
		"USE b", "alter session set current_schema = b", "select 1; use b", `select '\''; use b`,
	},
	set | Deallocates:                    {"deallocate all"},
	set | Deallocates | ReadWriteSession: {"discard all"},
	set | MayBegin | StopsAutocommit:     {"set autocommit=0", "SET @@session.autocommit = OFF"},
	set | MayBegin | StartsAutocommit:    {"set autocommit = 1"},

	schema: {"create table t (a int)", "truncate t"},
	redefine: {
		"# x\nDrop table t", "select '; --'; drop table t", "recreate table t (a int)",
		"create trigger a after insert on t begin select 1; end",
	},
	schema | UnknownEffect: {
		"do $$ begin alter table t add b int; end $$", "/*!50001 DROP VIEW v */",
		"begin execute immediate 'drop table t'; end;",
	},
	schema | LeavesState: {
		"create temp table t (a int)", "CREATE TEMPORARY TABLE t (a int)", "create table #t (a int)",
	},
	redefine | begin:                    {"begin; create trigger a after insert on t begin select 1; end;"},
	redefine | controlsTx | MayRollBack: {"create procedure p() begin select 1; commit; end"},
	redefine | Alters: {
		"alter table t add b int", "alter system set default_transaction_read_only = on",
	},
}

func TestScanEffectClassifiesEachQuery(t *testing.T) {
	var cache EffectCache
	for expected, queries := range effects {
		for _, query := range queries {
			assert.Equal(t, expected, ScanEffect(query), query)
			assert.Equal(
				t, []Effect{expected, expected}, []Effect{cache.Scan(query).Effect, cache.Scan(query).Effect}, query,
			)
		}
	}
}

func TestDetectFormClassifiesEachQuery(t *testing.T) {
	for expected, queries := range map[Form][]string{
		Opaque: {
			"", "call p()", "select 1; select 2", "drop table t", "commit", "explain select 1", "copy t from stdin",
		},
		Query: {
			"select 1", "select ';'", "with a as (select 1) delete from t", "insert into t values (1)RETURNING(id)",
		},
		Write: {"insert into t values (1);\n", "update t set returning_at = 1", "MERGE into t"},
	} {
		for _, query := range queries {
			assert.Equal(t, expected, DetectForm(query), query)
		}
	}
}

func TestReadsClockFindsTimeLiterals(t *testing.T) {
	for query, expected := range map[string]bool{
		"values ($1, 'now')": true, "timestamp 'Tomorrow 10:00'": true, "'[yesterday,today)'": true,
		"values ($1, now())": false, "select today from t": false, "'nowhere'": false,
	} {
		assert.Equal(t, expected, ReadsClock(query), query)
	}
}

func scanAll(query string) Effect {
	DetectForm(query)
	MayReturnRows(query)
	HasPrepareSideEffects(query)
	ReadsClock(query)
	return ScanEffect(query)
}

// FuzzScan looks for panics, and checks that the first statement of a script is always detected.
func FuzzScan(f *testing.F) {
	for _, queries := range effects {
		for _, query := range queries {
			f.Add(query)
		}
	}
	f.Fuzz(func(t *testing.T, query string) {
		effect := scanAll(query)
		assert.False(t, effect.Has(LoneCommit) && !effect.Has(MayRollBack))
		assert.True(t, scanAll("alter table t;"+query).Has(Alters))
	})
}

// BenchmarkScan shows that the time for each byte does not grow with the query.
func BenchmarkScan(b *testing.B) {
	pieces := []string{
		";", "'", "';", "/*", "/*;", "/* /* */;", "--;", "$$;", "$a", "set_config(", "begin;", "end;",
		"set autocommit ", "(", "\\;",
	}
	for _, piece := range pieces {
		for _, size := range []int{1 << 14, 1 << 20} {
			query := strings.Repeat(piece, size/len(piece))
			b.Run(piece, func(b *testing.B) {
				b.SetBytes(int64(len(query)))
				for b.Loop() {
					scanAll(query)
				}
			})
		}
	}
}
