package keys

import (
	"net/http"
	"strings"
)

const (
	authorization = "Authorization"
	apiKey        = "X-Api-Key"
)

// Bearer returns the token of an Authorization header, or "" if there is none.
// Every spelling of one token gives the same text. It fails if two lines disagree.
func Bearer(h http.Header) (token string, ok bool) { return only(h[authorization], bearer) }

// Presented returns the request's API key, or "" if there is none. X-API-Key
// comes first, which leaves Authorization free for a token of the upstream's
// own. It fails if the request has two different keys.
func Presented(h http.Header, prefix string) (secret string, ok bool) {
	token, tokenOK := Bearer(h)
	secret, ok = only(h[apiKey], strings.TrimSpace)
	if secret == "" {
		return token, ok && tokenOK
	}
	return secret, ok && tokenOK && (token == secret || !strings.HasPrefix(token, prefix))
}

// Headers are where a key may be sent.
var Headers = [...]string{authorization, apiKey}

// Holds reports whether a header has a secret, bare, under any scheme, or as the user or password of Basic.
func Holds(lines []string, isSecret func(string) bool) bool {
	for _, line := range lines {
		line = strings.TrimSpace(line)
		if isSecret(line) || isSecret(bearer(line)) || isSecret(line[strings.LastIndexAny(line, " \t")+1:]) {
			return true
		}
		r := http.Request{Header: http.Header{authorization: {line}}}
		if user, password, ok := r.BasicAuth(); ok && (isSecret(user) || isSecret(password)) {
			return true
		}
	}
	return false
}

func only(lines []string, read func(string) string) (value string, ok bool) {
	for _, line := range lines {
		switch v := read(line); {
		case value == "":
			value = v
		case v != "" && v != value:
			return "", false
		}
	}
	return value, true
}

func bearer(line string) string {
	const n = len("Bearer")
	if line = strings.TrimSpace(line); len(line) > n && strings.EqualFold(line[:n], "Bearer") && (line[n] == ' ' || line[n] == '\t') {
		return strings.TrimSpace(line[n:])
	}
	return ""
}
