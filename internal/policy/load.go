package policy

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// sections decode the file, in this order: each may refer to those before it.
var sections = []func(*decoder, *mapping){
	(*decoder).sizes,
	(*decoder).server,
	(*decoder).timeouts,
	(*decoder).counters,
	(*decoder).style,
	(*decoder).address,
	(*decoder).attributes,
	(*decoder).tiers,
	(*decoder).limits,
	(*decoder).capacity,
	(*decoder).auth,
	(*decoder).decide,
	(*decoder).routes,
	(*decoder).runs,
	(*decoder).records,
	(*decoder).observe,
}

// MaxSizeVariable names the environment variable that changes the largest
// policy, 8 MiB by default. The file cannot say so itself, as it is not yet read.
const MaxSizeVariable = "WEIR_MAX_POLICY_SIZE"

func maxSize() (int64, error) {
	text := os.Getenv(MaxSizeVariable)
	if text == "" {
		return 8 << 20, nil
	}
	size, err := parseSize(text)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", MaxSizeVariable, err)
	}
	return size, nil
}

// Load reads the policy in a file. See Parse.
func Load(path string) (*Policy, error) {
	limit, err := maxSize()
	if err != nil {
		return nil, err
	}
	data, err := readCapped(path, limit)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy: %w", err)
	}
	return Parse(data, path)
}

// readCapped reads a file up to just past limit.
func readCapped(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit+1))
}

// Parse reads a policy in YAML or JSON. Messages name file, and relative paths
// start at its folder, or at the working directory if it is empty. The faults
// of a bad policy come back together, as an *Error.
func Parse(data []byte, file string) (*Policy, error) {
	return newDecoder(file).decode(data)
}

// A decoder builds one Policy. It carries on past a fault, so that one load
// reports as many as it can.
type decoder struct {
	p      *Policy
	form   form
	faults Error
	checks []func()

	declaredTiers map[string]bool
	// asked holds each credential that some route asks for.
	asked map[Auth]bool
	// wildcards holds the name of each wildcard in some route.
	wildcards map[string]bool
	// zones holds those read so far, since each is a file of some kilobytes.
	zones map[string]*time.Location
	// spare holds the lists of keys that closed mappings have done with.
	spare [][]string

	// known, if not nil, gathers the path of each key that a decoder asks for, as in /limits/*/bucket/rate.
	known map[string]bool
}

// A form is how messages speak of the kind of file being read.
type form struct{ noun, keys, least string }

func newDecoder(file string) *decoder {
	return &decoder{p: &Policy{File: file}, zones: map[string]*time.Location{}, form: form{"policy", "limits and routes", "routes"}}
}

func (d *decoder) decode(data []byte) (*Policy, error) {
	limit, err := maxSize()
	if err != nil {
		return nil, err
	}
	root := d.document(data, limit)
	if root == nil {
		return nil, d.err()
	}
	top := (&value{d: d, node: root, line: root.Line}).mapping()
	for _, section := range sections {
		section(d, top)
	}
	top.close()
	if err := d.err(); err != nil {
		return nil, err
	}
	for _, check := range d.checks {
		check()
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	d.p.compile()
	d.review()
	if err := d.err(); err != nil {
		return nil, err
	}
	sortByLine(d.p.Warnings)
	return d.p, nil
}

// finally defers a check that spans sections. It runs only if they all decoded
// cleanly, so it may trust them, and one slip does not cause a trail of errors.
func (d *decoder) finally(check func()) { d.checks = append(d.checks, check) }

// abs resolves a path from the policy's folder.
func (d *decoder) abs(path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(d.p.File), path)
	}
	return filepath.Abs(path)
}
