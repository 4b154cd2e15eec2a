package decide

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/weir/weir/internal/reply"
)

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, *reply.Refusal) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, largestBody))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, reply.TooLarge("A question is at most 1 MiB.")
	} else if err != nil {
		return nil, reply.Unread(err)
	}
	return body, nil
}

// readJSON names the place of a fault, and never its value, which may be a credential.
func readJSON(w http.ResponseWriter, r *http.Request, v any) *reply.Refusal {
	body, fault := readBody(w, r)
	if fault != nil {
		return fault
	}
	err := json.Unmarshal(body, v, json.RejectUnknownMembers(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return reply.Invalid(fmt.Sprintf("The body's %.100q is unknown, or has the wrong type. See /v1/openapi.yaml.", wrong.JSONPointer))
	} else if err != nil {
		return reply.Invalid("The body must be one JSON object, in UTF-8, with no name given twice.")
	}
	return nil
}

func writeJSON(w http.ResponseWriter, v any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, v) // it fails only if the asker has gone
}
