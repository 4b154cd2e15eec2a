# A first policy. Start your API on port 3000, then:
#
#   weir serve -c examples/quickstart.yaml
#   curl -i http://127.0.0.1:8080/ -H 'X-Tenant: acme'

listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000

attributes:
  # Callers name their own tenant here, which is only fit for trying Weir out.
  # In production take it from an API key, a JWT or a proxy that you trust.
  # A request without the header is counted under its address.
  tenant: {header: X-Tenant, trust: client}

limits:
  # How often a tenant may call: 10 at once, then one a second.
  calls:
    per: [tenant]
    bucket: {rate: 60/1m, burst: 10}
    on_failure: open

  # How much work a tenant may cause: a minute of the API's time in hand,
  # and a second more each second.
  server-time:
    per: [tenant]
    unit: time
    bucket: {rate: 1000ms/s, burst: 1m}
    on_failure: open

routes:
  - match: GET /health
    limits: []
    final: true
  - match: /
    limits: [calls, server-time]
