package oracletest

import "strings"

// cursor is a parsed statement that the client can execute again by its ID.
type cursor struct {
	query    string
	argTypes []Type
	outputs  map[int]Value // of the last execution; the client omits these until it declares the types again
}

// execute handles a call that declares the argument types, and includes the query
// unless the client already has a cursor for it.
func (s *Session) execute(r *request) message {
	const parseOption = 1
	parse := r.readNumber()&parseOption != 0
	id := r.readNumber()
	r.skip(1)
	r.readNumber() // query length
	r.readOptionalNumber()
	r.skip(2)
	r.readOptionalNumber() // fetch size; all rows are sent in one reply
	r.readNumber()         // LOB fetch size
	argCount := r.readOptionalNumber()
	r.skip(7)
	if parse {
		query := r.readValue()
		if isLogonQuery(query) {
			return s.waitForDelay(query, buildStatusReply(codeNoSuchTable))
		}
		s.lastCursor++
		id = s.lastCursor
		s.cursors[id] = &cursor{query: query}
	}
	r.skipNumbers(13)
	if c := s.cursors[id]; c != nil {
		c.argTypes, c.outputs = readArgTypes(r, argCount), nil
	}
	return s.executeCursor(id, r, parse)
}

// reexecute executes a cursor with new arguments of the last declared types.
func (s *Session) reexecute(r *request) message {
	id := r.readNumber()
	r.skipNumbers(3)
	return s.executeCursor(id, r, false)
}

func (s *Session) executeCursor(id int, r *request, parsed bool) message {
	c := s.cursors[id]
	if c == nil {
		return buildStatusReply(codeInvalidCursor)
	}
	statement := Statement{Session: s.id, Text: strings.TrimSpace(c.query), Args: c.readArgs(r), Parsed: parsed}
	s.server.recordStatement(statement)
	result := s.server.getResult(statement)
	c.outputs = result.Out
	return s.waitForDelay(statement.Text, message{}.result(result, statement, id))
}

func (s *Session) closeCursor(r *request) {
	r.skip(3)
	delete(s.cursors, r.readNumber())
	s.server.updateCounts(func(c *Counts) { c.CursorCloses++ })
}

func readArgTypes(r *request, count int) []Type {
	var types []Type
	for range count {
		types = append(types, Type(r.readByte()))
		r.skip(3)          // flags, precision and scale
		r.skipNumbers(3)   // size, array size and more flags
		r.readSizedValue() // the ID of an object type
		r.skipNumbers(2)   // its version, and the character set
		r.readOptionalNumber()
	}
	return types
}

func (c *cursor) readArgs(r *request) []Value {
	if len(c.argTypes) == 0 {
		return nil
	}
	r.skip(1)
	args := make([]Value, len(c.argTypes))
	for i, argType := range c.argTypes {
		if _, isOutput := c.outputs[i]; isOutput {
			args[i].Type = argType
			continue
		}
		if argType == TypeObject {
			r.skipNumbers(5)
			r.skip(2)
		}
		args[i] = Value{argType, r.readValue()}
	}
	return args
}
