package sqltext

import "strings"

// Effect is the set of ways in which executing a query may affect later ones.
// A plain SELECT has none.
type Effect uint32

const (
	// Writes marks an INSERT, UPDATE, DELETE or the like.
	Writes Effect = 1 << iota
	// NotPlain marks any statement that is neither a query nor a write.
	NotPlain
	// MaySet may change a setting or variable, even if only for the transaction.
	MaySet
	// LeavesState may leave a setting, lock, subscription or temporary object in the session.
	LeavesState
	// LeavesTxState leaves state that ends with the current transaction, or with the next if none is open.
	LeavesTxState
	// SetsLocal marks SET LOCAL, which lasts for the transaction on PostgreSQL and for the session on MySQL.
	SetsLocal
	// MayChangeNameResolution may change which objects names refer to on this connection.
	MayChangeNameResolution
	// ChangesNameResolution marks USE, and an ALTER SESSION that does the same.
	ChangesNameResolution
	// Deallocates drops the session's prepared statements on the server.
	Deallocates
	// MayAlter may change which objects names refer to on every connection.
	MayAlter
	// Alters marks an ALTER of a schema object.
	Alters
	// NeedsUnusedObject marks DDL that may fail while a prepared statement refers to its object.
	NeedsUnusedObject

	// Begins starts a transaction, which the same query may also end.
	Begins
	// Ends ends a transaction and leaves none open.
	Ends
	// MayBegin may leave a transaction open.
	MayBegin
	// LoneCommit marks a query whose only statement is a COMMIT.
	LoneCommit
	// MayRollBack may undo earlier statements. A COMMIT does so in an aborted transaction.
	MayRollBack
	// ContinuesAfterRollback marks a script in which a statement follows one with MayRollBack.
	ContinuesAfterRollback
	// Savepoint starts a transaction on SQLite, if none is open.
	Savepoint
	// StopsAutocommit makes every later statement on MySQL start a transaction.
	StopsAutocommit
	// StartsAutocommit reverses StopsAutocommit.
	StartsAutocommit

	// ReadOnlyTx makes the current or next transaction refuse writes.
	ReadOnlyTx
	// ReadOnlySession makes the session refuse writes.
	ReadOnlySession
	// ReadWriteSession reverses ReadOnlySession.
	ReadWriteSession

	// MayChangeSettings may change any setting of the session.
	MayChangeSettings = NotPlain | MaySet | MayChangeNameResolution
	// UnknownEffect is assumed for code that cannot be scanned, such as a procedure.
	UnknownEffect = MayChangeSettings | LeavesState | MayBegin

	// controlsTx is common to the statements that begin or end a transaction.
	controlsTx = NotPlain | LeavesTxState
)

// Has reports whether e includes any of effects.
func (e Effect) Has(effects Effect) bool { return e&effects != 0 }

// ScanEffect returns the combined effect of the statements in query.
func ScanEffect(query string) (combined Effect) {
	statementCount, blockDepth := 0, 0
	for statement := range splitScript(query) {
		verb, rest := cutFirstWord(statement.text)
		effect := scanStatement(verb, rest, statement.text)
		switch {
		case blockDepth > 0 && isOneOf(verb, "end"):
			if !startsWith(rest, "if", "loop", "case", "while", "repeat", "for") {
				blockDepth--
			}
			continue
		case blockDepth > 0: // It is the body of a routine, or may run only on some condition.
			effect &^= Begins | Ends
		case statement.mayBeQuoted:
			effect &^= Ends
		}
		if opensBlock(verb, rest, statement) {
			blockDepth++
		}

		if combined.Has(MayRollBack) {
			effect |= ContinuesAfterRollback
		}
		if effect.Has(Begins) {
			combined &^= Ends
		}
		if effect.Has(Ends) {
			combined &^= MayBegin
		}
		combined |= effect
		statementCount++
	}
	if statementCount > 1 {
		combined &^= LoneCommit
	}
	return combined
}

// opensBlock reports whether the statement starts procedural code, which a later END closes.
func opensBlock(verb, rest string, statement statement) bool {
	if isOneOf(verb, "begin") {
		return !startsTransaction(rest)
	}
	return statement.hasBegin && classifyVerb(verb) == Opaque
}

