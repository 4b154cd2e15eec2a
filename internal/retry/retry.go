// Package retry says which requests HTTP lets a client send twice, for the client and for those who judge one.
package retry

import "net/http"

// Idempotent reports whether a method has the same effect however often it is sent. "" is GET.
func Idempotent(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete, "QUERY":
		return true
	}
	return false
}
