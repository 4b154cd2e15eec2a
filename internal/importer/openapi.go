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

// anyMethod is how Amazon API Gateway describes anyMethods at once.
const anyMethod = "x-amazon-apigateway-any-method"

var anyMethods = []string{"GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH"}

// maxServers bounds the URLs that one list of servers stands for.
const maxServers = 1000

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
	if root, err = servers(doc, root); err != nil {
		return nil, err
	}
	paths := object{}
	for _, key := range []string{"x-ms-paths", "paths"} { // Azure lists those with a query apart
		listed, _ := doc[key].(object)
		maps.Copy(paths, listed)
	}
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if strings.HasPrefix(path, "x-") {
			continue
		}
		more, err := d.under(file, path, paths[path], root)
		if err != nil {
			return nil, fmt.Errorf("path %q: %w", path, err)
		}
		operations = append(operations, more...)
	}
	if len(operations) == 0 {
		return nil, errors.New("it has no operations under paths")
	}
	return operations, nil
}

// under lists the operations of one path.
func (d description) under(file, path string, v any, root []string) (operations []operation, err error) {
	item, file, err := d.follow(file, v, 0)
	if err != nil {
		return nil, err
	} else if !strings.HasPrefix(path, "/") {
		return nil, errors.New("it must begin with /")
	} else if root, err = servers(item, root); err != nil {
		return nil, err
	}
	byMethod := object{}
	if details, ok := item[anyMethod]; ok {
		for _, method := range anyMethods {
			byMethod[method] = details
		}
	}
	if more, ok := item["additionalOperations"].(object); ok {
		maps.Copy(byMethod, more)
	}
	for key, details := range item {
		if slices.Contains(methods, strings.ToLower(key)) {
			byMethod[strings.ToUpper(key)] = details
		}
	}
	for _, method := range slices.Sorted(maps.Keys(byMethod)) {
		op := operation{method: method, path: path}
		details, _, err := d.follow(file, byMethod[method], 0)
		if err == nil {
			op.servers, err = servers(details, root)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		operations = append(operations, op)
	}
	return operations, nil
}

// follow resolves a mapping's $ref, within a file or to one beside it, and also returns the file that it ends in.
func (d description) follow(file string, v any, depth int) (object, string, error) {
	item, ok := v.(object)
	if !ok && v != nil {
		return nil, "", errors.New("it must be a mapping with names for keys")
	} else if item["$ref"] == nil {
		return item, file, nil
	}
	ref, err := url.Parse(text(item["$ref"]))
	if err != nil || ref.Scheme != "" || ref.Host != "" || depth > 16 {
		return nil, "", fmt.Errorf("cannot follow $ref %q: bundle the description into local files", text(item["$ref"]))
	}
	if ref.Path != "" {
		if file = filepath.Join(filepath.Dir(file), ref.Path); d.files[file] == nil {
			if d.files[file], err = readDocument(file); err != nil {
				return nil, "", err
			}
		}
	}
	v = d.files[file]
	for _, step := range strings.Split(ref.Fragment, "/")[1:] {
		parent, _ := v.(object)
		if v = parent[unescapeStep(step)]; v == nil {
			return nil, "", fmt.Errorf("$ref %q leads nowhere", text(item["$ref"]))
		}
	}
	target, file, err := d.follow(file, v, depth+1)
	merged := object{}
	maps.Copy(merged, target)
	maps.Copy(merged, item)
	return merged, file, err
}

var (
	unescapeStep = strings.NewReplacer("~1", "/", "~0", "~").Replace
	placeholder  = regexp.MustCompile(`\{[^{}]*\}`)
)

// servers returns o's server URLs, with each variable at its default and at each value of its enum, or else those inherited.
func servers(o object, inherited []string) (urls []string, err error) {
	list, _ := o["servers"].([]any)
	for _, entry := range list {
		server, _ := entry.(object)
		variables, _ := server["variables"].(object)
		forms := []string{text(server["url"])}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(placeholder.FindAllString(forms[0], -1)))) {
			variable, _ := variables[strings.Trim(name, "{}")].(object)
			values, _ := variable["enum"].([]any)
			if first := variable["default"]; len(values) == 0 || first != nil && !slices.ContainsFunc(values, func(v any) bool { return text(v) == text(first) }) {
				values = append([]any{first}, values...)
			}
			if len(urls)+len(forms)*len(values) > maxServers {
				return nil, fmt.Errorf("the variables of its servers make more than %d URLs: shorten an enum", maxServers)
			}
			var filled []string
			for _, form := range forms {
				for _, value := range values {
					filled = append(filled, strings.ReplaceAll(form, name, text(value)))
				}
			}
			forms = filled
		}
		if urls = append(urls, forms...); len(urls) > maxServers {
			return nil, fmt.Errorf("it has more than %d servers", maxServers)
		}
	}
	if urls == nil {
		return inherited, nil
	}
	return urls, nil
}

func text(v any) string {
	if v == nil {
		return ""
	}
	return fmt.Sprint(v)
}