// scanStatement takes the statement's text, and the same split after its first word.
func scanStatement(verb, rest, text string) Effect {
	switch classifyVerb(verb) {
	case Query:
		return scanBody(text)
	case Write:
		return Writes | scanBody(text)
	case Opaque:
	}
	effect := scanCommand(verb, rest)
	if effect.Has(Alters) {
		return effect // The SET in ALTER ROLE or ALTER SYSTEM does not apply to this session.
	}
	return effect | scanBody(text)
}

// scanCommand returns the effect of a statement that is neither a query nor a write.
func scanCommand(verb, rest string) Effect {
	const changesSession = MayChangeSettings | LeavesState
	object, _ := cutFirstWord(rest)
	is := func(expectedVerb string, expectedObjects ...string) bool {
		return isOneOf(verb, expectedVerb) && isOneOf(object, expectedObjects...)
	}
	switch {
	case isOneOf(verb, "begin") && startsTransaction(rest), is("start", "transaction"), is("xa", "start", "begin"):
		return scanBegin(rest)
	case is("commit", "prepared"), is("rollback", "prepared"): // These run outside a transaction.
		return NotPlain
	case isOneOf(verb, "commit", "end"):
		return scanEnd(rest) | LoneCommit
	case isOneOf(verb, "rollback", "abort"), is("xa", "commit", "rollback"), is("prepare", "transaction"):
		return scanEnd(rest)
	case isOneOf(verb, "savepoint"):
		return controlsTx | Savepoint | MayBegin
	case isOneOf(verb, "listen"), isOneOf(verb, "lock") && containsWord(rest, "read", "write", "instance"):
		return NotPlain | LeavesState // MySQL's locks outlive transactions.
	case isOneOf(verb, "release", "lock"):
		return controlsTx
	case isOneOf(verb, "set"):
		return NotPlain | scanSet(rest)
	case isOneOf(verb, "show", "describe", "explain", "copy", "notify"):
		return NotPlain
	case isOneOf(verb, "use"), is("alter", "session") && containsWord(rest, "current_schema", "container", "edition"):
		return changesSession | ChangesNameResolution
	case is("alter", "session"):
		return changesSession
	case is("discard", "all"):
		return changesSession | Deallocates | ReadWriteSession
	case isOneOf(verb, "discard", "deallocate"):
		return changesSession | Deallocates
	case is("reset", "all"):
		return changesSession | ReadWriteSession
	case isOneOf(verb, "alter"):
		return MayChangeSettings | MayAlter | Alters | NeedsUnusedObject
	case isOneOf(verb, "drop", "rename", "recreate"), isOneOf(verb, "create") && !containsWord(rest, "table"):
		return MayChangeSettings | MayAlter | NeedsUnusedObject
	case isOneOf(verb, ddlVerbs...):
		return MayChangeSettings | MayAlter
	case containsWord(rest, ddlVerbs...):
		return UnknownEffect | MayAlter
	}
	return UnknownEffect
}

var ddlVerbs = []string{"create", "alter", "drop", "rename", "truncate", "grant", "revoke", "comment"}

// startsTransaction reports whether a BEGIN followed by rest starts a
// transaction, and not a block of PL/SQL or T-SQL.
func startsTransaction(rest string) bool {
	word, rest := cutFirstWord(rest)
	switch {
	case word == "":
		return rest == "" || rest[0] == '#'
	case isOneOf(word, "not"):
		return startsWith(rest, "deferrable")
	case strings.HasPrefix(rest, "."), strings.HasPrefix(rest, "("): // a call, such as work.p()
		return false
	}
	return isOneOf(word, "work", "tran", "transaction", "deferred", "immediate", "exclusive", "isolation", "read",
		"deferrable")
}

func scanBegin(modes string) Effect {
	modes, _, _ = strings.Cut(modes, "# ") // MySQL's comment
	switch {
	case containsWord(modes, "commit", "rollback"): // T-SQL needs no semicolons between statements.
		return UnknownEffect | Begins | Ends | MayRollBack
	case containsWord(modes, "only"):
		return controlsTx | Begins | MayBegin | ReadOnlyTx
	}
	return controlsTx | Begins | MayBegin
}

// scanEnd returns the effect of a COMMIT, END or ROLLBACK followed by modes.
func scanEnd(modes string) Effect {
	modes, _, _ = strings.Cut(modes, "# ")
	previous := ""
	for word := range iterateWords(modes) {
		if isOneOf(word, "to") || isOneOf(word, "chain") && !isOneOf(previous, "no") {
			return controlsTx | MayRollBack | MayBegin
		}
		previous = word
	}
	return controlsTx | MayRollBack | Ends
}
