package drivercall

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strconv"
)

// Named converts values to arguments with ordinals from 1, and unwraps each sql.NamedArg.
func Named[V any](values []V) []driver.NamedValue {
	args := make([]driver.NamedValue, len(values))
	for i, value := range values {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
		if named, ok := args[i].Value.(sql.NamedArg); ok {
			args[i].Name, args[i].Value = named.Name, named.Value
		}
	}
	return args
}

// Check converts arg in the order that database/sql uses: the NamedValueChecker of
// stmt or else of conn, and then the ColumnConverter of stmt. It returns
// driver.ErrSkip if none of them handles arg. stmt may be nil.
func Check(conn driver.Conn, stmt driver.Stmt, arg *driver.NamedValue) error {
	checker, ok := stmt.(driver.NamedValueChecker)
	if !ok {
		checker, ok = conn.(driver.NamedValueChecker)
	}
	if ok {
		if err := checker.CheckNamedValue(arg); !Skipped(err) {
			return err
		}
	}
	converter, ok := stmt.(driver.ColumnConverter)
	if !ok {
		return driver.ErrSkip
	}
	if n := stmt.NumInput(); n >= 0 && arg.Ordinal > n {
		return nil // The caller reports the wrong argument count.
	}
	return convertColumn(converter, arg)
}

func convertColumn(converter driver.ColumnConverter, arg *driver.NamedValue) error {
	original, err := resolveValuer(arg.Value)
	if err != nil {
		return err
	}
	arg.Value, err = converter.ColumnConverter(arg.Ordinal - 1).ConvertValue(original)
	if err == nil && !driver.IsValue(arg.Value) {
		return fmt.Errorf("driver ColumnConverter error converted %T to unsupported type %T", original, arg.Value)
	}
	return err
}

func resolveValuer(value driver.Value) (driver.Value, error) {
	valuer, ok := value.(driver.Valuer)
	if !ok {
		return value, nil
	}
	// A nil pointer is NULL if Value has a value receiver, since the call would panic.
	v := reflect.ValueOf(value)
	isNilPointer := v.Kind() == reflect.Pointer && v.IsNil()
	if isNilPointer && v.Type().Elem().Implements(reflect.TypeFor[driver.Valuer]()) {
		return nil, nil
	}
	value, err := valuer.Value()
	if err == nil && !driver.IsValue(value) {
		err = fmt.Errorf("non-subset type %T returned from Value", value)
	}
	return value, err
}

// Convert returns a copy of args, converted as database/sql would for stmt, or
// for conn if stmt is nil. It omits those that get driver.ErrRemoveArgument.
func Convert(conn driver.Conn, stmt driver.Stmt, args []driver.NamedValue) ([]driver.NamedValue, error) {
	converted := make([]driver.NamedValue, 0, len(args))
	for _, original := range args {
		converted = append(converted, original)
		arg := &converted[len(converted)-1]
		arg.Ordinal = len(converted)
		err := Check(conn, stmt, arg)
		if Skipped(err) {
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
		switch {
		case errors.Is(err, driver.ErrRemoveArgument):
			converted = converted[:len(converted)-1]
		case err != nil:
			return nil, fmt.Errorf("sql: converting argument %s type: %w", formatArgName(arg), err)
		}
	}
	return converted, nil
}

// Skipped reports whether err is driver.ErrSkip itself. As in database/sql, a
// wrapped driver.ErrSkip is an ordinary error.
func Skipped(err error) bool {
	return err == driver.ErrSkip //nolint:errorlint // database/sql compares with == too.
}

func formatArgName(arg *driver.NamedValue) string {
	if arg.Name != "" {
		return "with name " + strconv.Quote(arg.Name)
	}
	return "$" + strconv.Itoa(arg.Ordinal)
}
