package admin

import (
	"fmt"
	"net/http"
)

// A Problem is an error that is the operator's to mend. Its text holds no secret.
type Problem struct {
	Status int
	Detail string
}

func (p *Problem) Error() string { return p.Detail }

// Problemf returns a Problem that the API answers with status.
func Problemf(status int, format string, args ...any) error {
	return &Problem{status, fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error {
	return Problemf(http.StatusBadRequest, format, args...)
}
