package policy

import (
	"fmt"
	"strings"
	"testing"
)

// withLimit is a policy whose limit "a", on line 2, has these keys.
func withLimit(keys string) string {
	return "limits:\n  a: {" + keys + "}\nroutes: [{match: /, limits: [a]}]\n"
}

func withShape(keys string) string { return withLimit("per: [ip], on_failure: open, " + keys) }

// withRoute is a policy whose route "/", on line 2, has these keys too.
func withRoute(keys string) string {
	return "routes:\n  - {match: /, limits: [a], " + keys + `}
limits:
  a: {per: [ip], on_failure: open, bucket: {rate: 10/s}}
  t: {per: [ip], on_failure: open, unit: tokens, bucket: {rate: 10/s}}
  w: {per: [ip], on_failure: open, unit: time, bucket: {rate: 1s/s}}
`
}

func aliasBomb() string {
	text := "x-0: &a0 [a, a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	return text + anyRoute
}

// Each policy has one fault, whose message must begin with "weir.yaml:" and then want.
var faults = []struct{ text, want string }{
	{"", " the policy is empty"},
	{"# nothing yet\n", " the policy is empty"},
	{"- match: /", "1: a policy is a mapping"},
	{anyRoute + "---\n" + anyRoute, "2: a second YAML document"},
	{"listen: :1\n" + anyRoute + "listen: :2", `3: "listen" is already set on line 1`},
	{"routes:\n\t- match: /", "2: not valid YAML: found character that cannot start any token; indent with spaces"},
	{"routes: [{match: /a/{id}, limits: []}]", "1: not valid YAML: did not find expected ',' or '}'; inside {…} or […], quote"},
	{"listen: caf\xe9\n", " not valid YAML: "},
	{"routes: " + strings.Repeat("[", 20_000), "1: not valid YAML: exceeded max depth"},
	{"```yaml\n" + anyRoute + "```\n", "1: not valid YAML: remove the ``` lines"},
	{anyRoute + "\u00A0listen: :1", `2: unknown key; did you mean "listen"? (it has a character outside ASCII`},
	{"dialect: ｂuzz\n" + anyRoute, `1: dialect: must be standard, buzz or plain; did you mean "buzz"? (it has a character outside ASCII`},
	{"routes: &r [*r]", "1: an alias refers to a value that contains it"},
	{aliasBomb(), "7: aliases expand the policy past 16 MiB"},
	{"routes: !include routes.yaml", "1: YAML tags are not supported"},
	{"admin: {<<: 5}\n" + anyRoute, "1: admin: << needs a mapping"},
	{"[a]: b\n" + anyRoute, "1: a key must be a plain name"},
	{"listen: :1", "1: routes is required"},
	{"routes: []", "1: routes: needs at least one route"},
	{"routes:\n  match: /\n  limits: []", "1: routes: must be a list"},
	{"routes: [/]", "1: routes: must be a mapping"},
	{"upstreams: x\n" + anyRoute, `1: unknown key "upstreams"; did you mean "upstream"?`},
	{"Listen: :1\n" + anyRoute, `1: unknown key "Listen"; did you mean "listen"?`},
	{"timeouts: {zzz: 1s}\n" + anyRoute, `1: timeouts: unknown key "zzz"; expected header, body, write, idle, connect, upstream or drain`},
	{"capacity:\n" + anyRoute, "1: capacity: has no value"},
	{"listen: ${WEIR_TEST_UNSET}\n" + anyRoute, "1: listen: the environment variable WEIR_TEST_UNSET is not set"},
	{"listen: ${A:-b}\n" + anyRoute, "1: listen: write a variable as ${NAME}"},
	{"listen: 8080\n" + anyRoute, "1: listen: must be host:port"},
	{"listen: ''\n" + anyRoute, "1: listen: is empty"},
	{"listen: [a]\n" + anyRoute, "1: listen: must be a single value"},
	{"upstream: localhost:3000\n" + anyRoute, "1: upstream: must be an http://"},
	{"upstream: http://a/v1\n" + anyRoute, "1: upstream: cannot have a path"},
	{"tls: {cert: a.pem}\n" + anyRoute, "1: tls: key is required"},
	{"admin: {listen: 0.0.0.0:9090}\n" + anyRoute, "1: admin: token is required when it listens beyond loopback"},
	{"admin: {listen: ':9090'}\n" + anyRoute, "1: admin: token is required"},
	{"admin: {listen: 127.0.0.1:8080}\n" + anyRoute, "1: admin.listen: is also the gateway's address"},
	{"namespace: '{a}'\n" + anyRoute, "1: namespace: a name has up to 64"},
	{"timeouts: {idle: 30}\n" + anyRoute, "1: timeouts.idle: must be a duration with a unit"},
	{"timeouts: {idle: 0s}\n" + anyRoute, "1: timeouts.idle: must be at least 1ms"},
	{"sizes: {headers: '1,5MiB'}\n" + anyRoute, "1: sizes.headers: must be a size"},
	{"trusted_proxies:\n  - 10.0.0.0/8\n  - nginx\n" + anyRoute, "3: trusted_proxies: must be an address or a network"},
	{"dialect: buz\n" + anyRoute, `1: dialect: must be standard, buzz or plain; did you mean "buzz"?`},
	{"cors: {origins: [example.com]}\n" + anyRoute, "1: cors.origins: must be scheme://host"},
	{"cors: {origins: ['*'], credentials: true}\n" + anyRoute, "1: cors.credentials: cannot go with"},
	{"capacity: {concurrency: 0}\n" + anyRoute, "1: capacity.concurrency: must be auto"},
	{"capacity: {weights: {pro: 2}}\n" + anyRoute, "1: capacity.weights: nothing selects a tier"},
	{"counters: redis://a\nroutes: [{match: /, auth: key, limits: []}]", `2: route "/" needs records`},

	{"attributes: {ip: {header: X-Real-IP}}\n" + anyRoute, `1: attribute "ip": is built in; to read it from a header`},
	{"attributes: {host: {query: h}}\n" + anyRoute, `1: attribute "host": is built in`},
	{"attributes: {a: {query: a}, A: {query: b}}\n" + anyRoute, `1: attribute "A": is already declared`},
	{"attributes: {a: {lowercase: true}}\n" + anyRoute, `1: attribute "a": needs a source`},
	{"attributes: {a: {query: a, cookie: a}}\n" + anyRoute, `1: attribute "a": cookie: the attribute is already read from query`},
	{"attributes: {a: {header: X-A}}\n" + anyRoute, `1: attribute "a": a header is believed only from a trusted proxy`},
	{"attributes: {a: {header: X A, trust: client}}\n" + anyRoute, `1: attribute "a": header: must be the name of a header`},
	{"attributes: {a: {json: $.a}}\n" + anyRoute, `1: attribute "a": json: must be names joined by dots`},
	{"attributes: {a: {path: id}}\n" + anyRoute, `1: attribute "a": no route's match has the wildcard {id}`},
	{"attributes: {a: {jwt_claim: org}}\n" + anyRoute, `1: attribute "a": jwt_claim needs a route with auth: jwt`},

	{withLimit("per: [ip], bucket: {rate: 1/s}"), `2: limit "a": on_failure is required (open, closed or local)`},
	{withLimit("per: [ip], bucket: {rate: 1/s}, on_falure: open"), `2: limit "a": unknown key "on_falure"; did you mean "on_failure"?`},
	{withLimit("bucket: {rate: 1/s}, on_failure: open"), `2: limit "a": per is required`},
	{withLimit("per: [tenant], bucket: {rate: 1/s}, on_failure: open"), `2: limit "a": per: nothing supplies tenant`},
	{withLimit("per: [tennant], bucket: {rate: 1/s}, on_failure: open"), `2: limit "a": per: there is no attribute "tennant"; did you mean "tenant"?`},
	{withLimit("per: [ip, IP], bucket: {rate: 1/s}, on_failure: open"), `2: limit "a": per: names ip twice`},
	{"limits: {'a\"b': {random: {refuse: 1}, on_failure: open}}\n" + anyRoute, `1: limit "a\"b": a name has up to 64`},
	{withShape("shadow: true"), `2: limit "a": needs a shape`},
	{withShape("bucket: {rate: 1/s}, concurrency: {limit: 1}"), `2: limit "a": concurrency: the limit is already a bucket`},
	{withShape("bucket: {burst: 1}"), `2: limit "a": bucket: rate is required`},
	{withShape("bucket: 10/s"), `2: limit "a": bucket: must be a mapping`},
	{withShape("bucket: {rate: 1/36600d}"), `2: limit "a": bucket.rate: must be a whole number above 0 over a period (ms, s, m, h or d) of at most 100 years`},
	{withShape("window: {limit: 1, period: 36600d}"), `2: limit "a": window.period: must be a duration of at most 100 years`},
	{withShape("bucket: {rate: 100}"), `2: limit "a": bucket.rate: must be a whole number above 0 over a period`},
	{withShape("bucket: {rate: 9/month}"), `2: limit "a": bucket.rate: months differ in length`},
	{withShape("bucket: {rate: 1/s, burst: 0}"), `2: limit "a": bucket: burst must be from 1`},
	{withShape("unit: time, bucket: {rate: 1s/s, burst: 100}"), `2: limit "a": bucket.burst: must be a duration with a unit`},
	{withShape("bucket: {rate: 5/s, grow: {step: 1/s, max: 5/s}}"), `2: limit "a": bucket: grow.max must be above the rate`},
	{withShape("bucket: {rate: 5/s, grow: {step: 1/s}}"), `2: limit "a": bucket.grow: max is required`},
	{withShape("bucket: {rate: 5/s}, hold: 0"), `2: limit "a": hold: must be above 0`},
	{withShape("bucket: {rate: 5/s}, shadow: maybe"), `2: limit "a": shadow: must be true or false`},
	{withShape("bucket: {rate: 5/s}, tiers: {pro: {rate: 9/s}}"), `2: limit "a": tiers: nothing selects a tier`},
	{withShape("bucket: {rate: 5/s}, tiers: {pro: {limit: 9}}"), `2: limit "a": tiers.pro: unknown key "limit"; expected rate, burst or grow`},
	{withShape("bucket: {rate: 5/s}, tiers: {pro: {}, PRO: {}}"), `2: limit "a": tiers.PRO: is set twice`},
	{withShape("window: {limit: 1.000, period: 1m}"), `2: limit "a": window.limit: must be a whole number`},
	{withShape("window: {limit: 1, period: 1M}"), `2: limit "a": window.period: a capital M could mean minutes or months`},
	{withShape("window: {limit: 1, period: month}"), `2: limit "a": window: months differ in length: add align: calendar`},
	{withShape("window: {limit: 1, period: day, timezone: UTC}"), `2: limit "a": window.timezone: is for a window with align: calendar`},
	{withShape("window: {limit: 1, period: day, align: calendar, timezone: Local}"), `2: limit "a": window.timezone: must be UTC or an IANA zone`},
	{withShape("concurrency: {limit: 1}, unit: tokens"), `2: limit "a": unit: concurrency counts only requests`},
	{withShape("random: {refuse: 50}"), `2: limit "a": random.refuse: must be a number from 0 to 1`},
	{withShape("random: {refuse: NaN}"), `2: limit "a": random.refuse: must be a number from 0 to 1`},

	{"routes:\n  - match: /\n", `2: route "/": limits is required`},
	{"routes:\n  - match: /\n    limits:\n", `2: route "/": limits is required`},
	{"routes:\n  - limits: []\n", `2: routes: match is required`},
	{"routes: [{match: login, limits: []}]", `1: route "login": match: the path is missing`},
	{"routes:\n- {name: n, match: /a, limits: []}\n- {name: n, match: /b, limits: []}", `3: route "n": name: is already used on line 2`},
	{"limits: {login: {random: {refuse: 1}, on_failure: open}}\nroutes:\n- match: POST /login\n  limits:\n  - logn", `5: route "POST /login": limits: there is no limit "logn"; did you mean "login"?`},
	{"routes:\n- {match: /v1/, final: true, limits: []}\n- {match: POST /v1/admin, auth: key, limits: []}", `3: route "POST /v1/admin": the final route on line 2 takes its requests first, so its auth`},
	{"routes:\n- {match: /v1/, final: true, auth: key, limits: []}\n- {match: /v1/admin, scopes: [root], limits: []}", `3: route "/v1/admin": the final route on line 2 takes its requests first, so its auth`},
	{"routes: [{match: " + strings.Repeat("/a", 129) + ", limits: []}]", `1: route "` + strings.Repeat("/a", 50) + `": match: the path has more than 128 segments`},
	{"sizes: {attribute_bodies: 1MB}\n" + anyRoute, `1: sizes.attribute_bodies: must be at least attribute_body`},
	{withRoute("on_failure: open"), `2: route "/": on_failure: must be closed`},
	{withRoute("auth: "), `2: route "/": auth: has no value`},
	{withRoute("auth: jwt"), `2: route "/": auth: jwt needs a jwt section`},
	{withRoute("scopes: [read]"), `2: route "/": scopes: only a credential has scopes`},
	{withRoute("idempotency: {}"), `2: route "/": idempotency: per is required`},
	{withRoute("idempotency: {per: []}"), `2: route "/": idempotency: per is required`},
	{withRoute("cost: {token: 5}"), `2: route "/": cost.token: no limit has this unit; did you mean "tokens"?`},
	{withRoute("cost: {tokens: -5}"), `2: route "/": cost.tokens: must be a whole number, openai, anthropic, or {json: path}`},
	{withRoute("cost: {requests: openai}"), `2: route "/": cost.requests: a cost in requests must be a fixed number`},
	{withRoute("cost: {time: 5ms}"), `2: route "/": cost.time: Weir measures time itself`},
}

