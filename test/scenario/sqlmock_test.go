package scenario_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/DATA-DOG/go-sqlmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool"
)

// sqlmock fails on any call that it does not expect, so the pool must add none.
func TestSQLMockSeesOnlyTheApplicationsCalls(t *testing.T) {
	dsn := newDriverName()
	mockDB, mock, err := sqlmock.NewWithDSN(dsn)
	require.NoError(t, err)
	defer mockDB.Close()
	errDuplicate := errors.New("duplicate")
	query := mock.ExpectPrepare("select NAME").WillBeClosed()
	query.ExpectQuery().WithArgs(1).WillReturnRows(sqlmock.NewRows([]string{"NAME"}).AddRow("Ada"))
	query.ExpectQuery().WithArgs(2).WillReturnRows(sqlmock.NewRows([]string{"NAME"}))
	mock.ExpectBegin()
	mock.ExpectExec("insert").WithArgs(sql.Named("name", "Bo")).WillReturnResult(sqlmock.NewResult(3, 1))
	mock.ExpectExec("insert").WillReturnError(errDuplicate)
	mock.ExpectRollback()
	mock.ExpectClose()

	c, err := pool.OpenConnector("sqlmock", dsn)
	require.NoError(t, err)
	db := sql.OpenDB(c)
	stmt, err := db.Prepare("select NAME from EMPLOYEE where ID = ?")
	require.NoError(t, err)
	var name string
	require.NoError(t, stmt.QueryRow(1).Scan(&name))
	assert.Equal(t, "Ada", name)
	assert.Same(t, sql.ErrNoRows, stmt.QueryRow(2).Scan(&name))

	tx, err := db.Begin()
	require.NoError(t, err)
	result, err := tx.Exec("insert", sql.Named("name", "Bo"))
	require.NoError(t, err)
	id, err := result.LastInsertId()
	require.NoError(t, err)
	assert.EqualValues(t, 3, id)
	assert.Same(t, errDuplicate, getError(tx.Exec("insert")))
	require.NoError(t, errors.Join(tx.Rollback(), stmt.Close(), db.Close()))
	assert.NoError(t, mock.ExpectationsWereMet())
}

func TestSQLMockPrepareExpectationsAreMet(t *testing.T) {
	const query = "update t set a = ?"
	result := sqlmock.NewResult(0, 1)
	for name, program := range map[string]func(*sql.DB, sqlmock.Sqlmock) error{
		"a value and then NULL": func(db *sql.DB, mock sqlmock.Sqlmock) error {
			expected := mock.ExpectPrepare("update")
			expected.ExpectExec().WithArgs(1).WillReturnResult(result)
			expected.ExpectExec().WithArgs(nil).WillReturnResult(result)
			stmt, err := db.Prepare(query)
			return errors.Join(err, getError(stmt.Exec(1)), getError(stmt.Exec(nil)))
		},
		"two Prepares of one query": func(db *sql.DB, mock sqlmock.Sqlmock) (err error) {
			for range 2 {
				mock.ExpectPrepare("update").ExpectExec().WillReturnResult(result)
				stmt, prepareErr := db.Prepare(query)
				err = errors.Join(err, prepareErr, getError(stmt.Exec(1)), stmt.Close())
			}
			return err
		},
		"many prepared before use": func(db *sql.DB, mock sqlmock.Sqlmock) (err error) {
			var stmts []*sql.Stmt
			for i := range 10 {
				mock.ExpectPrepare("update")
				stmt, prepareErr := db.Prepare(fmt.Sprint(query, i))
				stmts, err = append(stmts, stmt), errors.Join(err, prepareErr)
			}
			mock.ExpectExec("update").WillReturnResult(result)
			return errors.Join(err, getError(stmts[0].Exec(1)))
		},
		"no Prepare, though WithAutoPrepare is set": func(db *sql.DB, mock sqlmock.Sqlmock) error {
			mock.ExpectExec("update").WillReturnResult(result)
			return getError(db.Exec(query, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dsn := newDriverName()
			mockDB, mock, err := sqlmock.NewWithDSN(dsn)
			require.NoError(t, err)
			defer mockDB.Close()
			c, err := pool.OpenConnector("sqlmock", dsn, pool.WithAutoPrepare())
			require.NoError(t, err)
			db := sql.OpenDB(c)
			defer db.Close()
			assert.NoError(t, errors.Join(program(db, mock), mock.ExpectationsWereMet()))
		})
	}
}
