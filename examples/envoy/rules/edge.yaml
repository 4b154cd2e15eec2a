# In the format of envoyproxy/ratelimit.
domain: edge
descriptors:
  - key: remote_address
    rate_limit: {name: per-address, unit: minute, requests_per_unit: 600}
  - key: path
    value: /login*
    share_threshold: true
    descriptors:
      - key: remote_address
        rate_limit: {unit: hour, requests_per_unit: 10}
  - key: path
    value: /health
    descriptors:
      - key: remote_address
        rate_limit:
          unlimited: true
          replaces: [{name: per-address}]
