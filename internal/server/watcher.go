package server

import (
	"os"
	"time"
)

const (
	lookEvery = 200 * time.Millisecond
	// maxLooks caps the wait for a writer that leaves a file open.
	maxLooks = 50
)

// A watcher notices changes to files by looking at them now and then. Unlike
// notifications, that sees through renames, swapped links, bind mounts and network file systems alike.
type watcher struct {
	seen map[string]os.FileInfo // nil for a file that is missing
	// looks counts the looks since a change that is yet to be reported.
	looks int
}

// add starts to watch a file from its present state. It ignores an empty path.
func (w *watcher) add(path string) {
	if _, known := w.seen[path]; known || path == "" {
		return
	}
	if w.seen == nil {
		w.seen = map[string]os.FileInfo{}
	}
	w.seen[path], _ = os.Stat(path)
}

// changed takes a look. It reports a change once the files have been still since
// the last look and their writers have closed them: half a policy may well be valid.
func (w *watcher) changed() bool {
	still := true
	for path, before := range w.seen {
		now, _ := os.Stat(path)
		w.seen[path], still = now, still && same(before, now)
	}
	switch {
	case !still:
		w.looks = 1
		return false
	case w.looks == 0:
		return false
	}
	for path := range w.seen {
		if w.looks < maxLooks && openForWriting(path) {
			w.looks++
			return false
		}
	}
	w.looks = 0
	return true
}

func same(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	if a.Mode()&b.Mode()&os.ModeType&^os.ModeDir != 0 { // a pipe cannot be read twice
		return true
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
