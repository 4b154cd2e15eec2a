# Every key, each with a value that is not its default.
listen: 0.0.0.0:443
tls: {cert: everything.yaml, key: everything.yaml}
upstream: https://API.internal:8443/
upstream_host: upstream
upstream_ca: everything.yaml
admin: {listen: "[::]:9091", token: sesame, tls: {cert: everything.yaml, key: everything.yaml}, plaintext: true}
decide:
  listen: 0.0.0.0:9092
  grpc_listen: 0.0.0.0:9093
  token: barley
  plaintext: true
  tls: {cert: everything.yaml, key: everything.yaml}
  client_ca: everything.yaml
  forward_auth: false # the routes below rule it out
  ticket_ttl: 1m
  max_tickets: 9
  envoy_configs: []
  envoy_on_failure: local
  envoy_headers: true
  envoy_charge_refused: true
data_dir: state
namespace: shop
observe: {show: [tenant], access_log: stdout, salt: sixteen-or-more-letters, traces: {endpoint: "http://127.0.0.1:4318", sample: 0.5}}
timeouts: {header: 1s, body: 2s, write: 3s, idle: 4s, connect: 6s, upstream: 7s, drain: 8s}
sizes:
  routes: 5
  connections: 500
  headers: 16KiB
  attribute_body: 2MiB
  attribute_bodies: 64MiB
  keyed_body: 3MB
  stored_reply: 4096
  stored_per_tenant: 2GiB
  idempotency_key: 128
  json_depth: 20

counters: rediss://cache.internal:6379
store:
  timeout: 50ms
  lease: 5s
  remember_refusals: false
  ca: everything.yaml
  tls: {cert: everything.yaml, key: everything.yaml}

records: postgres://db.internal/weir

trusted_proxies: [10.1.2.3/8, "::1", "::ffff:192.0.2.0/120"]
client_ip_header: cf-connecting-ip
dialect: buzz
headers: [ietf]
cors: {origins: ["HTTPS://App.Example.com:443/", "http://localhost:5173"], credentials: true, max_age: 1h}
other_hosts: allow
tiers: [Free]

keys:
  prefix: shop_
  grace: 5s
  failures: {limit: 7, period: 2m}

jwt:
  jwks: https://auth.example.com/keys
  issuer: https://auth.example.com
  audience: shop
  algorithms: [rs256, EDDSA]
  forward: true

runs_prefix: /jobs/

attributes:
  tenant: {header: x-tenant}
  session: {header: X-Session, trust: client}
  account: {json: login.name, lowercase: true}
  email: {form: email}
  locale: {query: hl}
  visitor: {cookie: vid}
  project: {path: id}
  org: {jwt_claim: org}
  plan: {app: true}

limits:
  work:
    per: [tenant, project]
    unit: time
    hold: 250ms
    bucket: {rate: 1000ms/s, burst: 8h, grow: {step: 5ms/s, max: 10000ms/s}}
    tiers: {pro: {rate: 2000ms/s, burst: 9h, grow: {step: 10ms/s, max: 20000ms/s}}}
    on_failure: local
    local_share: 0.25
    max_keys: 500
  tokens:
    per: [key]
    unit: tokens
    hold: 1000
    window: {limit: 5_000_000, period: month, align: calendar, timezone: America/New_York}
    tiers: {pro: {limit: 9000000, period: quarter}}
    on_failure: closed
    on_missing: refuse
  daily: {per: [], window: {limit: 9, period: day, align: calendar}, timezone: Asia/Tokyo, binding: true, on_failure: open}
  in-flight: {per: [user], concurrency: {limit: 20}, on_failure: open, on_missing: skip, shadow: true}
  flaky: {random: {refuse: 0.5, retry_after: 2s}, on_failure: open}

capacity:
  concurrency: 8
  fair_by: user
  weights: {gold: 2.5}
  queue: {wait: 2s, size: 10}

routes:
  - name: execute
    match: POST api.example.com/projects/{id}/execute
    query: {mode: fast}
    final: true
    limits: [work, tokens, daily, work]
    cost: {tokens: {json: usage.total_tokens}, requests: 3}
    on_failure: closed
    upstream: h2c://127.0.0.1:3001
    upstream_host: caller
    timeout: 1m30s
    priority: background
    auth: key
    scopes: [execute:write]
    idempotency:
      required: true
      per: [session]
      ttl: 7d
      wait: 0s
      lease: 5s
      max_time: 2h
      statuses: ietf
      on_unknown: rerun
    runs: true
  - match: /chat
    auth: jwt
    limits: [tokens, in-flight, flaky]
    cost: {tokens: OpenAI}
