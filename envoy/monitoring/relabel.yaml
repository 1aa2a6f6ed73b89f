# For the Prometheus scrape job of a proxy whose bootstrap lacks mcplimit's stats_tags. These rules turn
#   mcplimit_bucket_calls_total_policy_default_bucket_submission_outcome_refused
# into
#   mcplimit_bucket_calls_total{policy="default",bucket="submission",outcome="refused"}
# and leave every other series as it is. Each group copies the labels out of a name, and then shortens the name.
metric_relabel_configs:
  - source_labels: [__name__]
    regex: &calls (mcplimit_bucket_calls_total)_policy_(.+?)_bucket_(.+)_outcome_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *calls, target_label: bucket, replacement: $3}
  - {source_labels: [__name__], regex: *calls, target_label: outcome, replacement: $4}
  - {source_labels: [__name__], regex: *calls, target_label: __name__, replacement: $1}

  - source_labels: [__name__]
    regex: &bucket (mcplimit_bucket_.+?_total)_policy_(.+?)_bucket_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *bucket, target_label: bucket, replacement: $3}
  - {source_labels: [__name__], regex: *bucket, target_label: __name__, replacement: $1}

  - source_labels: [__name__]
    regex: &cause (mcplimit_bad_requests_total|mcplimit_failures_total)_policy_(.+)_cause_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *cause, target_label: cause, replacement: $3}
  - {source_labels: [__name__], regex: *cause, target_label: __name__, replacement: $1}

  - source_labels: [__name__]
    regex: &identity (mcplimit_identities_total)_policy_(.+?)_identity_(.+)_source_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *identity, target_label: identity, replacement: $3}
  - {source_labels: [__name__], regex: *identity, target_label: source, replacement: $4}
  - {source_labels: [__name__], regex: *identity, target_label: __name__, replacement: $1}

  - source_labels: [__name__]
    regex: &stage (mcplimit_policy_hash)_policy_(.+)_stage_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *stage, target_label: stage, replacement: $3}
  - {source_labels: [__name__], regex: *stage, target_label: __name__, replacement: $1}

  - source_labels: [__name__]
    regex: &policy (mcplimit_.+?_total)_policy_(.+)
    target_label: policy
    replacement: $2
  - {source_labels: [__name__], regex: *policy, target_label: __name__, replacement: $1}
