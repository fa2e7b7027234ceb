package planekeys_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readTree returns the project's files with one extension, by path.
func readTree(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "testdata" || path != "." && entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// words makes a run of whole lines comparable, whatever its indentation and blank lines.
func words(code string) string {
	var out strings.Builder
	for line := range strings.Lines(code) {
		if fields := strings.Fields(line); len(fields) > 0 {
			out.WriteString("\n" + strings.Join(fields, " "))
		}
	}
	return out.String() + "\n"
}

// Each Go snippet in the docs is a run of lines from a file that "make test" compiles.
func TestDocSnippetsAreCompiled(t *testing.T) {
	var sources strings.Builder
	for _, code := range readTree(t, ".go") {
		sources.WriteString(words(code))
	}
	snippets := 0
	for path, text := range readTree(t, ".md") {
		for _, match := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			assert.True(t, strings.Contains(sources.String(), words(match[1])), "%s: no Go file has\n%s", path, match[1])
		}
	}
	assert.NotZero(t, snippets)
}

func TestDocLinksResolve(t *testing.T) {
	pages := readTree(t, ".md")
	for path, text := range pages {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, match := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && match[2] != "" {
				heading := `(?im)^#+ \W*` + strings.ReplaceAll(regexp.QuoteMeta(match[2]), "-", `\W+`) + `\W*$`
				assert.True(t, regexp.MustCompile(heading).MatchString(pages[target]), "%s: %s has no heading %q", path, target, match[2])
			}
		}
	}
}
