// Package importer reads other tools' files: it drafts a policy from a Wrangler
// config, and holds a policy against that config or an OpenAPI description.
package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The bounds on a file. The largest public API descriptions are about 40 MiB.
const (
	maxSize  = 64 << 20
	maxDepth = 200
)

// An object is a mapping of a parsed file.
type object = map[string]any

// readDocument parses a file by its extension: TOML, JSON with or without comments, or YAML.
func readDocument(path string) (object, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxSize+1))
	var doc object
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case err != nil:
	case len(text) > maxSize:
		err = errors.New("the file is larger than 64 MiB")
	case extension == ".toml":
		err = toml.Unmarshal(text, &doc)
		if at := new(toml.DecodeError); errors.As(err, &at) {
			line, _ := at.Position()
			return nil, fmt.Errorf("%s:%d: %w", path, line, err)
		}
	case extension == ".json" || extension == ".jsonc":
		err = unmarshalJSONC(text, &doc)
	case extension == ".yaml" || extension == ".yml":
		err = unmarshalYAML(text, &doc)
	default:
		err = errors.New("the name must end in .toml, .json, .jsonc, .yaml or .yml")
	}
	if err == nil && len(doc) == 0 {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return doc, nil
}

// unmarshalYAML looks for repeated keys itself, since the library compares every pair of them.
func unmarshalYAML(text []byte, doc *object) error {
	var top yaml.Node
	if err := yaml.Unmarshal(text, &top); err != nil || top.Kind == 0 {
		return err
	}
	if key := repeatedKey(&top); key != nil {
		return fmt.Errorf("line %d: the key %.100q is given twice", key.Line, key.Value)
	}
	return top.Load(doc, yaml.WithV3Defaults(), yaml.WithUniqueKeys(false))
}

func repeatedKey(n *yaml.Node) *yaml.Node {
	seen := map[string]bool{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			if seen[child.Value] {
				return child
			}
			seen[child.Value] = true
		} else if key := repeatedKey(child); key != nil {
			return key
		}
	}
	return nil
}

func unmarshalJSONC(text []byte, doc *object) (err error) {
	if !json.Valid(text) {
		// The parser of comments recurses without a bound.
		if nesting(text) > maxDepth {
			return fmt.Errorf("the file nests deeper than %d", maxDepth)
		}
		// A comment on the last line needs its line ending.
		if text, err = hujson.Standardize(append(text, '\n')); err != nil {
			return err
		}
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	return dec.Decode(doc)
}

// nesting is the deepest that brackets go, counting those in strings too.
func nesting(text []byte) (deepest int) {
	depth := 0
	for _, b := range text {
		switch b {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

// field returns a key's value if it is a T, and an error if it is there and is not.
func field[T any](o object, key, kind string) (T, error) {
	v, ok := o[key].(T)
	if !ok && o[key] != nil {
		return v, fmt.Errorf("%s must be %s", key, kind)
	}
	return v, nil
}
