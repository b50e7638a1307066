package stmtcache

import (
	"cmp"
	"database/sql/driver"
	"hash/maphash"
	"reflect"
	"strings"
	"time"
)

// ArgSignature is a hash of the names and types of a statement's arguments. It is never 0.
type ArgSignature uint64

// maxScalarBytes is the size above which go-ora sends a value as a temporary LOB,
// which lives until the statement is closed.
const maxScalarBytes = 32767

// ComputeArgSignature distinguishes everything that go-ora declares differently to the
// server: NULL, a LOB and each Go type, including that of an output's destination.
func ComputeArgSignature(args []driver.NamedValue) ArgSignature {
	type argument struct {
		before    uint64
		name      string
		typ, dest reflect.Type
		scalar    bool
	}
	var hash uint64
	for _, arg := range args {
		next := argument{hash, arg.Name, reflect.TypeOf(arg.Value), getDestType(arg.Value), IsScalar(arg.Value)}
		hash = maphash.Comparable(seed, next)
	}
	return ArgSignature(hash | 1)
}

// RecordArgTypes reports whether e has now had arguments of different types at one index.
// Unlike an ArgSignature it ignores NULL, which changes no type on MySQL.
func (e *Entry) RecordArgTypes(args []driver.NamedValue) (hasMixedTypes bool) {
	for i, arg := range args {
		if i == len(e.argTypes) {
			e.argTypes = append(e.argTypes, nil)
		}
		if argType := reflect.TypeOf(arg.Value); argType != nil {
			e.argTypes[i] = cmp.Or(e.argTypes[i], argType)
			e.hasMixedTypes = e.hasMixedTypes || e.argTypes[i] != argType
		}
	}
	return e.hasMixedTypes
}

// getDestType returns the destination type of a sql.Out or of a driver's equivalent, or nil.
func getDestType(value driver.Value) reflect.Type {
	v := reflect.Indirect(reflect.ValueOf(value))
	if v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]() {
		return findInterfaceFieldType(v)
	}
	return nil
}

// findInterfaceFieldType is a function of its own because the iterator allocates on entry.
func findInterfaceFieldType(structValue reflect.Value) reflect.Type {
	for _, field := range structValue.Fields() {
		if field.Kind() == reflect.Interface && !field.IsNil() {
			return field.Elem().Type()
		}
	}
	return nil
}

// IsLOB reports whether go-ora sends or receives arg as a temporary LOB.
func IsLOB(arg driver.NamedValue) bool {
	v := reflect.Indirect(reflect.ValueOf(arg.Value))
	switch v.Kind() {
	case reflect.String, reflect.Slice:
		return v.Len() > maxScalarBytes
	case reflect.Struct: // Clob, NClob and Blob, also as an output's destination
		dest := getDestType(arg.Value)
		return strings.HasSuffix(v.Type().String(), "lob") || dest != nil && strings.HasSuffix(dest.String(), "lob")
	default:
		return false
	}
}

// IsScalar reports whether value leaves no state in a driver's statement.
func IsScalar(value driver.Value) bool {
	v := reflect.Indirect(reflect.ValueOf(value))
	switch v.Kind() {
	case reflect.Invalid, reflect.Bool:
		return true
	case reflect.String:
		return v.Len() <= maxScalarBytes
	case reflect.Slice, reflect.Array:
		return v.Type().Elem().Kind() == reflect.Uint8 && v.Len() <= maxScalarBytes
	case reflect.Struct:
		return v.Type() == reflect.TypeFor[time.Time]()
	default:
		return v.CanInt() || v.CanUint() || v.CanFloat()
	}
}
