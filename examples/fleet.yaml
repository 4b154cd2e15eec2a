# Several gateways that enforce the same limits together. Start Redis or Valkey,
# then run this file on each node:
#
#   weir serve -c examples/fleet.yaml
#
# Stop Redis to see each posture. docs/fleet.md has the rest.
listen: 127.0.0.1:8080 # give each node on one machine its own port
upstream: http://127.0.0.1:3000

counters: redis://127.0.0.1:6379
# counters: redis+sentinel://10.0.0.1,10.0.0.2,10.0.0.3/mymaster
# counters: redis+cluster://10.0.0.1:7000,10.0.0.2:7000
namespace: fleet

limits:
  # A password guesser must not get a free run during an outage.
  login: {per: [ip], window: {limit: 10, period: 5m}, on_failure: closed}
  # In an outage each node allows its share of this.
  calls: {per: [ip], bucket: {rate: 600/1m, burst: 100}, on_failure: local}
  # This one is about fairness, and is not worth an outage of the API.
  in-flight: {per: [ip], concurrency: {limit: 20}, on_failure: open}

routes:
  - {match: GET /health, limits: [], final: true}
  - {match: POST /login, limits: [login]}
  - {match: /, limits: [calls, in-flight]}
