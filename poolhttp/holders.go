package poolhttp

import (
	"cmp"
	"slices"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/redact"
)

const (
	// defaultLeakThreshold applies to a pool without WithLeakThreshold. It only labels holders on the page.
	defaultLeakThreshold = 30 * time.Second
	// maxStatementLength reaches past the column list of an ORM's query, and bounds the cost of a bulk insert.
	maxStatementLength = 8 << 10
)

// holderGroup is the holders whose statements are equal once literals are removed.
type holderGroup struct {
	Statement string         // empty if they have not run one
	Holders   []holderReport // oldest first
	Stacks    []*stackReport // distinct, in the order of their oldest holders

	stackIndexes map[string]int
}

// holderReport is a [pool.Holder] without the statement and the stack, which its
// group stores once.
type holderReport struct {
	ConnID       uint64
	Age          time.Duration
	RunningFor   time.Duration `json:",omitzero"`
	IdleFor      time.Duration `json:",omitzero"`
	InTx         bool          `json:",omitzero"`
	OpenRows     int           `json:",omitzero"`
	Background   bool          `json:",omitzero"`
	PossibleLeak bool          `json:",omitzero"` // IdleFor has reached the leak threshold
	StackIndex   *int          `json:",omitzero"` // in holderGroup.Stacks; nil if no stack was recorded
}

type stackReport struct {
	Stack       string
	HolderCount int
}

// groupHolders returns the largest group first. It preserves the order of holders within a group, and among
// groups of one size.
func groupHolders(holders []pool.Holder, leakThreshold time.Duration) []*holderGroup {
	leakThreshold = cmp.Or(leakThreshold, defaultLeakThreshold)
	groups := []*holderGroup{}
	byStatement := map[string]*holderGroup{}
	statementByRawSQL := map[string]string{} // avoids repeating the redaction, which dominates the cost
	for _, holder := range holders {
		statement, isKnown := statementByRawSQL[holder.LastSQL]
		if !isKnown {
			statement = redact.SQLPrefix(holder.LastSQL, maxStatementLength)
			statementByRawSQL[holder.LastSQL] = statement
		}
		group := byStatement[statement]
		if group == nil {
			group = &holderGroup{Statement: statement, Stacks: []*stackReport{}, stackIndexes: map[string]int{}}
			byStatement[statement] = group
			groups = append(groups, group)
		}
		group.Holders = append(group.Holders, holderReport{
			ConnID: holder.ConnID, Age: holder.Age, RunningFor: holder.RunningFor, IdleFor: holder.IdleFor,
			InTx: holder.InTx, OpenRows: holder.OpenRows, Background: holder.Background,
			PossibleLeak: holder.IdleFor >= leakThreshold,
			StackIndex:   group.addStack(holder.Stack),
		})
	}
	slices.SortStableFunc(groups, func(a, b *holderGroup) int { return cmp.Compare(len(b.Holders), len(a.Holders)) })
	return groups
}

// addStack counts one holder with stack, and returns its index in g.Stacks.
func (g *holderGroup) addStack(stack string) *int {
	if stack == "" {
		return nil
	}
	index, isKnown := g.stackIndexes[stack]
	if !isKnown {
		index = len(g.Stacks)
		g.stackIndexes[stack] = index
		g.Stacks = append(g.Stacks, &stackReport{Stack: stack})
	}
	g.Stacks[index].HolderCount++
	return &index
}

// holderSummary describes the holders that match a condition.
type holderSummary struct {
	count         int
	maxRunningFor time.Duration
	maxIdleFor    time.Duration
}

func summarizeHolders(groups []*holderGroup, isMatch func(holderReport) bool) (summary holderSummary) {
	for _, group := range groups {
		for _, holder := range group.Holders {
			if isMatch(holder) {
				summary.count++
				summary.maxRunningFor = max(summary.maxRunningFor, holder.RunningFor)
				summary.maxIdleFor = max(summary.maxIdleFor, holder.IdleFor)
			}
		}
	}
	return summary
}
