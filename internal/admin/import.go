package admin

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/records"
)

// An OldKey is a key that another system issued.
type OldKey struct {
	// SHA256 is of the whole secret as callers send it, in hex.
	SHA256 string `json:"sha256"`
	Last4  string `json:"last4,omitempty"`
	NewKey
}

// Imported counts the keys that were added, and those left alone because their hash was already known.
type Imported struct {
	Added int `json:"added"`
	Known int `json:"known"`
}

// longestLine bounds what the CSV reader holds at once.
const longestLine = 1 << 20

var hashOfNothing = keys.Hash("")

func (o *Operator) oldKey(old OldKey, now time.Time) (records.Key, error) {
	// A key that has already expired is imported as such.
	expires, dated := parseTime(old.Expires)
	if dated {
		old.Expires = ""
	}
	k, err := o.newKey(old.NewKey, now)
	if dated {
		k.Expires = expires
	}
	hash, hexErr := hex.DecodeString(strings.TrimPrefix(old.SHA256, `\x`))
	switch {
	case hexErr != nil || len(hash) != len(k.Hash):
		return k, invalidf("sha256 must be 64 hex digits: the SHA-256 of the key, not the key")
	case records.Digest(hash) == hashOfNothing:
		return k, invalidf("sha256 is the hash of nothing; the key was empty when it was hashed")
	case utf8.RuneCountInString(old.Last4) > 4 || !isLine(old.Last4):
		return k, invalidf("last4 must be at most four characters")
	}
	k.Hash, k.Last4 = records.Digest(hash), old.Last4
	return k, err
}

// ImportKeys adds up to records.MaxBatch keys, or none if one is wrong.
func (o *Operator) ImportKeys(ctx context.Context, old []OldKey) (done Imported, err error) {
	if len(old) == 0 || len(old) > records.MaxBatch {
		return done, invalidf("keys must list from 1 to %d keys", records.MaxBatch)
	}
	batch := make([]records.Key, len(old))
	for i := range old {
		if batch[i], err = o.oldKey(old[i], time.Now()); err != nil {
			return done, invalidf("keys[%d]: %v", i, err)
		}
	}
	err = o.addBatch(ctx, batch, &done)
	return done, err
}

func (o *Operator) addBatch(ctx context.Context, batch []records.Key, done *Imported) error {
	s, err := o.writable()
	if err != nil {
		return err
	}
	added, err := s.AddKeys(ctx, o.Event("key.import", "", map[string]int{"keys": len(batch)}), batch)
	if err == nil {
		done.Added, done.Known = done.Added+added, done.Known+len(batch)-added
	}
	return err
}

// ImportCSV checks every row of a file, and only then adds its keys, a batch at
// a time. If the database fails halfway, importing the file again finishes the job.
func (o *Operator) ImportCSV(ctx context.Context, name string, text []byte) (done Imported, err error) {
	for line := range bytes.Lines(text) {
		if len(line) > longestLine {
			return done, invalidf("%s has a line of over 1 MiB; lines must end in LF or CRLF", name)
		}
	}
	if err := o.readCSV(name, text, func(records.Key) error { return ctx.Err() }); err != nil {
		return done, err
	}
	var batch []records.Key
	err = o.readCSV(name, text, func(k records.Key) (err error) {
		if batch = append(batch, k); len(batch) == records.MaxBatch {
			err, batch = o.addBatch(ctx, batch, &done), batch[:0]
		}
		return err
	})
	if err == nil && len(batch) > 0 {
		err = o.addBatch(ctx, batch, &done)
	}
	return done, err
}

var columns = []string{"sha256", "tenant", "user", "name", "tier", "scopes", "expires", "last4"}

// readCSV never quotes a cell in an error, since a file of keys may hold secrets by mistake.
func (o *Operator) readCSV(name string, text []byte, each func(records.Key) error) error {
	r := csv.NewReader(transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop)))
	// No column's name holds a separator, so the first one in the file is the one in use.
	if i := bytes.IndexAny(text, ",;\t"); i >= 0 {
		r.Comma = rune(text[i])
	}
	r.FieldsPerRecord, r.ReuseRecord, r.TrimLeadingSpace = -1, true, r.Comma != '\t'
	var header []int // each column's place in columns, or -1 if it has no name
	for {
		row, err := r.Read()
		switch {
		case errors.Is(err, io.EOF) && header != nil:
			return nil
		case errors.Is(err, io.EOF):
			return invalidf("%s is empty; its first line must name the columns, such as sha256,tenant", name)
		case err != nil:
			return invalidf("%s: %v", name, err)
		}
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		var k records.Key
		switch {
		case !slices.ContainsFunc(row, func(cell string) bool { return cell != "" }):
			continue
		case header == nil:
			if header, err = parseHeader(row); err == nil {
				continue
			}
		default:
			k, err = o.parseRow(header, row)
		}
		if err != nil {
			line, _ := r.FieldPos(0)
			return invalidf("%s:%d: %v", name, line, err)
		}
		if err := each(k); err != nil {
			return err
		}
	}
}

// parseHeader refuses a column that it does not know: a misspelt expires would make keys that never expire.
func parseHeader(row []string) (header []int, err error) {
	for i, cell := range row {
		column := slices.Index(columns, strings.ToLower(cell))
		if cell != "" && (column < 0 || slices.Contains(header, column)) {
			return nil, invalidf("column %d is unknown or repeated; the first line must name the columns, from %s, and lines must end in LF or CRLF",
				i+1, strings.Join(columns, ","))
		}
		header = append(header, column)
	}
	if !slices.Contains(header, 0) || !slices.Contains(header, 1) {
		return nil, invalidf("the columns sha256 and tenant are required")
	}
	return header, nil
}

func (o *Operator) parseRow(header []int, row []string) (records.Key, error) {
	if len(row) != len(header) {
		return records.Key{}, invalidf("it has %d cells, and the first line has %d", len(row), len(header))
	}
	var old OldKey
	var scopes string
	cells := [...]*string{&old.SHA256, &old.Tenant, &old.User, &old.Name, &old.Tier, &scopes, &old.Expires, &old.Last4}
	for i, column := range header {
		if column >= 0 {
			*cells[column] = row[i]
		} else if row[i] != "" {
			return records.Key{}, invalidf("column %d has a value and no name", i+1)
		}
	}
	old.Scopes = strings.Fields(scopes)
	return o.oldKey(old, time.Now())
}