func TestOneSlipGivesOneErrorWithItsPlaceAndFix(t *testing.T) {
	for _, c := range faults {
		_, err := Parse([]byte(c.text), "weir.yaml")
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "weir.yaml:"+c.want) || strings.Contains(got, "\n") {
			t.Errorf("%.200s\n got: %s\nwant: weir.yaml:%s", c.text, got, c.want)
		}
	}
}

func TestFaultsComeTogetherInFileOrder(t *testing.T) {
	_, err := Parse([]byte("routes: [{match: /}]\nlimits:\n  a: {random: {refuse: 1}}\ndialect: x\n"), "")
	wantAll(t, fmt.Sprint(err), `policy:1: route "/": limits is required (the names of the limits that it pays, or [] for none)
policy:3: limit "a": on_failure is required (open, closed or local)
policy:4: dialect: must be standard, buzz or plain`)

	_, err = Parse([]byte("routes:\n"+strings.Repeat("- match: /\n", 500)), "")
	lines := strings.Split(fmt.Sprint(err), "\n")
	wantAll(t, len(lines), 21, lines[len(lines)-1], "and 480 more")
}

func TestSecretsReachNoMessage(t *testing.T) {
	texts := []string{
		"counters: redsi://u:hunter2@h\n", "counters: 'redis://u:hunter2@h'\nzzz: 1\n", "records: mysql://u:hunter2@h\n",
		"upstream: http://u:hunter2@h\n", "upstream: http://u:hunter2%zz@h\n", "jwt: {jwks: 'ftp://u:hunter2@h'}\n",
		"admin: {token:hunter2}\n", "admin: {token: ab,hunter2}\n", "admin: {token: *hunter2}\n", "admin: {token: !hunter2 }\n",
		"admin: {token: [hunter2]}\n", "admin: hunter2\n", "admin: {token: \"hunter2}\n", "admin: {token: 'hunter2${'}\n",
		"{counters:redis://u:hunter2@h}\n",
	}
	for i := range texts {
		texts[i] += anyRoute
	}
	// A variable in the wrong place must not be echoed, wherever that is.
	t.Setenv("SECRET", "hunter2 {:/")
	parts := strings.Split(fileText(t, everything), ": ")
	for i := 1; i < len(parts); i++ {
		if end := strings.IndexAny(parts[i], ",}\n"); end > 0 && !strings.ContainsAny(parts[i][:end], "{[") {
			texts = append(texts, strings.Join(parts[:i], ": ")+": ${SECRET}"+strings.Join(parts[i:], ": ")[end:])
		}
	}
	texts = append(texts, "routes: [{match: /, limits: [${SECRET}]}]", withLimit("per: [${SECRET}]"))
	refused := 0
	for _, text := range texts {
		p, err := Parse([]byte(text), everything)
		said := fmt.Sprint(err)
		if err == nil {
			said = fmt.Sprint(p.Warnings)
		} else {
			refused++
		}
		if strings.Contains(said, "hunter2") {
			t.Errorf("the secret is in: %s", said)
		}
	}
	if refused < 80 {
		t.Errorf("only %d of %d policies were refused, so few messages were looked at", refused, len(texts))
	}
}

