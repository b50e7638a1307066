package oracletest

import "github.com/sijms/go-ora/v2/converters"

// Type is an Oracle data type, by its number in the protocol.
type Type byte

// The types that the fake server distinguishes.
const (
	TypeText   Type = 1
	TypeNumber Type = 2
	TypeRaw    Type = 23
	TypeObject Type = 109 // a user-defined type, as an argument only
)

// Value is a column's value or an argument. An argument has the type that the
// client last declared for its index, which go-ora can leave stale.
type Value struct {
	Type Type
	Data string // as on the wire; empty for NULL
}

// Text returns a VARCHAR2.
func Text(s string) Value { return Value{TypeText, s} }

// Number returns a NUMBER.
func Number(n int64) Value { return Value{TypeNumber, string(converters.EncodeInt64(n))} }

// Raw returns a RAW.
func Raw(b []byte) Value { return Value{TypeRaw, string(b)} }
