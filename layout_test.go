package pool

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fileOrder lists the package's files from the lowest layer to the highest.
var fileOrder = []string{
	"config.go", "options.go", "observer.go", "holder.go", "errors.go",
	"pool.go", "sizing.go", "stateful.go", "expiry.go", "idle.go", "invariants.go",
	"faults.go", "incidents.go", "task.go",
	"close.go", "check.go", "dial.go",
	"wait.go", "firstcall.go",
	"reconcile.go", "borrowresult.go", "completion.go",
	"return.go", "borrow.go", "leaks.go", "maintenance.go", "stats.go", "statsjson.go", "readiness.go", "optionlist.go",
	"conn.go", "member.go", "hooks.go", "shutdown.go", "rotation.go", "connector.go", "register.go",
}

func TestFilesCallOnlyEarlierFilesInFileOrder(t *testing.T) {
	names, err := filepath.Glob("*.go")
	require.NoError(t, err)
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") })
	require.ElementsMatch(t, fileOrder, names, "every file needs an index in fileOrder")

	fileSet := token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(fileSet, name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
	}
	// Without an importer the check is fast. Its errors concern the imports, not this package's functions.
	config, info := types.Config{Error: func(error) {}}, &types.Info{Uses: map[*ast.Ident]types.Object{}}
	pkg, _ := config.Check("pool", fileSet, files, info)

	callCount := 0
	for use, object := range info.Uses {
		if function, ok := object.(*types.Func); ok && function.Pkg() == pkg {
			from, to := fileSet.Position(use.Pos()), fileSet.Position(function.Pos())
			callCount++
			assert.LessOrEqual(t, slices.Index(fileOrder, to.Filename), slices.Index(fileOrder, from.Filename),
				"%s uses %s, which is in the later file %s", from, function.Name(), to.Filename)
		}
	}
	assert.Greater(t, callCount, 300, "the type checker resolved too few calls")
}
