groups:
  - name: cache-runtime
    rules:
      - alert: CacheHitRateLow
        expr: (sum by (cache) (rate(cache_local_hits_total[5m])) + sum by (cache) (rate(cache_shared_hits_total[5m]))) / ((sum by (cache) (rate(cache_local_hits_total[5m])) + sum by (cache) (rate(cache_shared_hits_total[5m]))) + sum by (cache) (rate(cache_misses_total[5m])) - sum by (cache) (rate(cache_filtered_total[5m]))) < 0.8 and ((sum by (cache) (rate(cache_local_hits_total[5m])) + sum by (cache) (rate(cache_shared_hits_total[5m]))) + sum by (cache) (rate(cache_misses_total[5m])) - sum by (cache) (rate(cache_filtered_total[5m]))) > 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.cache }} hits under 80% of its reads" }
      - alert: CacheOriginLoadHigh
        expr: sum by (cache) (rate(cache_loads_total[5m])) > 2 * sum by (cache) (rate(cache_loads_total[1h] offset 10m)) and sum by (cache) (rate(cache_loads_total[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.cache }} loads over twice as often as usual" }
      - alert: CacheReadsSlow
        expr: sum by (cache) (rate(cache_read_millis_total[5m])) / ((sum by (cache) (rate(cache_local_hits_total[5m])) + sum by (cache) (rate(cache_shared_hits_total[5m]))) + sum by (cache) (rate(cache_misses_total[5m]))) > 100
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "reads of {{ $labels.cache }} take over 100 ms on average" }
      - alert: CacheBreakerOpen
        expr: cache_breaker_state > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is not using Redis" }
      - alert: CacheUnsubscribed
        expr: cache_subscribed == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "other processes' evictions are not reaching {{ $labels.instance }}" }
      - alert: CacheEvictionsPending
        expr: min_over_time(cache_pending_evictions[1m]) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "evictions of {{ $labels.cache }} are not reaching Redis" }
      - alert: CacheRedisMemoryHigh
        expr: max(cache_redis_memory_ratio) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Redis uses over 80% of its memory" }
      - alert: CacheRedisConnectionsHigh
        expr: max(cache_redis_connections_ratio) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Redis uses over 80% of its connections" }
      - alert: CacheBloomOverfull
        expr: max by (cache) (cache_bloom_overfull) > 0
        for: 30m
        labels: { severity: info }
        annotations: { summary: "the filter of {{ $labels.cache }} is over its expected size" }
