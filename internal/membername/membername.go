// Package membername gives a cluster's members the same names in the metrics and on the debug page.
package membername

import (
	"fmt"
	"slices"

	"github.com/pool/pool/internal/inspect"
	"github.com/pool/pool/poolcluster"
)

// List returns one distinct name for each member: its pool.WithName name, or else "members[i]", as in the
// cluster's logs. A repeated name gets the member's index as a suffix.
func List(cluster *poolcluster.Connector) (names []string) {
	for i, member := range cluster.Members() {
		var name string
		if member.Pool != nil {
			name = inspect.Describe(member.Pool).Name
		}
		if name == "" {
			name = fmt.Sprintf("members[%d]", i)
		}
		for slices.Contains(names, name) {
			name = fmt.Sprintf("%s[%d]", name, i)
		}
		names = append(names, name)
	}
	return names
}
