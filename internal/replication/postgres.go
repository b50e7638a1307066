package replication

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/pool/pool/internal/topology"
)

// postgresRoleQuery also recognizes a primary that was demoted with default_transaction_read_only. That
// setting demotes nothing if it comes from the application's own role, database or DSN.
const postgresRoleQuery = `SELECT CASE
	WHEN pg_is_in_recovery() THEN 'standby'
	WHEN current_setting('default_transaction_read_only') = 'off' THEN 'primary'
	WHEN (SELECT source FROM pg_settings WHERE name = 'default_transaction_read_only')
		IN ('configuration file', 'command line') THEN 'demoted'
	ELSE 'primary' END AS role`

// postgresStatusQuery takes a primary's insert position, because only that covers the commits made with
// synchronous_commit=off. It takes a primary's timeline from the name of the WAL file, because the
// control file is stale after a promotion. Of a standby's three timelines only received_tli is prompt,
// and that one is NULL without pg_read_all_stats.
const postgresStatusQuery = `SELECT role,
	(SELECT system_identifier FROM pg_control_system())::text,
	concat_ws(' ',
		CASE role WHEN 'standby' THEN to_hex(greatest(
			(SELECT timeline_id FROM pg_control_checkpoint()),
			(SELECT min_recovery_end_timeline FROM pg_control_recovery()),
			(SELECT received_tli FROM pg_stat_wal_receiver)))
		ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
		CASE role WHEN 'standby' THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0'::pg_lsn,
		wal_block_size, bytes_per_wal_segment, max_data_alignment)
FROM (` + postgresRoleQuery + ` OFFSET 0) AS server, pg_control_init()`

var errNotInRecovery = errors.New("it is read-only by default_transaction_read_only, and is not a standby")

type postgresReader struct {
	// maxTimeline outlasts pg_stat_wal_receiver, which has no row once the primary has stopped.
	maxTimeline uint32
}

func (r *postgresReader) ReadStatus(ctx context.Context, conn driver.Conn) (topology.Status, error) {
	var role, systemID, numbers string
	statusErr := queryRow(ctx, conn, postgresStatusQuery, &role, &systemID, &numbers)
	if statusErr != nil {
		// A hosted service may lack or revoke the other functions. The role is enough to route writes.
		if err := queryRow(ctx, conn, postgresRoleQuery, &role); err != nil {
			return topology.Status{}, statusErr
		}
		return topology.Status{IsWritable: role == "primary", PositionErr: statusErr}, nil
	}
	var timeline uint32
	var position walPosition
	var layout walLayout
	_, err := fmt.Sscanf(numbers, "%x %d %d %d %d",
		&timeline, &position, &layout.pageSize, &layout.segmentSize, &layout.alignment)
	if err != nil || min(layout.pageSize, layout.segmentSize, layout.alignment) == 0 {
		return topology.Status{}, fmt.Errorf("the timeline, position and WAL sizes %q are invalid", numbers)
	}
	r.maxTimeline = max(r.maxTimeline, timeline)

	status := topology.Status{Lineage: topology.Lineage{SystemID: systemID, Timeline: timeline}}
	switch role {
	case "primary":
		status.IsWritable = true
		status.Position = layout.trimPageHeader(position)
	case "standby":
		status.Lineage.Timeline = r.maxTimeline
		status.Position = position
	default:
		status.PositionErr = errNotInRecovery
	}
	return status, nil
}

// walPosition is a log sequence number.
type walPosition uint64

func (p walPosition) Contains(other topology.Position) bool {
	position, ok := other.(walPosition)
	return ok && p >= position
}

// walLayout holds sizes in bytes.
type walLayout struct{ pageSize, segmentSize, alignment walPosition }

// trimPageHeader returns the end of the last record, given the insert position. On an empty page the
// insert position is after the header, which no standby of an idle primary would ever reach.
func (l walLayout) trimPageHeader(insert walPosition) walPosition {
	const pageHeaderSize, segmentHeaderExtraSize = 20, 16
	pageHeader := (pageHeaderSize + l.alignment - 1) / l.alignment * l.alignment
	switch segmentHeader := pageHeader + segmentHeaderExtraSize; {
	case insert%l.segmentSize == segmentHeader:
		return insert - segmentHeader
	case insert%l.pageSize == pageHeader:
		return insert - pageHeader
	}
	return insert
}
