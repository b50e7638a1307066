package session

import (
	"database/sql/driver"
	"reflect"
)

// detachResult reads a result now if the driver may use its connection for that.
// Callers read it after the session is returned, perhaps to another borrower.
//
// A result with further methods, like mysql.Result, is left as it is for callers
// that assert its type.
func (s *Session) detachResult(result driver.Result, err error) (driver.Result, error) {
	if err != nil {
		return nil, err
	}
	_, isCount := result.(driver.RowsAffected)
	if !s.dialect.ResultUsesConn || result == nil || isCount || reflect.TypeOf(result).NumMethod() > resultMethods {
		return result, nil
	}
	var r detachedResult
	r.id, r.idErr = result.LastInsertId()
	r.affected, r.affectedErr = result.RowsAffected()
	return &r, nil
}

var resultMethods = reflect.TypeFor[driver.Result]().NumMethod()

type detachedResult struct {
	id, affected       int64
	idErr, affectedErr error
}

func (r *detachedResult) LastInsertId() (int64, error) { return r.id, r.idErr }
func (r *detachedResult) RowsAffected() (int64, error) { return r.affected, r.affectedErr }
