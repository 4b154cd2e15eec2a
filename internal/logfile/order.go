package logfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Reach is how many lines out of place an entry may be, and still be put in order.
// Servers log a call when it ends, so a slow one comes after many that arrived later.
const Reach = 32 << 10

// Read merges logs, and gives their entries to take in batches, by time of
// arrival. A batch is take's to keep. It stops early if take returns an error.
func Read(sources []Source, o Options, skip func(Skip), take func([]Entry) error) error {
	var files []*file
	advance := func(i int) error {
		err := files[i].next()
		if errors.Is(err, io.EOF) {
			files = slices.Delete(files, i, i+1)
		} else if err != nil {
			return fmt.Errorf("%s:%d: %w", files[i].name, files[i].line, err)
		}
		return nil
	}
	for _, s := range sources {
		f, err := open(s, o, skip)
		if err != nil {
			return err
		}
		files = append(files, f)
		if err := advance(len(files) - 1); err != nil {
			return err
		}
	}
	w := window{entries: make([]Entry, 0, 2*Reach), places: make([]place, 0, 2*Reach)}
	for len(files) > 0 {
		first := 0
		for i, f := range files {
			if f.head.At < files[first].head.At {
				first = i
			}
		}
		if w.add(&files[first].head); len(w.places) == 2*Reach {
			if err := take(w.drain(Reach)); err != nil {
				return err
			}
		}
		if err := advance(first); err != nil {
			return err
		}
	}
	return take(w.drain(len(w.places)))
}

// A window holds entries until they can be given in order. It sorts their places, which are small.
type window struct {
	entries []Entry
	places  []place
	free    []int32
	added   int64
}

type place struct {
	at, order int64
	entry     int32
}

func (w *window) add(e *Entry) {
	i := int32(len(w.entries))
	if n := len(w.free); n > 0 {
		i, w.free = w.free[n-1], w.free[:n-1]
		w.entries[i] = *e
	} else {
		w.entries = append(w.entries, *e)
	}
	w.added++
	w.places = append(w.places, place{e.At, w.added, i})
}

// drain removes the n earliest.
func (w *window) drain(n int) []Entry {
	slices.SortFunc(w.places, func(a, b place) int {
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return cmp.Compare(a.order, b.order)
	})
	batch := make([]Entry, n)
	for i, p := range w.places[:n] {
		batch[i], w.free = w.entries[p.entry], append(w.free, p.entry)
	}
	w.places = slices.Delete(w.places, 0, n)
	return batch
}
