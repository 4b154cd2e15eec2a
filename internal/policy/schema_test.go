package policy

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

func compiledSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	c := jsonschema.NewCompiler()
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema))
	if err == nil {
		err = c.AddResource("weir.schema.json", doc)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c.MustCompile("weir.schema.json")
}

// walkSchema visits each part of s, with its path as knownKeys spells it.
func walkSchema(s *jsonschema.Schema, at string, visit func(at string, s *jsonschema.Schema)) {
	visit(at, s)
	for _, same := range append(slices.Clone(s.AnyOf), s.Ref) {
		if same != nil {
			walkSchema(same, at, visit)
		}
	}
	for name, inner := range s.Properties {
		walkSchema(inner, at+"/"+name, visit)
	}
	for _, each := range []any{s.AdditionalProperties, s.Items} {
		if inner, ok := each.(*jsonschema.Schema); ok {
			walkSchema(inner, at+"/*", visit)
		}
	}
}

func TestSchemaHasJustTheLoadersKeysAndWords(t *testing.T) {
	keys, sample := map[string]bool{}, fileText(t, everything)
	walkSchema(compiledSchema(t), "", func(at string, s *jsonschema.Schema) {
		if keys[at] = true; s.Enum == nil || len(s.Enum.Values) < 2 {
			return
		}
		// The loader lists its words when it is given none of them.
		name, words := path.Base(at), []string{}
		for _, word := range s.Enum.Values {
			words = append(words, word.(string))
		}
		_, err := Parse(regexp.MustCompile(`\b`+name+`: \w+`).ReplaceAll([]byte(sample), []byte(name+": zzzzzz")), everything)
		found := false
		for _, list := range regexp.MustCompile(name+`: must be (.*)`).FindAllStringSubmatch(err.Error(), -1) {
			listed := regexp.MustCompile(`, | or `).Split(list[1], -1)
			found = found || slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(words)))
		}
		if !found {
			t.Errorf("%s: the schema has %v, and the loader says: %v", at, words, err)
		}
	})
	for _, key := range knownKeys(t) {
		if !keys[key] {
			t.Errorf("%s is not in schema.json", key)
		}
		delete(keys, key)
	}
	for key := range maps.Keys(keys) {
		if key != "" && !strings.HasSuffix(key, "*") {
			t.Errorf("%s is in schema.json, and the loader does not read it", key)
		}
	}
}

func TestSchemaAndLoaderAgreeOnPolicies(t *testing.T) {
	schema := compiledSchema(t)
	valid := func(text string) error {
		var doc any
		if err := yaml.Unmarshal([]byte(regexp.MustCompile(`\$\{\w+\}`).ReplaceAllString(text, "'$0'")), &doc); err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		return schema.Validate(doc)
	}
	examples, _ := filepath.Glob(repository + "/examples/*.yaml")
	for _, file := range append(examples, everything) {
		if err := valid(fileText(t, file)); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	for limit, want := range map[string]bool{
		"per: ip, bucket: {rate: 1/s}, on_failure: Open, shadow: yes":           true,
		"per: [], window: {limit: 5_000, period: day}, on_failure: open":        true,
		"per: [ip], bucket: {rate: 1/s}":                                        false,
		"per: [ip], bucket: {rate: 1}, on_failure: open":                        false,
		"per: [ip], bucket: {rate: 1/s, brust: 2}, on_failure: open":            false,
		"per: [ip], bucket: {rate: 1/s}, on_failure: ajar":                      false,
		"per: [], bucket: {rate: 1/s}, random: {refuse: 0.1}, on_failure: open": false,
	} {
		text := "limits: {a: {" + limit + "}}\nroutes: [{match: /, limits: [a]}]"
		if _, err := Parse([]byte(text), ""); (err == nil) != want || (valid(text) == nil) != want {
			t.Errorf("%s: the loader says %v, and the schema %v", limit, err, valid(text))
		}
	}
}
