package logfile

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// A jsonLine gathers the fields that mean something only together.
type jsonLine struct {
	path, query, client, lasted string
	unit                        time.Duration
	// ended says that the time is that of the call's end.
	ended, caddy bool
}

func (p *parser) json(line string, j jsonLine, e *Entry) error {
	if line[len(line)-1] != '}' {
		return errors.New("its JSON is cut short")
	}
	var err error
	gjson.Parse(line).ForEach(func(key, v gjson.Result) bool {
		if key.Str == "weir" {
			if e.Own = true; v.Raw != "1" {
				err = errors.New("a newer Weir wrote it")
			}
		}
		p.field(strings.ToLower(key.Str), v, e, &j)
		return true
	})
	e.Peer = cmp.Or(j.client, e.Peer)
	if e.Target == "" {
		e.Target = escaped(j.path)
	}
	if query := strings.TrimPrefix(j.query, "?"); query != "" && query != "-" && !strings.Contains(e.Target, "?") {
		e.Target += "?" + query
	}
	switch {
	case j.unit != 0:
		e.setDuration(j.lasted, j.unit)
	case strings.HasSuffix(j.lasted, "s"): // Caddy can write "1.5ms"
		if d, err := time.ParseDuration(j.lasted); err == nil {
			e.setDuration("1", d)
		}
	case j.caddy:
		e.setDuration(j.lasted, cmp.Or(p.DurationUnit, time.Second))
	default:
		p.setBareDuration(e, j.lasted)
	}
	if e.Coarse = e.Coarse && !e.Own; j.ended {
		e.backdate()
	}
	return err
}

// escaped restores a path that cannot be as it was sent, because nginx's $uri has decoded it.
func escaped(target string) string {
	if path, _, _ := strings.Cut(target, "?"); strings.Contains(path, "%") {
		if _, err := url.PathUnescape(path); err != nil {
			return (&url.URL{Path: path}).EscapedPath() + target[len(path):]
		}
	}
	return target
}

// text is a string's contents, or any other value as it was written.
func text(v gjson.Result) string {
	if v.Type == gjson.String || v.Type == gjson.Null {
		return v.Str
	}
	return v.Raw
}

func (p *parser) field(name string, v gjson.Result, e *Entry, j *jsonLine) {
	switch name {
	case "msec":
		p.setTime(e, text(v))
		j.ended = true
	case "ts", "time_iso8601", "time_local":
		j.ended = true
		fallthrough
	case "time", "timestamp", "@timestamp":
		if e.At == 0 || e.Coarse {
			p.setTime(e, text(v))
		}
	case "remote_addr", "remote_ip", "remoteip", "ip":
		e.Peer = v.Str
	case "client_ip", "clientip":
		j.client = v.Str
	case "method", "request_method":
		e.Method = v.Str
	case "host", "http_host", "vhost":
		e.Host = v.Str
	case "request_uri":
		e.Target = v.Str
	case "uri", "path", "url":
		j.path = v.Str
	case "query", "args", "query_string":
		j.query = v.Str
	case "status":
		e.Status = int(v.Int())
	case "request":
		p.request(v, e, j)
	case "request_time":
		j.lasted, j.unit = text(v), time.Second
	case "duration_ms":
		j.lasted, j.unit = text(v), time.Millisecond
	case "duration_us", "duration_usec":
		j.lasted, j.unit = text(v), time.Microsecond
	case "duration":
		j.lasted = cmp.Or(j.lasted, text(v))
	case "headers":
		v.ForEach(func(header, values gjson.Result) bool {
			p.header(header.Str, values, e)
			return true
		})
	default:
		if e.Own {
			own(name, v, e)
		} else {
			p.keep(e, name, text(v))
		}
	}
}

// request reads Caddy's object, nginx's request line, or Apache's path.
func (p *parser) request(v gjson.Result, e *Entry, j *jsonLine) {
	switch {
	case v.IsObject():
		j.caddy = true
		v.ForEach(func(key, inner gjson.Result) bool {
			if key.Str != "request" {
				p.field(key.Str, inner, e, j)
			}
			return true
		})
	case strings.HasPrefix(v.Str, "/"):
		j.path = v.Str
	default:
		e.setRequest(v.Str)
	}
}

// header makes the field's name in place, since most headers are not wanted.
func (p *parser) header(header string, values gjson.Result, e *Entry) {
	p.name = append(p.name[:0], "http_"...)
	for _, b := range []byte(header) {
		if b == '-' {
			b = '_'
		} else if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		p.name = append(p.name, b)
	}
	if _, wanted := p.Fields[string(p.name)]; wanted {
		values.ForEach(func(_, value gjson.Result) bool {
			if value.Str != "REDACTED" { // Caddy writes that for every caller's credentials
				p.keep(e, string(p.name), value.Str)
			}
			return true
		})
	}
}

// own reads the fields that only Weir writes.
func own(name string, v gjson.Result, e *Entry) {
	switch name {
	case "outcome":
		e.Unserved, e.Replayed = v.Str != "admitted", v.Str == "replayed"
	case "preflight":
		e.Values = append(e.Values, Value{Header, "Access-Control-Request-Method", v.Str}, Value{Header, "Origin", "null"})
	case "attributes", "cost":
		kind := Attribute
		if name == "cost" {
			kind = Cost
		}
		v.ForEach(func(key, value gjson.Result) bool {
			e.Values = append(e.Values, Value{kind, key.Str, text(value)})
			return true
		})
	}
}
