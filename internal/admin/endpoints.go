package admin

import (
	"context"
	_ "embed"
	"encoding/json"
	"net/http"

	"github.com/weir/weir/internal/policy"
)

//go:embed openapi.yaml
var openAPI []byte

func (a *API) addEndpoints() {
	const ok, created = http.StatusOK, http.StatusCreated
	a.Handle("GET /api/keys", ok, Paged("tenant", (*Operator).ListKeys))
	a.Handle("POST /api/keys", created, plain((*Operator).CreateKey))
	a.Handle("POST /api/keys/import", ok, WithBody(func(o *Operator, r *http.Request, body importBody) (Imported, error) {
		return o.ImportKeys(r.Context(), body.Keys)
	}))
	a.Handle("GET /api/keys/{id}", ok, func(o *Operator, r *http.Request) (any, error) { return o.Key(r.Context(), r.PathValue("id")) })
	a.Handle("PATCH /api/keys/{id}", ok, onKey((*Operator).UpdateKey))
	a.Handle("POST /api/keys/{id}/rotate", ok, onKey((*Operator).RotateKey))
	a.Handle("POST /api/keys/{id}/revoke", ok, onKey((*Operator).RevokeKey))

	a.Handle("GET /api/overrides", ok, Paged("limit", (*Operator).ListOverrides))
	a.Handle("POST /api/overrides", ok, WithBody(func(o *Operator, r *http.Request, body overrideBody) (Override, error) {
		n := body.Numbers
		body.Exception.Numbers = policy.Numbers{
			Rate: string(n.Rate), Burst: string(n.Burst), GrowStep: string(n.GrowStep), GrowMax: string(n.GrowMax),
			Limit: string(n.Limit), Period: string(n.Period),
		}
		return o.SetOverride(r.Context(), body.Exception)
	}))
	a.Handle("POST /api/overrides/block", ok, plain((*Operator).Block))
	a.Handle("POST /api/overrides/unblock", ok, plain((*Operator).Unblock))
	a.Handle("POST /api/overrides/reset", ok, plain((*Operator).Reset))
	a.Handle("POST /api/overrides/clear", ok, plain((*Operator).ClearOverride))
	a.Handle("DELETE /api/overrides/{id}", ok, func(o *Operator, r *http.Request) (any, error) {
		return o.ClearOverrideID(r.Context(), r.PathValue("id"), "")
	})

	a.Handle("GET /api/idempotency", ok, Paged("tenant", (*Operator).ListUnknown))
	a.Handle("POST /api/idempotency/{id}/release", ok, func(o *Operator, r *http.Request) (any, error) {
		return o.Release(r.Context(), r.PathValue("id"))
	})

	a.Handle("GET /api/audit", ok, Paged("subject", (*Operator).Audit))
	a.Handle("GET /api/capacity", ok, func(*Operator, *http.Request) (any, error) { return a.node.Capacity(), nil })
	a.Mount("GET /api/openapi.yaml", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	}))
}

func plain[In, Out any](f func(*Operator, context.Context, In) (Out, error)) Endpoint {
	return WithBody(func(o *Operator, r *http.Request, body In) (Out, error) { return f(o, r.Context(), body) })
}

func onKey[In any](f func(*Operator, context.Context, string, In) (Key, error)) Endpoint {
	return WithBody(func(o *Operator, r *http.Request, body In) (Key, error) {
		return f(o, r.Context(), r.PathValue("id"), body)
	})
}

type importBody struct {
	Keys []OldKey `json:"keys"`
}

type overrideBody struct {
	Exception
	Numbers struct {
		Rate     figure `json:"rate"`
		Burst    figure `json:"burst"`
		GrowStep figure `json:"grow_step"`
		GrowMax  figure `json:"grow_max"`
		Limit    figure `json:"limit"`
		Period   figure `json:"period"`
	} `json:"numbers"`
}

// A figure is a JSON string or number, as it may be either in a policy.
type figure string

func (f *figure) UnmarshalJSON(text []byte) error {
	if text[0] >= '0' && text[0] <= '9' {
		*f = figure(text)
		return nil
	}
	return json.Unmarshal(text, (*string)(f))
}
