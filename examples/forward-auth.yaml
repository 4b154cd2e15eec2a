# Weir behind a proxy that you already run. The folders nginx, caddy, traefik
# and envoy each hold that proxy's side: callers on port 8080, the API on 3000.
decide:
  listen: 127.0.0.1:8081
  forward_auth: true

limits:
  per-address: {per: [ip], bucket: {rate: 60/1m, burst: 10}, on_failure: open}
  per-key: {per: [key], bucket: {rate: 600/1m, burst: 100}, on_failure: closed}

routes:
  - {match: GET /health, limits: [], final: true}
  - {match: /v1/, auth: key, limits: [per-key], final: true}
  - {match: /, limits: [per-address]}
