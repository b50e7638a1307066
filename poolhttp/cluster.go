package poolhttp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/poolcluster"
)

// clusterReport is one cluster in the JSON response.
type clusterReport struct {
	Name string
	diagnosis
	Members []memberReport
}

// memberReport is a [poolcluster.Member].
type memberReport struct {
	Name  string // of its poolReport
	Role  string
	Lag   time.Duration // negative if unknown
	Error string        `json:",omitzero"` // why it serves no calls
}

// clusterMonitor builds one cluster's reports.
type clusterMonitor struct {
	namedCluster
	firstPoolIndex int // in debugReport.Pools, where the members are consecutive
}

// buildReport takes the reports of all pools. It reuses the primary's health check, so that a cluster causes
// no more round trips than its members. It amends the report of a healthy pool whose member serves no calls.
func (m clusterMonitor) buildReport(ctx context.Context, pools []poolReport) clusterReport {
	members, err := m.findMembers(ctx)
	report := clusterReport{Name: m.name, Members: []memberReport{}}
	findings := []string{describeClusterError(err)}
	isUnhealthy := err != nil
	for i, member := range members {
		memberPool := &pools[m.firstPoolIndex+i]
		if member.Err != nil && memberPool.Status == statusHealthy {
			// The pool's own check ignores lag, and notices an outage seconds after the cluster's poll does.
			memberPool.Status = statusDegraded
			memberPool.Reason = "The cluster sends no calls to this member."
		}
		report.Members = append(report.Members, newMemberReport(memberPool.Name, member))
		switch {
		case err != nil: // The table of members has the details.
		case member.Err != nil:
			findings = append(findings, fmt.Sprintf("Member %s serves no calls.", memberPool.Name))
		case memberPool.Status != statusHealthy:
			findings = append(findings,
				fmt.Sprintf("The pool of %s %s is %s.", member.Role, memberPool.Name, memberPool.Status))
		}
		if member.Role == poolcluster.RolePrimary && memberPool.Status == statusUnhealthy {
			isUnhealthy = true
		}
	}
	report.diagnosis = newDiagnosis(isUnhealthy, "There is a primary, and every member serves calls.", findings...)
	return report
}

// findMembers returns an error too if none is the primary.
func (m clusterMonitor) findMembers(ctx context.Context) ([]poolcluster.Member, error) {
	if m.connector == nil {
		return nil, errNilConnector
	}
	members := m.connector.Members()
	isPrimary := func(member poolcluster.Member) bool { return member.Role == poolcluster.RolePrimary }
	if slices.ContainsFunc(members, isPrimary) {
		return members, nil
	}
	err := m.checkHealth(ctx) // It waits for the first polls of a new cluster, and reports an invalid argument.
	return m.connector.Members(), err
}

func newMemberReport(name string, member poolcluster.Member) memberReport {
	report := memberReport{Name: name, Role: member.Role.String(), Lag: member.Lag}
	if member.Err != nil {
		report.Error = formatError(inspect.SummarizeError(member.Err))
	}
	return report
}

func describeClusterError(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, poolcluster.ErrNoPrimary):
		return "There is no primary, so writes fail."
	case errors.Is(err, pool.ErrClosed):
		return "The cluster is closed."
	}
	return "The health check failed: " + formatError(inspect.SummarizeError(err)) + "."
}
