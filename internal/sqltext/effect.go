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
	// LeavesState leaves a setting, lock, subscription or temporary object in the session.
	LeavesState
	// MayChangeNameResolution may change which objects names refer to on this connection.
	MayChangeNameResolution
	// ChangesNameResolution marks USE and ALTER SESSION.
	ChangesNameResolution
	// Deallocates drops the session's prepared statements on the server.
	Deallocates
	// MayAlter may change which objects names refer to on every connection.
	MayAlter
	// Alters marks an ALTER of a schema object.
	Alters

	// Begins starts a transaction, which the same query may also end.
	Begins
	// Ends ends a transaction and leaves none open.
	Ends
	// Commits commits a transaction that was open before the query.
	Commits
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

	// UnknownEffect is assumed for code that cannot be scanned, such as a procedure.
	UnknownEffect = NotPlain | MaySet | MayChangeNameResolution
)

// Has reports whether e includes any of effects.
func (e Effect) Has(effects Effect) bool { return e&effects != 0 }

// ScanEffect returns the combined effect of the statements in query.
func ScanEffect(query string) Effect {
	if query = trimLeadingComments(query); strings.IndexByte(query, ';') < 0 {
		return scanStatement(query)
	}
	var combined Effect
	lastQuote := strings.LastIndexAny(query, `'"$`)
	for rest, trustQuotes := query, strings.IndexByte(query, '\\') < 0; rest != ""; {
		var statement string
		start := len(query) - len(rest)
		statement, rest, trustQuotes = cutStatement(rest, trustQuotes)
		effect := scanStatement(statement)
		// END may close a block, such as a trigger's body, and with untrusted
		// quotes the statement may be part of a literal.
		if combined.Has(MayChangeNameResolution) && startsWith(statement, "end") || !trustQuotes && 0 < start && start <= lastQuote {
			effect &^= Ends | Commits
		}
		if word, rest := cutFirstWord(statement); combined.Has(MayRollBack) && (word != "" || rest != "") {
			effect |= ContinuesAfterRollback
		}
		if combined.Has(Begins | Ends) {
			effect &^= Commits
		}
		if effect.Has(Begins) {
			combined &^= Ends
		}
		combined |= effect
	}
	return combined
}

func scanStatement(statement string) Effect {
	verb, rest := cutFirstWord(statement)
	switch classifyVerb(verb) {
	case Query:
		return scanBody(statement)
	case Write:
		return Writes | scanBody(statement)
	case Opaque:
	}
	effect := scanCommand(verb, rest)
	if effect.Has(Alters) {
		return effect // The SET in ALTER ROLE or ALTER SYSTEM does not apply to this session.
	}
	return effect | scanBody(statement)
}

// scanCommand returns the effect of a statement that is neither a query nor a write.
func scanCommand(verb, rest string) Effect {
	object, _ := cutFirstWord(rest)
	switch {
	case verb == "" && rest == "":
		return 0
	case isOneOf(verb, "begin") && startsTransaction(rest), isOneOf(verb, "start") && isOneOf(object, "transaction"),
		isOneOf(verb, "xa") && isOneOf(object, "start", "begin"):
		return NotPlain | scanBegin(rest)
	case isOneOf(verb, "commit", "end"), isOneOf(verb, "xa") && isOneOf(object, "commit"), isOneOf(verb, "prepare") && isOneOf(object, "transaction"):
		return NotPlain | scanEnd(rest, Commits)
	case isOneOf(verb, "rollback", "abort"), isOneOf(verb, "xa") && isOneOf(object, "rollback"):
		return NotPlain | scanEnd(rest, 0)
	case isOneOf(verb, "savepoint"):
		return NotPlain | Savepoint
	case isOneOf(verb, "set"):
		return NotPlain | scanSet(rest)
	case isOneOf(verb, "listen"), isOneOf(verb, "lock") && containsWord(rest, "read", "write"): // MySQL's table locks outlive transactions.
		return NotPlain | LeavesState
	case isOneOf(verb, "release", "show", "describe", "copy", "lock", "unlisten", "notify"):
		return NotPlain
	case isOneOf(verb, "use"), isOneOf(verb, "alter") && isOneOf(object, "session"):
		return UnknownEffect | ChangesNameResolution | LeavesState
	case isOneOf(verb, "discard") && isOneOf(object, "all"):
		return UnknownEffect | Deallocates | ReadWriteSession
	case isOneOf(verb, "discard", "deallocate"):
		return UnknownEffect | Deallocates
	case isOneOf(verb, "reset") && isOneOf(object, "all"):
		return UnknownEffect | ReadWriteSession
	case isOneOf(verb, "prepare", "attach", "pragma", "handler"), isOneOf(verb, "declare") && containsWord(rest, "hold", "temporary"),
		isOneOf(verb, "flush") && containsWord(rest, "lock"), verb == "" && containsWord(rest, "set", "use"): // The last is MySQL's /*! SET ... */.
		return UnknownEffect | LeavesState
	case isOneOf(verb, "alter"):
		return UnknownEffect | MayAlter | Alters
	case isOneOf(verb, ddlVerbs...) || containsWord(rest, ddlVerbs...):
		return UnknownEffect | MayAlter
	}
	return UnknownEffect
}

var ddlVerbs = []string{"create", "alter", "drop", "rename", "truncate", "grant", "revoke"}

// startsTransaction reports whether a BEGIN followed by rest starts a
// transaction, and not a block of PL/SQL or T-SQL.
func startsTransaction(rest string) bool {
	word, rest := cutFirstWord(rest)
	return word == "" && rest == "" || !strings.HasPrefix(rest, ".") && !strings.HasPrefix(rest, "(") &&
		isOneOf(word, "work", "tran", "transaction", "deferred", "immediate", "exclusive", "isolation", "read", "deferrable")
}

func scanBegin(modes string) Effect {
	switch {
	case containsWord(modes, "commit", "rollback"): // T-SQL needs no semicolons between statements.
		return UnknownEffect | Begins | Ends | MayRollBack
	case containsWord(modes, "only"):
		return Begins | ReadOnlyTx
	}
	return Begins
}

// scanEnd returns the effect of a COMMIT, END or ROLLBACK followed by rest.
func scanEnd(rest string, commits Effect) Effect {
	switch {
	case containsWord(rest, "if", "loop", "case"):
		return 0
	case containsWord(rest, "to"), containsWord(rest, "chain") && !containsWord(rest, "no"):
		return MayRollBack | commits
	}
	return MayRollBack | commits | Ends
}
