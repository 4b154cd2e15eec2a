# The policy of the Go service beside this file. It needs no upstream.
attributes:
  tenant: {app: true}   # main.go supplies it, from its own authentication

limits:
  calls:  {per: [tenant], bucket: {rate: 30/1m, burst: 5}, on_failure: closed}
  time:   {per: [tenant], unit: time, bucket: {rate: 200ms/s, burst: 10s}, on_failure: open}
  words:  {per: [tenant], unit: words, hold: 10, window: {limit: 1000, period: 1h}, on_failure: closed}

routes:
  - match: POST /count
    limits: [words]
  - match: /
    limits: [calls, time]
