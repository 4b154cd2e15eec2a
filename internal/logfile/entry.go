// Package logfile reads access logs: the common and combined formats, and JSON
// lines from nginx, Apache, Caddy and Weir. Each line is read by its own form.
package logfile

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// An Entry is one logged request.
type Entry struct {
	// At is when it arrived, in microseconds since 1970. Coarse says that the log gave only whole seconds.
	At     int64
	Coarse bool
	// Lasted is how long it took, if Timed. Guessed says that its unit was taken to be microseconds.
	Lasted         time.Duration
	Timed, Guessed bool

	Method, Host string
	// Target is the path and query, as they were sent.
	Target string
	Peer   string
	Status int
	// Own marks a line from Weir, whose Peer is the ip attribute already.
	Own bool
	// Unserved marks one that Weir refused or replayed, which says nothing of the request's cost.
	Unserved, Replayed bool
	Values             []Value
}

// A Kind is what a Value is.
type Kind uint8

// The kinds.
const (
	Header Kind = iota
	Attribute
	Cost
)

// A Value is one more fact about a request.
type Value struct {
	Kind       Kind
	Name, Text string
}

// Options says what to take from each line.
type Options struct {
	// Fields says what to make of a field, by its name in lower case. A header's
	// field is named as nginx does, http_x_tenant, and the user of the common format remote_user.
	Fields map[string]Value
	// DurationUnit is that of a duration whose format does not fix one, or 0 to go by its form.
	DurationUnit time.Duration
}

func (o *Options) keep(e *Entry, field, text string) {
	if v, ok := o.Fields[field]; ok && text != "" && text != "-" {
		v.Text = text
		e.Values = append(e.Values, v)
	}
}

// HeaderField is the name of a header's field.
func HeaderField(header string) string {
	return "http_" + strings.ReplaceAll(strings.ToLower(header), "-", "_")
}

var (
	errForm    = errors.New("it is in neither the common format nor JSON, one object to a line")
	errTime    = errors.New("it has no time that can be read")
	errRequest = errors.New("it has no request with a method and a path")
)

// setRequest reads "GET /path HTTP/1.1".
func (e *Entry) setRequest(line string) {
	e.Method, line, _ = strings.Cut(line, " ")
	if i := strings.LastIndex(line, " HTTP/"); i >= 0 {
		line = line[:i]
	}
	e.Target = line
}

// longestCall is where a duration stops being believed.
const longestCall = 30 * 24 * time.Hour

func (e *Entry) setDuration(number string, unit time.Duration) {
	n, err := strconv.ParseFloat(number, 64)
	if n *= float64(unit); err == nil && n >= 0 && n <= float64(longestCall) {
		e.Lasted, e.Timed = time.Duration(n+0.5), true
	}
}

// setBareDuration reads nginx's seconds, which have a point, or Apache's %D, which has none.
func (o *Options) setBareDuration(e *Entry, number string) (seconds bool) {
	switch seconds = strings.Contains(number, "."); {
	case o.DurationUnit != 0:
		e.setDuration(number, o.DurationUnit)
	case seconds:
		e.setDuration(number, time.Second)
	default:
		e.setDuration(number, time.Microsecond)
		e.Guessed = e.Timed
	}
	return seconds
}

// backdate turns the time of a call's end into that of its arrival.
func (e *Entry) backdate() {
	if e.Coarse {
		e.At -= e.Lasted.Truncate(time.Second).Microseconds()
	} else {
		e.At -= e.Lasted.Microseconds()
	}
}

// A parser reads lines. It remembers the last time that it read, which most lines repeat.
type parser struct {
	Options
	stamp  []byte
	at     int64
	coarse bool
	name   []byte
}

var layouts = []string{time.RFC3339Nano, "02/Jan/2006:15:04:05 -0700", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05", time.DateTime, "2006/01/02 15:04:05"}

// setTime reads a date, which is in UTC if it names no zone, or a number since 1970.
func (p *parser) setTime(e *Entry, stamp string) {
	if stamp != string(p.stamp) {
		p.stamp, p.at = append(p.stamp[:0], stamp...), parseTime(strings.Trim(stamp, "[]"))
		p.coarse = p.at%1e6 == 0 && !strings.Contains(stamp, ".")
	}
	e.At, e.Coarse = p.at, p.coarse
}

func parseTime(stamp string) int64 {
	const earliest, latest = 1e14, 1e16 // microseconds: 1973 and 2286
	var at float64
	if len(stamp) > 4 && stamp[2] != '/' && stamp[4] != '-' && stamp[4] != '/' {
		// Within those years the size of a number tells its unit.
		if at, _ = strconv.ParseFloat(stamp, 64); !(at >= earliest/1e6 && at <= latest*1e3) {
			return 0
		}
		for at < earliest {
			at *= 1000
		}
		if at > latest {
			at /= 1000
		}
	} else {
		for _, layout := range layouts {
			if t, err := time.Parse(layout, stamp); err == nil {
				at = float64(t.UnixMicro())
				break
			}
		}
	}
	if at >= earliest && at <= latest {
		return int64(at + 0.5)
	}
	return 0
}

func (p *parser) parse(line string, e *Entry) error {
	var err error
	if line[0] == '{' {
		err = p.json(line, jsonLine{}, e)
	} else if i := strings.Index(line, "\t{\""); i >= 0 {
		// Caddy's console format has the time, the level and a message before its JSON.
		stamp, _, _ := strings.Cut(line, "\t")
		p.setTime(e, stamp)
		err = p.json(line[i+1:], jsonLine{ended: true}, e)
	} else {
		err = p.common(line, e)
	}
	switch {
	case err != nil:
		return err
	case e.At <= 0:
		return errTime
	case e.Method == "" || e.Target == "" || e.Target[0] != '/' && e.Target != "*" && !strings.Contains(e.Target, "://"):
		return errRequest
	}
	return nil
}
