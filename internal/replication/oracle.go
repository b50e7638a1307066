package replication

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/pool/pool/internal/topology"
)

const oracleRoleQuery = "select sys_context('USERENV', 'DATABASE_ROLE') from dual"

var errOracleLag = errors.New("only the role is read on Oracle; set WithMaxLag(-1) to use its standbys")

type oracleReader struct{}

func (oracleReader) ReadStatus(ctx context.Context, conn driver.Conn) (topology.Status, error) {
	var role string
	if err := queryRow(ctx, conn, oracleRoleQuery, &role); err != nil {
		return topology.Status{}, err
	}
	switch role {
	case "PRIMARY", "PHYSICAL STANDBY", "LOGICAL STANDBY":
		return topology.Status{IsWritable: role == "PRIMARY", PositionErr: errOracleLag}, nil
	}
	// A snapshot standby accepts writes that it will discard, and applies none of the primary's.
	return topology.Status{}, fmt.Errorf("the database role %q is neither a primary nor a readable standby", role)
}
