# The policy of every replica. Each ${NAME} comes from the Secret named weir.
listen: :8080
upstream: http://api:3000   # the Service of your API

admin:
  listen: :9090
  token: ${WEIR_ADMIN_TOKEN}
  # The probes and kubectl port-forward work as it is. For Prometheus to reach
  # /metrics, add tls, or plaintext: true if the cluster's network is private.

# Shared, so that the replicas enforce one limit and know the same keys.
counters: ${WEIR_COUNTERS}
records: ${WEIR_RECORDS}
data_dir: /var/lib/weir

timeouts: {drain: 30s}   # terminationGracePeriodSeconds must cover this and the preStop sleep

# Before counting by ip behind an ingress, name its addresses in trusted_proxies.
limits:
  calls: {per: [key], bucket: {rate: 600/1m, burst: 100}, on_failure: closed}

routes:
  - {match: /, auth: key, limits: [calls]}
