package dialect

import (
	"database/sql/driver"
	"reflect"
	"strings"
)

// SelectLoginKeys returns those of keys, the context keys looked up while conn was
// opened, from which the driver may read a per-request login. They are the keys
// that the driver's own package defines, so never a tracer's.
func (d *Dialect) SelectLoginKeys(conn driver.Conn, keys []any) (loginKeys []any) {
	if d.ReadsQueryOptionsAtConnect {
		return nil
	}
	driverPackage := getPackagePath(GetInnermostType(conn))
	for _, key := range keys {
		keyType := reflect.TypeOf(key)
		name := strings.ToLower(keyType.String())
		isForLogger := strings.Contains(name, "logctx") || strings.Contains(name, "logger") // godror.ContextWithLogger
		if driverPackage != "/" && getPackagePath(keyType) == driverPackage && !isForLogger {
			loginKeys = append(loginKeys, key)
		}
	}
	return loginKeys
}

// GetInnermostType returns the type of the connection beneath any wrappers around conn.
func GetInnermostType(conn driver.Conn) reflect.Type {
	return findInnermostConn(reflect.ValueOf(conn), maxWrapperDepth).Type()
}

// maxWrapperDepth stops findInnermostConn at a connection that refers to itself.
const maxWrapperDepth = 16

// findInnermostConn follows the struct fields that hold a driver.Conn, since most wrappers have no method for that.
func findInnermostConn(conn reflect.Value, depth int) reflect.Value {
	if wrapper := reflect.Indirect(conn); wrapper.Kind() == reflect.Struct && depth > 0 {
		for _, field := range wrapper.Fields() {
			if field.Kind() == reflect.Interface {
				field = field.Elem()
			}
			if field.IsValid() && field.Type().Implements(reflect.TypeFor[driver.Conn]()) {
				return findInnermostConn(field, depth-1)
			}
		}
	}
	return conn
}
