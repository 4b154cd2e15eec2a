# Limits in the style of Praxa: one registry of named limits, each with its
# posture for when it cannot be counted. `weir check` prints that registry.
#
#   signed-in, in the app   per user      fails open
#   public                  per address   fails closed, with 503
#   API keys                per key       fails closed, with 503
#
# The five limits of the app, each over 60 s, follow Praxa. The numbers for API
# keys, and every path outside /v1, are placeholders for your own.
#
#   weir check -c examples/praxa.yaml --wrangler examples/wrangler.toml
#   weir keys create -c examples/praxa.yaml --tenant acme --tier pro --scope execute:write

upstream: http://127.0.0.1:3000
admin: {listen: 127.0.0.1:9090}

# One node. For a fleet: counters: ${REDIS_URL} and records: ${DATABASE_URL}.
counters: memory
records: sqlite

# A tunnel on this machine brings the traffic, and says where it came from.
trusted_proxies: [127.0.0.1/32]
client_ip_header: CF-Connecting-IP

keys: {prefix: praxa_sk_}
tiers: [free, pro]

# The app's sessions.
jwt:
  jwks: https://auth.example.com/.well-known/jwks.json
  issuer: https://auth.example.com
  audience: app
  algorithms: [ES256]

attributes:
  deployment: {path: deployment}
  source: {path: source}
  # Idempotency keys are kept apart by user, tenant and this.
  version: {header: X-AI-Platform-Version, trust: client}

limits:
  embed:
    binding: EMBED_RL
    per: [deployment]
    window: {limit: 120, period: 60s}
    on_failure: closed
  # Two routes share this: the public one has no user, so it counts by address, and tightens the posture.
  chat:
    binding: CHAT_RL
    per: [user]
    window: {limit: 30, period: 60s}
    on_failure: open
  publish:
    binding: PUBLISH_RL
    per: [user]
    window: {limit: 5, period: 60s}
    on_failure: open
  bridge-outbound:
    binding: BRIDGE_OUT_RL
    per: [user]
    window: {limit: 30, period: 60s}
    on_failure: closed
  bridge-inbound:
    binding: BRIDGE_IN_RL
    per: [source]
    window: {limit: 30, period: 60s}
    on_failure: closed

  api-calls:
    per: [key]
    bucket: {rate: 60/1m, burst: 20}
    tiers:
      pro: {rate: 600/1m, burst: 100}
    on_failure: closed
  monthly-tokens:
    per: [tenant]
    unit: tokens
    hold: 1000
    window: {limit: 1_000_000, period: month, align: calendar}
    tiers:
      pro: {limit: 50_000_000}
    on_failure: closed

capacity:
  concurrency: auto
  fair_by: tenant
  weights: {pro: 4}

# Weir itself answers GET /v1/runs/{id}, its /events and POST its /cancel.
runs_prefix: /v1/runs

routes:
  - match: GET /health
    limits: []
    priority: critical
    final: true

  - name: embed
    match: POST /embed/{deployment}/messages
    limits: [embed]
  - name: public-chat
    match: POST /public/chat
    limits: [chat]
    on_failure: closed
  - name: bridge-inbound
    match: POST /bridge/inbound/{source}
    limits: [bridge-inbound]

  - name: chat
    match: POST /app/chat
    auth: jwt
    limits: [chat]
  - name: publish
    match: POST /app/publish
    auth: jwt
    limits: [publish]
  - name: bridge-outbound
    match: POST /app/bridge/outbound
    auth: jwt
    limits: [bridge-outbound]

  # The same key and request replay the first reply; another request gets 409.
  # With "mode":"task" the call runs detached, and a dropped caller resumes its events.
  - name: execute
    match: POST /v1/execute
    auth: key
    scopes: [execute:write]
    limits: [api-calls, monthly-tokens]
    cost: {tokens: {json: usage.total_tokens}}
    idempotency: {}
    runs: true
  - name: usage
    match: GET /v1/usage
    auth: key
    scopes: [usage:read]
    limits: [api-calls]
