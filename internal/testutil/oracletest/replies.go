package oracletest

import (
	"fmt"
	"maps"
	"slices"
)

// A reply is a series of parts, each starting with one of these types. The last is a status.
const (
	statusPart     = 4
	rowHeaderPart  = 6
	rowPart        = 7
	propertiesPart = 8
	directionsPart = 11
	columnsPart    = 16
)

// The ORA codes that the server returns without a handler or a fault.
const (
	codeNoSuchTable   = 942
	codeInvalidCursor = 1001
	codeCancelled     = 1013
	codeWrongPassword = 1017
	codeNoMoreRows    = 1403
)

const (
	charsetUTF8  = 873
	charsetUTF16 = 2000
	columnWidth  = 4000
)

func buildSuccessReply() message        { return buildStatusReply(0) }
func buildStatusReply(code int) message { return message{}.status(code, 0, 0) }

func (m message) status(code, cursor, rowsAffected int) message {
	m = m.bytes(statusPart).number(rowsAffected).number(code).zeros(2).number(cursor).zeros(21)
	if code == 0 {
		return m
	}
	return m.value(fmt.Sprintf("ORA-%05d: from the fake server", code))
}

// result appends the reply to one execution of statement. The client caches the
// columns from the execution that parsed it.
func (m message) result(r Result, statement Statement, cursor int) message {
	switch {
	case r.Code != 0:
		return m.status(r.Code, cursor, 0)
	case len(r.Columns) == 0:
		return m.outputs(r.Out, len(statement.Args)).status(0, cursor, r.RowsAffected)
	case statement.Parsed:
		m = m.columns(r)
	}
	return m.rows(r).status(codeNoMoreRows, cursor, 0)
}

func (m message) columns(r Result) message {
	m = m.bytes(columnsPart, 0).number(columnWidth * len(r.Columns)).number(len(r.Columns)).zeros(1)
	for i, name := range r.Columns {
		columnType := TypeText
		if len(r.Rows) > 0 {
			columnType = r.Rows[0][i].Type
		}
		m = m.bytes(byte(columnType)).
			zeros(3). // flags, precision and scale
			number(columnWidth).
			zeros(4). // array size, more flags, and the ID and version of an object type
			number(charsetUTF8).bytes(1).number(columnWidth).
			bytes(1, 0). // it may be NULL
			sizedValue(name).
			zeros(2) // the schema and name of an object type
	}
	return m.zeros(1)
}

func (m message) rowHeader(part byte, columns int) message {
	return m.bytes(part, 0).number(columns).zeros(5)
}

func (m message) rows(r Result) message {
	m = m.rowHeader(rowHeaderPart, len(r.Columns))
	for _, row := range r.Rows {
		m = m.bytes(rowPart)
		for _, v := range row {
			m = m.value(v.Data)
		}
	}
	return m
}

func (m message) outputs(out map[int]Value, args int) message {
	const directionIn, directionOut = 32, 16
	if len(out) == 0 {
		return m
	}
	directions := slices.Repeat([]byte{directionIn}, args)
	for i := range out {
		directions[i] = directionOut
	}
	m = m.rowHeader(directionsPart, args).bytes(directions...).bytes(rowPart)
	for _, i := range slices.Sorted(maps.Keys(out)) {
		m = m.value(out[i].Data).number(0)
	}
	return m
}
