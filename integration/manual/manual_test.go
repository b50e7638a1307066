// Package manual_test checks the README and the pages in docs against the code.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// readFiles returns the content of each file whose name ends in suffix, by path.
func readFiles(t *testing.T, suffix string) map[string]string {
	t.Helper()
	contents := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(name, suffix) {
			var text []byte
			text, err = fs.ReadFile(repository, name)
			contents[name] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, contents)
	return contents
}

func normalizeWhitespace(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestManualCodeBlocksMatchCompiledCode(t *testing.T) {
	var code strings.Builder
	for _, text := range readFiles(t, ".go") {
		code.WriteString(normalizeWhitespace(text))
	}
	blocks, block := 0, regexp.MustCompile("(?s)```go\n(.*?)```")
	for page, text := range readFiles(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			blocks++
			isCompiled := strings.Contains(code.String(), normalizeWhitespace(match[1]))
			assert.True(t, isCompiled, "%s shows code that no Go file has:\n%s", page, match[1])
		}
	}
	assert.NotZero(t, blocks)
}

func TestManualLinksResolveToFiles(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]+)(?:#[^)]*)?\)`)
	for page, text := range readFiles(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			_, err := fs.Stat(repository, path.Join(path.Dir(page), match[1]))
			assert.NoError(t, err, page)
		}
	}
}

func TestManualLinksResolveToHeadings(t *testing.T) {
	pages, linkCount := readFiles(t, ".md"), 0
	link, heading := regexp.MustCompile(`\]\(([^):#]*)#([^)]+)\)`), regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			linkCount++
			target := page
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(pages[target], -1) {
				words := punctuation.ReplaceAllString(strings.ToLower(title[1]), "")
				anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", page, target)
		}
	}
	assert.NotZero(t, linkCount)
}

func TestOptionsPageListsEveryOptionAndVariable(t *testing.T) {
	page, matchCount := readFiles(t, "docs/options.md")["docs/options.md"], 0
	declared := regexp.MustCompile(`(?m)^func (With\w+)\(|\(e, "([A-Z_]+)"`)
	for name, text := range readFiles(t, ".go") {
		if path.Dir(name) != "." {
			continue
		}
		for _, match := range declared.FindAllStringSubmatch(text, -1) {
			matchCount++
			assert.Contains(t, page, "`"+match[1]+match[2])
		}
	}
	assert.NotZero(t, matchCount)
}

func TestArchitecturePageNamesEveryRootFileAndOnlyExistingTests(t *testing.T) {
	page := readFiles(t, "docs/architecture.md")["docs/architecture.md"]
	var tests strings.Builder
	for name, text := range readFiles(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			tests.WriteString(text)
		} else if path.Dir(name) == "." {
			assert.True(t, strings.Contains(page, "`"+name+"`"), "docs/architecture.md lacks the file %s", name)
		}
	}
	for _, match := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(page, -1) {
		assert.True(t, strings.Contains(tests.String(), "func "+match[1]+"("), "no test is named %s", match[1])
	}
}
