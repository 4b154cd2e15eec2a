# Weir as Envoy's rate limit service. Envoy's side is in ratelimit.yaml.
decide:
  listen: 127.0.0.1:8081
  grpc_listen: 127.0.0.1:8082
  envoy_configs: [rules/]
  envoy_on_failure: open

# Descriptors can also name these, with an entry whose key is weir_limit.
limits:
  calls: {per: [ip], bucket: {rate: 60/1m, burst: 10}, on_failure: open}
  server-time: {per: [ip], unit: time, bucket: {rate: 1000ms/s, burst: 5m}, on_failure: open}
