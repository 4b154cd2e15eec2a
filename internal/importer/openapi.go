package importer

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An operation is one method on one path of an API description.
type operation struct {
	method, path string
	// servers are the URLs that the path is under. They may be relative.
	servers []string
}

var methods = []string{"get", "put", "post", "delete", "options", "head", "patch", "trace", "query"}

// A description is an OpenAPI 3 or Swagger 2 file, with those that it refers to.
type description struct{ files map[string]object }

func readOperations(path string) ([]operation, error) {
	doc, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	operations, err := description{map[string]object{path: doc}}.operations(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return operations, nil
}

func (d description) operations(file string) (operations []operation, err error) {
	doc := d.files[file]
	if doc["openapi"] == nil && doc["swagger"] == nil {
		return nil, errors.New("it is not an OpenAPI description: it has no openapi or swagger key")
	}
	root := []string{text(doc["basePath"])}
	if host := text(doc["host"]); host != "" {
		root[0] = "//" + host + root[0]
	}
	root = servers(doc, root)
	paths, _ := doc["paths"].(object)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if strings.HasPrefix(path, "x-") {
			continue
		}
		item, err := d.pathItem(file, paths[path], 0)
		if err == nil && !strings.HasPrefix(path, "/") {
			err = errors.New("it must begin with /")
		}
		if err != nil {
			return nil, fmt.Errorf("path %q: %w", path, err)
		}
		byMethod := object{}
		if more, ok := item["additionalOperations"].(object); ok {
			maps.Copy(byMethod, more)
		}
		for key, details := range item {
			if slices.Contains(methods, strings.ToLower(key)) {
				byMethod[strings.ToUpper(key)] = details
			}
		}
		for _, method := range slices.Sorted(maps.Keys(byMethod)) {
			details, _ := byMethod[method].(object)
			operations = append(operations, operation{method, path, servers(details, servers(item, root))})
		}
	}
	if len(operations) == 0 {
		return nil, errors.New("it has no operations under paths")
	}
	return operations, nil
}

// pathItem follows $ref, within a file or to one beside it.
func (d description) pathItem(file string, v any, depth int) (object, error) {
	item, ok := v.(object)
	if !ok && v != nil {
		return nil, errors.New("it must be a mapping of methods")
	} else if item["$ref"] == nil {
		return item, nil
	}
	ref, err := url.Parse(text(item["$ref"]))
	if err != nil || ref.Scheme != "" || ref.Host != "" || depth > 16 {
		return nil, fmt.Errorf("cannot follow $ref %q: bundle the description into local files", text(item["$ref"]))
	}
	if ref.Path != "" {
		if file = filepath.Join(filepath.Dir(file), ref.Path); d.files[file] == nil {
			if d.files[file], err = readDocument(file); err != nil {
				return nil, err
			}
		}
	}
	v = d.files[file]
	for _, step := range strings.Split(ref.Fragment, "/")[1:] {
		parent, _ := v.(object)
		if v = parent[unescapeStep(step)]; v == nil {
			return nil, fmt.Errorf("$ref %q leads nowhere", text(item["$ref"]))
		}
	}
	target, err := d.pathItem(file, v, depth+1)
	merged := object{}
	maps.Copy(merged, target)
	maps.Copy(merged, item)
	return merged, err
}

var (
	unescapeStep = strings.NewReplacer("~1", "/", "~0", "~").Replace
	placeholder  = regexp.MustCompile(`\{[^{}]*\}`)
)

// servers returns o's server URLs, with each variable at its default, or else those inherited.
func servers(o object, inherited []string) (urls []string) {
	list, _ := o["servers"].([]any)
	for _, entry := range list {
		server, _ := entry.(object)
		variables, _ := server["variables"].(object)
		urls = append(urls, placeholder.ReplaceAllStringFunc(text(server["url"]), func(name string) string {
			variable, _ := variables[strings.Trim(name, "{}")].(object)
			return text(variable["default"])
		}))
	}
	if urls == nil {
		return inherited
	}
	return urls
}

func text(v any) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(v)
}
