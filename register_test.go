package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/testutil/nopdriver"
)

// hidingConnector wraps a connector, and hides its Close and its connections' optional interfaces.
type hidingConnector struct{ driver.Connector }

func (c hidingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return struct{ driver.Conn }{conn}, err
}

func TestWrappedDBCloseThroughRegisterLeavesIdleConnsOpen(t *testing.T) {
	c := NewConnector(nopdriver.Connector{})
	defer c.Close()
	db := sql.OpenDB(hidingConnector{registeredDriver{c}})
	_, err := db.Exec("update t")
	require.NoError(t, errors.Join(err, db.Close()))
	assert.Equal(t, 1, c.Stats().Idle)
}
