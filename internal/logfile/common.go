package logfile

import (
	"strconv"
	"strings"
)

// quotedFields names the quoted fields after the size: the combined format's two, and the one that nginx's stock format adds.
var quotedFields = []string{"http_referer", "http_user_agent", "http_x_forwarded_for"}

// common reads: [host:port ]peer ident user [time] "request" status size, and what follows.
func (p *parser) common(line string, e *Entry) error {
	who, rest, _ := strings.Cut(line, " [")
	stamp, rest, ok := strings.Cut(rest, `] "`)
	if !ok {
		return errForm
	}
	e.Peer, who, _ = strings.Cut(who, " ")
	if peer, after, _ := strings.Cut(who, " "); peer != "-" && strings.Contains(after, " ") {
		e.Host, e.Peer, who = e.Peer, peer, after
	}
	if _, user, _ := strings.Cut(who, " "); user != `""` { // Apache's way to write an empty name
		p.keep(e, "remote_user", unescape(user))
	}
	p.setTime(e, stamp)

	request, rest, ok := cutQuoted(rest)
	status, rest := cutWord(rest)
	var err error
	if e.Status, err = strconv.Atoi(status); err != nil || !ok {
		return errForm
	}
	e.setRequest(unescape(request))
	_, rest = cutWord(rest)
	p.trailing(rest, e)
	return nil
}

// trailing reads the fields after the size. The duration is one with a name for
// it, or else the first decimal, or else the only whole number.
func (p *parser) trailing(rest string, e *Entry) {
	var named, decimal, whole string
	for quoted, wholes := 0, 0; ; {
		var word, name string
		if rest = strings.TrimLeft(rest, " "); rest == "" {
			break
		}
		if i := strings.IndexAny(rest, `= "`); i > 0 && rest[i] == '=' {
			name, rest = rest[:i], rest[i+1:]
		}
		if strings.HasPrefix(rest, `"`) {
			if word, rest, _ = cutQuoted(rest[1:]); name == "" && quoted < len(quotedFields) {
				name, quoted = quotedFields[quoted], quoted+1
			}
		} else if !strings.HasPrefix(rest, " ") {
			word, rest = cutWord(rest)
		}
		switch number := word != "" && strings.Trim(word, "0123456789.") == "" && strings.Count(word, ".") <= 1; {
		case name == "rt" || name == "request_time":
			named = word
		case name != "" && (!number || name != quotedFields[2]):
			p.keep(e, strings.ToLower(name), unescape(word))
		case number && !strings.Contains(word, "."):
			if whole, wholes = word, wholes+1; wholes > 1 {
				whole = ""
			}
		case number && decimal == "":
			decimal = word
		}
	}
	for _, number := range []string{named, decimal, whole} {
		if number != "" {
			// nginx logs the time of a call's end, and Apache that of its start.
			if p.setBareDuration(e, number) {
				e.backdate()
			}
			return
		}
	}
}

func cutWord(s string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.TrimLeft(s, " "), " ")
	return word, rest
}

// cutQuoted reads up to the closing quote. Apache escapes a quote with a backslash.
func cutQuoted(s string) (text, rest string, closed bool) {
	for from := 0; ; {
		i := strings.IndexByte(s[from:], '"')
		if i < 0 {
			return s, "", false
		}
		i += from
		if (i-len(strings.TrimRight(s[:i], `\`)))%2 == 0 {
			return s[:i], s[i+1:], true
		}
		from = i + 1
	}
}

// unescape undoes \" and \xHH, which both servers write as Go does.
func unescape(s string) string {
	if strings.IndexByte(s, '\\') >= 0 {
		if plain, err := strconv.Unquote(`"` + s + `"`); err == nil {
			return plain
		}
	}
	return s
}
