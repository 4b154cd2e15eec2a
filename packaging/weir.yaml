# Weir's policy. A running gateway follows each change to this file, and stays
# on the old policy if the new one has a fault. docs/policy.md has every key.

listen: 127.0.0.1:8080            # :8080 serves other machines too
upstream: http://127.0.0.1:3000   # your API

# Behind a load balancer, name it. Otherwise all callers share its address.
# trusted_proxies: [10.0.0.0/8]

# The dashboard, metrics and probes. With no token, any user of this machine could make keys.
# admin:
#   listen: 127.0.0.1:9090
#   token: ${WEIR_ADMIN_TOKEN}

limits:
  calls: {per: [ip], bucket: {rate: 600/1m, burst: 100}, on_failure: closed}

routes:
  - {match: /, limits: [calls]}
