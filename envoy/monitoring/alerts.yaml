# Prometheus alert rules for mcplimit. They need labels, from the stats_tags of a generated config or from relabel.yaml.
groups:
  - name: mcplimit
    rules:
      - alert: McplimitCannotCount
        expr: sum by (policy, cause) (rate(mcplimit_failures_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} cannot count some calls: {{ $labels.cause }}"
          description: These calls get 503, unless on_failure specifies otherwise. Envoy's log has samples.

      - alert: McplimitPolicyRejected
        expr: sum by (instance) (increase(mcplimit_rejected_policies_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} rejected a policy"
          description: The old policy still serves, but a proxy that restarts will have none. `mcplimit check` reports the cause.

      - alert: McplimitPoliciesDiffer
        expr: count by (policy, stage) (count_values by (policy, stage) ("hash", mcplimit_policy_hash)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The proxies run different versions of policy {{ $labels.policy }}"
          description: A rollout has stalled, or two unrelated policies have the same name.

      - alert: McplimitManyRefusals
        expr: |
          sum by (policy, bucket) (rate(mcplimit_bucket_calls_total{outcome="refused"}[10m]))
            / sum by (policy, bucket) (rate(mcplimit_bucket_calls_total[10m])) > 0.25
          and sum by (policy, bucket) (rate(mcplimit_bucket_calls_total{outcome="refused"}[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Bucket {{ $labels.bucket }} of policy {{ $labels.policy }} rejects over a quarter of its calls"
          description: The access log's caller labels show whether one caller floods or the limit is too low.

      - alert: McplimitTableFull
        expr: sum by (policy, bucket) (rate(mcplimit_bucket_evictions_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Bucket {{ $labels.bucket }} of policy {{ $labels.policy }} has more callers than its table holds"
          description: New callers may be rejected early. If they are real, raise max_callers and restart the proxy.

      - alert: McplimitUnlimitedTraffic
        expr: sum by (policy) (rate(mcplimit_unmatched_requests_total[10m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests that look like MCP match no endpoint of policy {{ $labels.policy }}"
          description: They pass uncounted. Check the endpoints' paths and hosts with `mcplimit explain`.
