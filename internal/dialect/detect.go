package dialect

import (
	"database/sql/driver"
	"reflect"
	"slices"
	"strings"
)

// LookupByName returns the dialect with this name, in any letter case, or nil.
func LookupByName(name string) *Dialect {
	name = strings.ToLower(strings.TrimSpace(name))
	return findDialect(func(d *Dialect) bool { return slices.Contains(d.names, name) })
}

// ListNames returns the names that LookupByName accepts, sorted.
func ListNames() (names []string) {
	for _, d := range knownDialects {
		names = append(names, d.names...)
	}
	slices.Sort(names)
	return names
}

// GetName returns the driver's usual name, or "" if it has none.
func (d *Dialect) GetName() string {
	if len(d.names) == 0 {
		return ""
	}
	return d.names[0]
}

// DetectFromDriverName returns the dialect for a name from sql.Register, or nil.
// Wrappers add a prefix or suffix, as in "pgx-otelsql-0" or New Relic's "nrmysql".
func DetectFromDriverName(name string) *Dialect {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return strings.ContainsRune("-_:/. ", r) }) {
		if d := LookupByName(strings.TrimPrefix(part, "nr")); d != nil {
			return d
		}
	}
	return nil
}

// DetectFromConnector returns the dialect whose package defines the type of c or of
// c.Driver(), or nil.
func DetectFromConnector(c driver.Connector) *Dialect {
	// database/sql calls Driver only on request, so a connector's may panic.
	defer func() { _ = recover() }()
	if d := detectFromType(reflect.TypeOf(c)); d != nil {
		return d
	}
	return detectFromType(reflect.TypeOf(c.Driver()))
}

// DetectFromConn returns the dialect whose package defines the type of conn or of a
// connection that conn wraps, or nil.
func DetectFromConn(conn driver.Conn) *Dialect {
	for ; conn != nil; conn = UnwrapConn(conn) {
		if d := detectFromType(reflect.TypeOf(conn)); d != nil {
			return d
		}
	}
	return nil
}

// UnwrapConn returns the connection that conn wraps, or nil if conn exposes none.
func UnwrapConn(conn driver.Conn) driver.Conn {
	switch wrapper := conn.(type) {
	case interface{ Raw() driver.Conn }:
		return wrapper.Raw()
	case interface{ Unwrap() driver.Conn }:
		return wrapper.Unwrap()
	case interface{ WrappedConn() driver.Conn }: // Datadog's
		return wrapper.WrappedConn()
	}
	return nil
}

func detectFromType(t reflect.Type) *Dialect {
	path := getPackagePath(t)
	return findDialect(func(d *Dialect) bool {
		return slices.ContainsFunc(d.packages, func(part string) bool { return strings.Contains(path, part) })
	})
}

// getPackagePath returns the import path of t with a trailing slash, so that a
// pattern such as "/lib/pq/" matches only whole path elements.
func getPackagePath(t reflect.Type) string {
	if t == nil {
		return ""
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath() + "/"
}

func findDialect(matches func(*Dialect) bool) *Dialect {
	if i := slices.IndexFunc(knownDialects, matches); i >= 0 {
		return knownDialects[i]
	}
	return nil
}
