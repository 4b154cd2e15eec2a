package weir_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// filesNamed returns the text of each file in the project whose name matches, by path.
func filesNamed(t *testing.T, name *regexp.Regexp) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && (d.Name() == "node_modules" || d.Name() == ".git") {
			return fs.SkipDir
		} else if err != nil || d.IsDir() || !name.MatchString(path) {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("%d files match %v: %v", len(files), name, err)
	}
	return files
}

var markdown = regexp.MustCompile(`\.md$`)

// codeLines drops comments and spacing.
func codeLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(" "+line, " // ")
		if line = strings.Join(strings.Fields(line), " "); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestGoInTheDocsIsTakenFromExamples(t *testing.T) {
	var examples [][]string
	for _, text := range filesNamed(t, regexp.MustCompile(`example.*\.go$`)) {
		examples = append(examples, codeLines(text))
	}
	for page, text := range filesNamed(t, markdown) {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			inOrder := func(example []string) bool {
				for _, line := range codeLines(block[1]) {
					at := slices.Index(example, line)
					if at < 0 {
						return false
					}
					example = example[at+1:]
				}
				return true
			}
			if !slices.ContainsFunc(examples, inOrder) {
				t.Errorf("%s: no example has these lines:\n%s", page, block[1])
			}
		}
	}
}

func TestEachEntryPointIsInAnExample(t *testing.T) {
	examples := strings.Join(slices.Collect(maps.Values(filesNamed(t, regexp.MustCompile(`example_test\.go$`)))), "")
	entryPoint := regexp.MustCompile(`(?m)^func (?:\(\w+ \*?[A-Z]\w*\) )?([A-Z]\w*)`)
	for path, text := range filesNamed(t, regexp.MustCompile(`^((redisstore|sqlstore|metrics|weirtest)/)?\w+\.go$`)) {
		for _, name := range entryPoint.FindAllStringSubmatch(text, -1) {
			if !strings.HasSuffix(path, "_test.go") && !regexp.MustCompile(`\.`+name[1]+`\b`).MatchString(examples) {
				t.Errorf("%s: no example uses %s", path, name[1])
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := filesNamed(t, markdown)
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for page, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^:)#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			isAnchor := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == link[2]
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), isAnchor) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
	}
}