func TestWarnings(t *testing.T) {
	const fine = "routes: [{match: /, auth: key, limits: [a], cost: {tokens: 10}}]\nlimits:\n  a: {per: [ip], on_failure: open, unit: tokens, bucket: {rate: 10/s}"
	for text, want := range map[string]string{
		fine + "}":                               "",
		fine + ", hold: 11}":                     `3: limit "a": its hold of 11 is more than it ever holds (10), so calls get cost_too_large`,
		fine + ", tiers: {free: {burst: 9}}}":    `1: route "/": its cost of 10 is more than limit "a" ever holds (9), so calls in tier free get cost_too_large`,
		fine + ", local_share: 0.5}":             `3: limit "a": local_share: has no effect without on_failure: local`,
		"client_ip_header: X-A\n" + anyRoute:     "1: client_ip_header: has no effect without trusted_proxies",
		"trusted_proxies: ['::/0']\n" + anyRoute: "1: trusted_proxies: ::/0 lets whoever can connect say who the caller is",
		"upstream_ca: absent.pem\n" + anyRoute:   "1: upstream_ca: no such file or directory",

		withShape("unit: time, bucket: {rate: 10ms/s}"): "",
		"limits: {a: {per: [], concurrency: {limit: 1}, on_failure: open}}\nroutes: [{match: /, limits: [a], cost: {requests: 5}}]": "",
		withShape("window: {limit: 0, period: 1s}"):                                 "",
		withShape("unit: tokens, bucket: {rate: 1/s}"):                              `2: limit "a": no route has a cost in tokens, so each call pays 1 unless it reports its own; add a cost or a hold`,
		"limits: {a: {random: {refuse: 1}, on_failure: open}}\n" + anyRoute:         `1: limit "a": no route names it, so no request pays it`,
		"routes:\n- {match: /, final: true, limits: []}\n- {match: /a, limits: []}": `3: route "/a": the final route on line 2 takes its requests first`,

		"routes:\n- {match: /a/, final: true, auth: key, limits: []}\n- {match: GET /a/b, auth: key, limits: []}": `3: route "GET /a/b": the final route on line 2 takes its requests first`,
		"routes:\n- {match: GET /a/, final: true, limits: []}\n- {match: /a/b, auth: key, limits: []}":            "",
	} {
		got := ""
		for _, w := range loadText(t, text).Warnings {
			got += strings.TrimPrefix(w.String(), "weir.yaml:")
			if w.Unrouted != strings.Contains(w.Message, ": no route ") {
				t.Errorf("%s has Unrouted %v", w, w.Unrouted)
			}
		}
		if got != want {
			t.Errorf("%s\n got: %s\nwant: %s", text, got, want)
		}
	}
}
