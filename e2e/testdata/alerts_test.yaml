# Unit tests for `promtool test rules`. Each alert has a series that must fire it and others that must not,
# and is evaluated both before and after its `for` duration.
rule_files: [../../envoy/monitoring/alerts.yaml]
tests:
  - name: McplimitCannotCount
    interval: 1m
    input_series:
      - {series: 'mcplimit_failures_total{policy="a",cause="service"}', values: 0+1x20}
      - {series: 'mcplimit_failures_total{policy="a",cause="store"}', values: 7+0x20}
    promql_expr_test:
      - {expr: &firing 'count without (alertstate) (ALERTS{alertstate="firing"})', eval_time: 4m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="McplimitCannotCount",severity="critical",policy="a",cause="service"}', value: 1}

  - name: McplimitPolicyRejected
    interval: 1m
    input_series:
      - {series: 'mcplimit_rejected_policies_total{instance="x"}', values: 0+0x4 1+0x30}
      - {series: 'mcplimit_rejected_policies_total{instance="y"}', values: 0+0x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="McplimitPolicyRejected",severity="critical",instance="x"}', value: 1}]
      - {expr: *firing, eval_time: 25m}

  - name: McplimitPoliciesDiffer
    interval: 1m
    input_series:
      - {series: 'mcplimit_policy_hash{instance="x",policy="stalled",stage="all"}', values: 1+0x20}
      - {series: 'mcplimit_policy_hash{instance="y",policy="stalled",stage="all"}', values: 2+0x20}
      - {series: 'mcplimit_policy_hash{instance="x",policy="rolled-out",stage="all"}', values: 2+0x20}
      - {series: 'mcplimit_policy_hash{instance="y",policy="rolled-out",stage="all"}', values: 1+0x9 2+0x10}
      - {series: 'mcplimit_policy_hash{instance="x",policy="two-stages",stage="before_auth"}', values: 1+0x20}
      - {series: 'mcplimit_policy_hash{instance="x",policy="two-stages",stage="after_auth"}', values: 2+0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="McplimitPoliciesDiffer",severity="warning",policy="stalled",stage="all"}', value: 1}

  - name: McplimitManyRefusals
    interval: 1m
    input_series:
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="a-third",outcome="admitted"}', values: 0+600x30}
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="a-third",outcome="refused"}', values: 0+300x30}
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="a-fifth",outcome="admitted"}', values: 0+1200x30}
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="a-fifth",outcome="refused"}', values: 0+300x30}
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="quiet",outcome="refused"}', values: 0+30x30}
      - {series: 'mcplimit_bucket_calls_total{policy="a",bucket="shadow",outcome="would_refuse"}', values: 0+300x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="McplimitManyRefusals",severity="warning",policy="a",bucket="a-third"}', value: 1}

  - name: McplimitTableFull
    interval: 1m
    input_series:
      - {series: 'mcplimit_bucket_evictions_total{policy="a",bucket="full"}', values: 0+5x20}
      - {series: 'mcplimit_bucket_evictions_total{policy="a",bucket="one-burst"}', values: 0 500+0x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="McplimitTableFull",severity="warning",policy="a",bucket="full"}', value: 1}]

  - name: McplimitUnlimitedTraffic
    interval: 1m
    input_series:
      - {series: 'mcplimit_unmatched_requests_total{policy="steady"}', values: 0+60x40}
      - {series: 'mcplimit_unmatched_requests_total{policy="a-few"}', values: 0+3x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m}
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="McplimitUnlimitedTraffic",severity="warning",policy="steady"}', value: 1}]
