rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'cache_local_hits_total{cache="cold"}', values: 0+300x30 }
      - { series: 'cache_shared_hits_total{cache="cold"}', values: 0+0x30 }
      - { series: 'cache_misses_total{cache="cold"}', values: 0+300x30 }
      - { series: 'cache_filtered_total{cache="cold"}', values: 0+0x30 }
      - { series: 'cache_local_hits_total{cache="filtered"}', values: 0+300x30 }
      - { series: 'cache_shared_hits_total{cache="filtered"}', values: 0+0x30 }
      - { series: 'cache_misses_total{cache="filtered"}', values: 0+300x30 }
      - { series: 'cache_filtered_total{cache="filtered"}', values: 0+290x30 }
      - { series: 'cache_breaker_state{instance="a"}', values: 1+0x30 }
      - { series: 'cache_breaker_state{instance="b"}', values: 0+0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: CacheHitRateLow
        exp_alerts:
          - exp_labels: { severity: warning, cache: cold }
            exp_annotations: { summary: cold hits under 80% of its reads }
      - eval_time: 25m
        alertname: CacheBreakerOpen
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a is not using Redis }
