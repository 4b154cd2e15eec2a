# For promtool test rules: a healthy node raises nothing, and a sick one raises each of the nine alerts.
rule_files: [../../examples/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_posture_decisions_total{limit="a",posture="closed"}', values: 7+0x60}
      - {series: 'weir_posture_in_force{limit="a",posture="open"}', values: 0+0x60}
      - {series: 'weir_queue_calls_total{upstream="u",outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_queue_calls_total{upstream="u",outcome="shed"}', values: 0+2x60}
      - {series: 'weir_requests_total{outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_requests_total{outcome="rate_limited"}', values: 0+9000x60}
      - {series: 'weir_requests_total{outcome="upstream_failed"}', values: 0+2x60}
      - {series: 'weir_store_wait_seconds_bucket{le="0.01"}', values: 0+100x60}
      - {series: 'weir_store_wait_seconds_bucket{le="0.05"}', values: 0+100x60}
      - {series: 'weir_store_wait_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'weir_memory_evictions_total{limit="a"}', values: 3+0x60}
      - {series: 'weir_memory_overflows_total{limit="a"}', values: 0+0x60}
      - {series: 'weir_decisions_total{limit="a",outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_cost_unread_total{limit="a"}', values: 0+5x60}
      - {series: 'weir_policy_stale', values: 0+0x60}
      - {series: 'weir_access_log_dropped_total', values: 0+0x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 45m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_posture_decisions_total{limit="a",posture="closed"}', values: 0+5x60}
      - {series: 'weir_posture_in_force{limit="a",posture="open"}', values: 1+0x60}
      - {series: 'weir_queue_calls_total{upstream="u",outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_queue_calls_total{upstream="u",outcome="shed"}', values: 0+10x60}
      - {series: 'weir_requests_total{outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_requests_total{outcome="rate_limited"}', values: 0+9000x60}
      - {series: 'weir_requests_total{outcome="upstream_failed"}', values: 0+10x60}
      - {series: 'weir_store_wait_seconds_bucket{le="0.01"}', values: 0+90x60}
      - {series: 'weir_store_wait_seconds_bucket{le="0.05"}', values: 0+100x60}
      - {series: 'weir_store_wait_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'weir_memory_evictions_total{limit="a"}', values: 3+0x60}
      - {series: 'weir_memory_overflows_total{limit="a"}', values: 0+1x60}
      - {series: 'weir_decisions_total{limit="a",outcome="admitted"}', values: 0+100x60}
      - {series: 'weir_cost_unread_total{limit="a"}', values: 0+20x60}
      - {series: 'weir_policy_stale', values: 1+0x60}
      - {series: 'weir_access_log_dropped_total', values: 0+1x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 45m
        exp_samples: [{labels: "{}", value: 9}]
