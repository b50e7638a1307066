package replication

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/internal/topology"
)

type containsCase struct {
	replica, primary string
	expected         bool
}

func checkContains(t *testing.T, parse func(string) (topology.Position, error), cases []containsCase) {
	for _, c := range cases {
		replica, err := parse(c.replica)
		require.NoError(t, err)
		primary, err := parse(c.primary)
		require.NoError(t, err)
		assert.Equal(t, c.expected, replica.Contains(primary), "%q contains %q", c.replica, c.primary)
		assert.False(t, replica.Contains(walPosition(0)), "another database's position")
	}
}

func TestGTIDSetContainsOnlySubsets(t *testing.T) {
	checkContains(t, parseGTIDSet, []containsCase{
		{"", "", true},
		{"a:1-5", "", true},
		{"", "a:1", false},
		{"a:1-5", "a:1-5", true},
		{"a:1-5", "a:1-6", false},
		{"a:1-3:5-9", "a:1-5", false}, // A parallel applier has left a gap.
		{"a:1-3:5-9", "a:2:6-7", true},
		{"a:1-9", "a:1-5,\nb:1", false},
		{"a:1-9,\nb:1-2", "a:1-5,\nb:1", true},
		{"a:1-9", "a:1-5:batch:1", false},
		{"a:1-2:batch:1-9", "a:1-5", false},
		{"a:1-5:_x:1:batch:1-9", "a:batch:3", true},
	})
}

func TestMariaDBPositionContainsEarlierCommitsOfTheSameServer(t *testing.T) {
	checkContains(t, parseMariaDBPosition, []containsCase{
		{"", "", true},
		{"", "0-1-1", false},
		{"0-1-10", "0-1-10", true},
		{"0-1-10", "0-1-9", true},
		{"0-1-9", "0-1-10", false},
		{"0-1-20", "0-2-10", false}, // The replica was ahead of the promoted server.
		{"0-1-10", "0-1-10,1-1-1", false},
		{"0-1-10,1-2-5", "1-2-5", true},
	})
}

func TestInvalidPositionIsAnError(t *testing.T) {
	for _, text := range []string{"a", "a:", "a:1-", "a:1-x"} {
		position, err := parseGTIDSet(text)
		assert.Error(t, err, text)
		assert.Nil(t, position)
	}
	for _, text := range []string{"0-1", "a-b-c"} {
		position, err := parseMariaDBPosition(text)
		assert.Error(t, err, text)
		assert.Nil(t, position)
	}
}

func TestInsertPositionLosesOnlyThePageHeader(t *testing.T) {
	const page, segment = 8192, 16 << 20
	for _, c := range []struct{ alignment, insert, expected walPosition }{
		{8, segment + 40, segment},
		{8, segment + 48, segment + 48},
		{8, segment + page + 24, segment + page},
		{8, segment + page + 32, segment + page + 32},
		{8, segment + page + 40, segment + page + 40},
		{4, segment + 36, segment},
		{4, segment + page + 20, segment + page},
		{4, segment + page + 24, segment + page + 24},
	} {
		assert.Equal(t, c.expected, walLayout{page, segment, c.alignment}.trimPageHeader(c.insert), "%+v", c)
	}
}
