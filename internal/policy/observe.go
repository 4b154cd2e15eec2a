package policy

import (
	"errors"
	"net/url"
)

// Stdout is the access log's file when it goes to standard output.
const Stdout = "-"

// Observe says what weir serve tells its operator, beyond metrics and its own log.
type Observe struct {
	// Show lists the declared attributes whose values are not secret.
	Show []*Attribute
	// AccessLog is a file, or Stdout, or empty for none.
	AccessLog string
	// Salt is the secret behind the names that stand in for hidden values. If it is empty each process picks its own.
	Salt string
	// Traces is the URL that spans are posted to, or empty for none.
	Traces string
	// Sample is the share of requests that get a span, among those that come with no trace of their own.
	Sample float64
}

func (d *decoder) observe(top *mapping) {
	m := top.get("observe").mapping()
	defer m.close()
	m.secret = true
	o := &d.p.Observe
	for _, item := range m.get("show").list() {
		if a := item.attribute(); a != nil && (a.Index == AttrKey || a.Source == FromCookie) {
			item.failf("%s may be a credential, and is never shown", a.Name)
		} else if a != nil {
			o.Show = append(o.Show, a)
		}
	}
	o.AccessLog = read(m.get("access_log"), "", func(path string) (string, error) {
		if path == "stdout" || path == Stdout {
			return Stdout, nil
		}
		return d.abs(path)
	})
	o.Salt = read(m.get("salt"), "", func(salt string) (string, error) {
		if len(salt) < 16 {
			return "", errors.New("must be at least 16 characters, or it could be guessed")
		}
		return salt, nil
	})

	traces := m.get("traces").mapping()
	defer traces.close()
	o.Traces = read(traces.need("endpoint", "an OTLP/HTTP collector, such as http://127.0.0.1:4318"), "", parseCollector)
	o.Sample = traces.get("sample").number(0.01, 0, 1)
}

func parseCollector(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return "", errors.New("must be the http:// or https:// URL of an OTLP/HTTP collector, such as http://127.0.0.1:4318")
	case u.User != nil || u.RawQuery != "":
		return "", errors.New("cannot hold a password or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	case u.Path == "" || u.Path == "/":
		u.Path = "/v1/traces"
	}
	return u.String(), nil
}
