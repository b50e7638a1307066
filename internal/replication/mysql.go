package replication

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pool/pool/internal/topology"
)

const (
	mysqlVersionQuery = "SELECT @@global.version"
	mysqlStatusQuery  = "SELECT @@global.read_only, @@global.gtid_mode, @@global.gtid_executed"
	// On a promoted server, gtid_binlog_pos lacks the commits that it has replicated.
	mariaDBStatusQuery = "SELECT @@global.read_only, @@global.log_bin, @@global.gtid_current_pos"
)

// mysqlReader reads MySQL and MariaDB, which share a driver.
type mysqlReader struct{ version string }

func (r *mysqlReader) ReadStatus(ctx context.Context, conn driver.Conn) (topology.Status, error) {
	if r.version == "" {
		if err := queryRow(ctx, conn, mysqlVersionQuery, &r.version); err != nil {
			return topology.Status{}, err
		}
	}
	isMariaDB, query := strings.Contains(r.version, "MariaDB"), mysqlStatusQuery
	if isMariaDB {
		query = mariaDBStatusQuery
	}
	var readOnly, mode, position string
	if err := queryRow(ctx, conn, query, &readOnly, &mode, &position); err != nil {
		return topology.Status{}, err
	}
	status := topology.Status{IsWritable: isOff(readOnly)}
	// Without these settings a commit need not move the position, and every replica would seem current.
	switch {
	case isMariaDB && status.IsWritable && isOff(mode):
		status.PositionErr = errors.New("log_bin is off")
	case isMariaDB:
		status.Position, status.PositionErr = parseMariaDBPosition(position)
	case mode != "ON":
		status.PositionErr = fmt.Errorf("gtid_mode is %s, and must be ON", mode)
	default:
		status.Position, status.PositionErr = parseGTIDSet(position)
	}
	return status, nil
}

func isOff(value string) bool { return value == "0" || value == "OFF" }

func splitGTIDs(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// gtidSet is MySQL's position. It maps a source's UUID and tag to its intervals, which the server has merged.
type gtidSet map[[2]string][]gtidInterval

type gtidInterval struct{ first, last uint64 }

// parseGTIDSet reads a list such as "uuid:1-5:7:tag:1-2, uuid:3".
func parseGTIDSet(text string) (topology.Position, error) {
	set := gtidSet{}
	for _, element := range splitGTIDs(text) {
		uuid, parts, _ := strings.Cut(element, ":")
		source := [2]string{uuid, ""}
		for part := range strings.SplitSeq(parts, ":") {
			if isTag := part != "" && part[0] > '9'; isTag {
				source[1] = part
				continue
			}
			firstText, lastText, isRange := strings.Cut(part, "-")
			if !isRange {
				lastText = firstText
			}
			first, firstErr := strconv.ParseUint(firstText, 10, 64)
			last, lastErr := strconv.ParseUint(lastText, 10, 64)
			if firstErr != nil || lastErr != nil {
				return nil, fmt.Errorf("gtid_executed has the invalid element %q", element)
			}
			set[source] = append(set[source], gtidInterval{first, last})
		}
	}
	return set, nil
}

func (s gtidSet) Contains(other topology.Position) bool {
	set, ok := other.(gtidSet)
	for source, intervals := range set {
		for _, inner := range intervals {
			covers := func(outer gtidInterval) bool { return outer.first <= inner.first && inner.last <= outer.last }
			if !slices.ContainsFunc(s[source], covers) {
				return false
			}
		}
	}
	return ok
}

// mariaDBPosition maps each replication domain to its last commit.
type mariaDBPosition map[uint32]mariaDBCommit

type mariaDBCommit struct {
	serverID uint32
	sequence uint64
}

// parseMariaDBPosition reads a list such as "0-1-100,1-2-7".
func parseMariaDBPosition(text string) (topology.Position, error) {
	position := mariaDBPosition{}
	for _, element := range splitGTIDs(text) {
		var domain uint32
		var commit mariaDBCommit
		if _, err := fmt.Sscanf(element, "%d-%d-%d", &domain, &commit.serverID, &commit.sequence); err != nil {
			return nil, fmt.Errorf("gtid_current_pos has the invalid element %q", element)
		}
		position[domain] = commit
	}
	return position, nil
}

// Contains requires the same server ID, because a replica that was ahead of a promoted server has other
// commits under the same sequence numbers.
func (p mariaDBPosition) Contains(other topology.Position) bool {
	position, ok := other.(mariaDBPosition)
	for domain, commit := range position {
		if own := p[domain]; own.serverID != commit.serverID || own.sequence < commit.sequence {
			return false
		}
	}
	return ok
}
