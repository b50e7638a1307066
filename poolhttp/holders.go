package poolhttp

import (
	"cmp"
	"time"

	"github.com/pool/pool"
	"github.com/pool/pool/internal/redact"
)

// defaultLeakThreshold applies to a pool without WithLeakThreshold. It only labels
// holders on the page.
const defaultLeakThreshold = 30 * time.Second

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
	InTx         bool          `json:",omitzero"`
	OpenRows     int           `json:",omitzero"`
	Background   bool          `json:",omitzero"`
	PossibleLeak bool          `json:",omitzero"` // held beyond the leak threshold, with no statement running
	StackIndex   *int          `json:",omitzero"` // in holderGroup.Stacks; nil if no stack was recorded
}

type stackReport struct {
	Stack       string
	HolderCount int
}

// groupHolders preserves the order of holders, so the first group has the oldest.
func groupHolders(holders []pool.Holder, leakThreshold time.Duration) []*holderGroup {
	leakThreshold = cmp.Or(leakThreshold, defaultLeakThreshold)
	groups := []*holderGroup{}
	byStatement := map[string]*holderGroup{}
	byRawSQL := map[string]*holderGroup{} // avoids repeating redact.SQL, which dominates the cost
	for _, holder := range holders {
		group := byRawSQL[holder.LastSQL]
		if group == nil {
			statement := redact.SQL(holder.LastSQL)
			if group = byStatement[statement]; group == nil {
				group = &holderGroup{Statement: statement, Stacks: []*stackReport{}, stackIndexes: map[string]int{}}
				groups = append(groups, group)
			}
			byStatement[statement], byRawSQL[holder.LastSQL] = group, group
		}
		group.Holders = append(group.Holders, holderReport{
			ConnID: holder.ConnID, Age: holder.Age, RunningFor: holder.RunningFor,
			InTx: holder.InTx, OpenRows: holder.OpenRows, Background: holder.Background,
			PossibleLeak: holder.Age >= leakThreshold && holder.RunningFor == 0,
			StackIndex:   group.addStack(holder.Stack),
		})
	}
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
