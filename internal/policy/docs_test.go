package policy

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const repository = "../.."

// knownKeys lists the path of every key that the loader accepts, as in /limits/*/bucket/rate.
// The sample has each shape and form of cost, so it leads the loader into every mapping.
func knownKeys(t *testing.T) []string {
	d := newDecoder(everything)
	d.known = map[string]bool{}
	if _, err := d.decode([]byte(fileText(t, everything))); err != nil {
		t.Fatal(err)
	}
	return slices.Sorted(maps.Keys(d.known))
}

func TestEveryKeyIsInTheReferenceAndTheSample(t *testing.T) {
	reference, sample, keys := fileText(t, repository+"/docs/policy.md"), fileText(t, everything), knownKeys(t)
	for _, deep := range []string{"/limits/*/tiers/*/grow/max", "/limits/*/random/refuse", "/routes/*/cost/*/json"} {
		wantAll(t, slices.Contains(keys, deep), true)
	}
	for _, key := range keys {
		name := path.Base(key)
		if !strings.Contains(reference, "`"+name+"`") {
			t.Errorf("%s is not in docs/policy.md", key)
		}
		// A policy cannot have key_file beside jwks.
		if name != "key_file" && !regexp.MustCompile(`\b`+name+`:`).MatchString(sample) {
			t.Errorf("%s is not in %s", key, everything)
		}
	}
}

// setVariables gives each variable in a policy a value that suits its key.
func setVariables(t *testing.T, text string) {
	for _, found := range regexp.MustCompile(`(?:(\w+): +["']?)?\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
		value, ok := map[string]string{
			"counters": "redis://127.0.0.1", "records": "postgres://127.0.0.1/weir", "listen": "127.0.0.1:0",
			"upstream": "http://127.0.0.1:3000", "jwks": "https://example.com/keys",
		}[found[1]]
		if !ok {
			value = "1000"
		}
		t.Setenv(found[2], value)
	}
}

func TestExamplePoliciesLoadWithoutWarnings(t *testing.T) {
	loaded := 0
	err := fs.WalkDir(os.DirFS(repository), "examples", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".yaml" {
			return err
		}
		file := filepath.Join(repository, name)
		text, atTop := fileText(t, file), path.Dir(name) == "examples"
		// Folders may also hold the configuration of other programs.
		if !atTop && !strings.Contains("\n"+text, "\nroutes:") {
			return nil
		}
		loaded++
		t.Run(name, func(t *testing.T) {
			setVariables(t, text)
			p, err := Load(file)
			if err != nil {
				t.Fatal(err)
			}
			wantAll(t, p.Warnings, []Problem(nil))
			if atTop {
				wantAll(t, p.CheckProxy(), nil)
			}
		})
		return nil
	})
	if err != nil || loaded < 3 {
		t.Fatalf("loaded %d examples: %v", loaded, err)
	}
}

func TestPoliciesInTheDocsLoad(t *testing.T) {
	pages, _ := filepath.Glob(repository + "/docs/*.md")
	readme, _ := filepath.Glob(repository + "/README.md")
	block := regexp.MustCompile("(?ms)^ *```yaml\r?\n(.*?)^ *```")
	loaded := 0
	for _, page := range append(pages, readme...) {
		text := fileText(t, page)
		for _, at := range block.FindAllStringSubmatchIndex(text, -1) {
			// Blank lines ahead of the block make a message name the page's own line.
			policy := strings.Repeat("\n", strings.Count(text[:at[2]], "\n")) + text[at[2]:at[3]]
			setVariables(t, policy)
			if _, err := Parse([]byte(policy), page); err != nil {
				t.Error(err)
			}
			loaded++
		}
	}
	if loaded == 0 {
		t.Error("found no policies in the docs")
	}
}
