# Alert rules for Weir. List this file under rule_files in prometheus.yml.
# Refusing a caller who is over its limit is Weir's job, so that alone raises nothing.
groups:
  - name: weir
    rules:
      - alert: WeirFailingClosed
        expr: rate(weir_posture_decisions_total{posture="closed"}[2m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.limit }} cannot be counted, and its callers get 503"
      - alert: WeirNotCounting
        expr: weir_posture_in_force{posture!="closed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} cannot be counted, and is failing {{ $labels.posture }}"
      - alert: WeirShedding
        expr: |
          sum without (outcome) (rate(weir_queue_calls_total{outcome="shed"}[5m]))
            / sum without (outcome) (rate(weir_queue_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.upstream }} is overloaded, and over 5% of its calls are shed"
      - alert: WeirUpstreamFailing
        expr: |
          sum without (outcome) (rate(weir_requests_total{outcome="upstream_failed"}[5m]))
            / sum without (outcome) (rate(weir_requests_total{outcome=~"admitted|upstream_failed"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of calls get no reply from the upstream"
      - alert: WeirStoreSlow
        expr: histogram_quantile(0.99, rate(weir_store_wait_seconds_bucket[5m])) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One decision in a hundred waits over 25 ms for the counter store"
      - alert: WeirTableFull
        expr: increase(weir_memory_evictions_total[10m]) + increase(weir_memory_overflows_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} has more callers than max_keys"
      - alert: WeirCostUnread
        expr: |
          rate(weir_cost_unread_total[15m])
            / ignoring (outcome) rate(weir_decisions_total{outcome="admitted"}[15m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} charges an estimate for over 10% of calls, because their cost cannot be read"
      - alert: WeirPolicyStale
        expr: weir_policy_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last reload failed, and an older policy is still running"
      - alert: WeirAccessLogDropping
        expr: increase(weir_access_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Lines of the access log are being lost"
