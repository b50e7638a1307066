package sqltext

import "strings"

// scanSet returns the effect of a SET followed by settings. The settings that
// services change on every request are known not to affect name resolution.
func scanSet(settings string) Effect {
	name, rest := cutFirstWord(settings)
	if isOneOf(name, "transaction", "constraints") {
		return LeavesTxState | scanAccessMode(rest, ReadOnlyTx, 0)
	}
	effect := MaySet | LeavesState
	if isOneOf(name, "local") {
		effect = MaySet | SetsLocal
	}
	if isOneOf(name, "local", "session") {
		name, rest = cutFirstWord(rest)
	}
	switch {
	case isOneOf(name, "transaction", "characteristics"):
		return effect | scanAccessMode(rest, ReadOnlySession, ReadWriteSession)
	case strings.Contains(rest, ","): // MySQL sets several variables in one statement.
	case isOneOf(name, "statement_timeout", "lock_timeout", "application_name"),
		name != "" && strings.HasPrefix(rest, "."),
		name == "" && strings.HasPrefix(rest, "@") && !strings.HasPrefix(rest, "@@"):
		return effect
	}
	for word, rest := range iterateWords(settings) {
		if isOneOf(word, "autocommit") {
			return effect | MayChangeSettings | MayBegin | scanSwitch(rest, StartsAutocommit, StopsAutocommit)
		}
	}
	return effect | MayChangeSettings
}

// scanAccessMode selects an effect by the READ ONLY or READ WRITE in modes.
func scanAccessMode(modes string, readOnly, readWrite Effect) Effect {
	switch {
	case containsWord(modes, "only"):
		return readOnly
	case containsWord(modes, "write"):
		return readWrite
	}
	return 0
}

// scanSwitch selects an effect by the boolean value in assignment, the SQL
// after a setting's name. A value that cannot be read, such as $1, counts as on.
func scanSwitch(assignment string, on, off Effect) Effect {
	const separators = " \t\r\n:=',"
	value, rest := cutWord(strings.TrimLeft(assignment, separators))
	if isOneOf(value, "to") {
		value, _ = cutWord(strings.TrimLeft(rest, separators))
	}
	if isOneOf(value, "0", "off", "false") {
		return off
	}
	return on
}

// scanBody returns the effects that can appear anywhere in a statement, also in
// one that looks like a plain query. It does not skip literals, which may hold
// dynamic SQL.
func scanBody(statement string) (effect Effect) {
	if strings.Contains(statement, ":=") && strings.Contains(statement, "@") { // MySQL's assignment to a user variable
		effect |= MaySet | LeavesState
	}
	previous, selects, sets := "", false, false
	for word, rest := range iterateWords(statement) {
		var buffer [len("pg_try_advisory_lock_shared") + 2]byte
		switch string(toLower(word, buffer[:])) {
		case "select":
			selects = true
		case "set", "reset":
			sets = true
		case "into":
			if selects && !isOneOf(previous, "insert", "merge") {
				effect |= MaySet | MayChangeNameResolution | scanTarget(rest) // The new table may hide another.
			}
		case "table":
			effect |= scanTarget(rest)
		case "temp", "temporary":
			if isOneOf(previous, "create", "replace", "into", "local", "global", "private") {
				effect |= LeavesState
			}
		case "pg_temp", "get_lock", "sp_getapplock", "sp_set_session_context", "dbms_lock", "dbms_session",
			"pg_advisory_lock", "pg_advisory_lock_shared", "pg_try_advisory_lock", "pg_try_advisory_lock_shared":
			effect |= LeavesState
		case "set_config":
			effect |= scanSetConfig(rest)
			sets = true
		case "default_transaction_read_only", "transaction_read_only", "tx_read_only":
			if sets {
				effect |= scanReadOnlySetting(previous, rest)
			}
		}
		previous = word
	}
	isLocalSetConfig := effect.Has(MaySet) && !effect.Has(LeavesState)
	if effect.Has(ReadOnlySession) && isLocalSetConfig {
		effect ^= ReadOnlySession | ReadOnlyTx
	}
	return effect
}

// scanTarget reports state if name starts with SQL Server's # for a temporary
// table or MySQL's @ for a user variable.
func scanTarget(name string) Effect {
	name = strings.TrimLeft(name, " \t\r\n[")
	if strings.HasPrefix(name, "#") || strings.HasPrefix(name, "@") {
		return LeavesState
	}
	return 0
}

// scanReadOnlySetting returns the effect of assigning to a read-only setting
// whose name follows the word scope.
func scanReadOnlySetting(scope, assignment string) Effect {
	switch {
	case isOneOf(scope, "global", "persist"):
		return 0
	case isOneOf(scope, "reset"):
		return ReadWriteSession
	case isOneOf(scope, "local"):
		return scanSwitch(assignment, ReadOnlyTx, 0)
	}
	return scanSwitch(assignment, ReadOnlySession, ReadWriteSession)
}

// scanSetConfig returns the effect of PostgreSQL's set_config(name, value, is_local).
func scanSetConfig(arguments string) Effect {
	// maxArgumentsLength keeps the scan linear if the parentheses are unbalanced.
	const maxArgumentsLength = 256
	effect := MaySet | LeavesState
	literal, isQuoted := strings.CutPrefix(strings.TrimLeft(arguments, "( \t\r\n"), "'")
	_, afterPrefix := cutWord(literal)
	if isCustom := isQuoted && strings.HasPrefix(afterPrefix, "."); !isCustom {
		effect |= MayChangeNameResolution
	}
	depth, lastComma := 0, 0
	for i := range min(len(arguments), maxArgumentsLength) {
		switch arguments[i] {
		case '(':
			depth++
		case ',':
			lastComma = i
		case ')':
			depth--
			if depth > 0 {
				continue
			}
			if isOneOf(strings.Trim(arguments[lastComma:i], ", \t\r\n'"), "true") {
				effect &^= LeavesState
			}
			return effect
		}
	}
	return effect
}
