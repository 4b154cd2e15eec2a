package replay

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/reply"
)

// KeyHeader carries a caller's idempotency key.
const KeyHeader = "Idempotency-Key"

// Key reads a request's idempotency key, which is empty if it has none. The key
// may be bare or a quoted string (RFC 9651), and both spellings are one key.
func Key(h http.Header, longest int64) (string, *reply.Refusal) {
	var key string
	for i, line := range h[KeyHeader] {
		next, ok := unquote(strings.Trim(line, " \t"))
		switch {
		case !ok || strings.ContainsFunc(next, func(c rune) bool { return c < ' ' || c > '~' }):
			return "", reply.Invalid("Idempotency-Key must be printable ASCII, bare or as one quoted string.")
		case next == "":
			return "", reply.Invalid("Idempotency-Key is empty. Send a value that is new for each operation, such as a UUID.")
		case int64(len(next)) > longest:
			return "", reply.Invalid(fmt.Sprintf("Idempotency-Key is longer than %d bytes.", longest))
		case i > 0 && next != key:
			return "", reply.Invalid("The request has two different Idempotency-Key headers.")
		}
		key = next
	}
	return key, nil
}

func unquote(s string) (string, bool) {
	if !strings.HasPrefix(s, `"`) {
		return s, true
	}
	var out strings.Builder
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '"':
			return out.String(), i == len(s)-1
		case '\\':
			if i++; i == len(s) || s[i] != '"' && s[i] != '\\' {
				return "", false
			}
		}
		out.WriteByte(s[i])
	}
	return "", false
}
