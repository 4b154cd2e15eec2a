# The policy of each node, as a Go template. The numbers that the checks rely on are in policy.go.
listen: {{.Listen}}
admin: {listen: "{{.Admin}}"}
upstream: {{.Upstream}}
data_dir: {{.Disk}}/data
observe: {access_log: {{.Disk}}/access.log}
counters: {{.Redis}}
records: {{.Postgres}}
store: {timeout: {{.Timeout}}, lease: {{.Lease}}}
timeouts: {write: 2s}
capacity: {concurrency: {{.Capacity}}}

attributes:
  tenant: {header: X-Tenant, trust: client}

x-closed: &closed {per: [tenant], on_failure: closed}
# The lease is shorter than the longer freezes, so that some calls lose theirs.
x-keyed: &keyed {auth: key, limits: [keyed, open-calls], idempotency: {required: true, lease: 2s, ttl: {{.TTL}}}}

limits:
  open:  {per: [tenant], bucket: {rate: 100/s, burst: 10000}, on_failure: open}
  local: {per: [tenant], window: {limit: 100000, period: 10s}, on_failure: local}
  keyed: {per: [key], bucket: {rate: 1000/s}, on_failure: closed}
  open-calls: {per: [], concurrency: {limit: {{.OpenCalls}}}, on_failure: closed}

  api-key: {per: [key], bucket: {rate: {{.APIKey.Rate}}/s, burst: {{.APIKey.Size}}}, on_failure: closed}
  bucket: {<<: *closed, bucket: {rate: {{.Bucket.Rate}}/{{if .Lean}}1100ms{{else}}s{{end}}, burst: {{.Bucket.Size}}}}
  window: {<<: *closed, window: {limit: {{.Window.Size}}, period: {{.Window.Period}}, align: epoch}}
  quota:  {<<: *closed, window: {limit: {{.Quota.Size}}, period: {{if .Lean}}2d{{else}}1d{{end}}}}
  tokens: {<<: *closed, unit: tokens, hold: {{.Hold}}, window: {limit: {{.Tokens.Size}}, period: 1d}}
  time:   {<<: *closed, unit: time, bucket: {rate: {{.Time.Rate}}ms/s, burst: {{.Time.Size}}ms}}
  slots:  {<<: *closed, concurrency: {limit: {{.Slots}}}}

routes:
  - {match: "GET /edition/{{.Edition}}", limits: [], priority: critical}
  - {match: POST /plain, limits: [open, local]}
  - {match: POST /api-key, limits: [api-key], auth: key}
  - {match: POST /bucket, limits: [open, bucket]}
  - {match: POST /window, limits: [window]}
  - {match: POST /quota, limits: [quota]}
  - {match: POST /tokens, limits: [tokens], cost: {tokens: {json: tokens}}}
  - {match: POST /time, limits: [time]}
  - {match: POST /slots, limits: [slots]}
  - {match: POST /crowd, limits: [open], upstream: "{{.Scarce}}"}
  - {match: POST /stream, limits: [open-calls]}
  - {match: POST /slow, limits: [open-calls]}
  - {<<: *keyed, match: POST /order}
  - {<<: *keyed, match: POST /run, runs: true}
