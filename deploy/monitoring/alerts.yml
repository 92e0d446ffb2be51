# Prometheus's alert rules. The thresholds are starting points: set them from your own targets.
# Each expression ends in its threshold, and the tests run what stands before it on a real server.
groups:
  - name: headrace
    rules:
      - alert: HeadraceDown
        expr: up{job=~".*headrace.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."

      - alert: HeadraceModelNotReady
        expr: headrace_model_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} has no worker that can answer."

      - alert: HeadraceWorkersRestarting
        expr: sum by (job, model) (increase(headrace_worker_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} keeps losing workers. The log says why."

      # Clients' mistakes and hang-ups are no errors.
      - alert: HeadraceLlmErrors
        expr: >-
          sum by (job, model) (rate(headrace_requests_total{outcome=~"error|queue_full|deadline"}[5m]))
          / sum by (job, model) (rate(headrace_requests_total[5m]))
          > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails or turns away {{ $value | humanizePercentage }} of its requests."

      - alert: HeadraceInferenceErrors
        expr: >-
          sum by (job, model) (rate(nv_inference_request_failure{reason=~"BACKEND|REJECTED"}[5m]))
          / (
            sum by (job, model) (rate(nv_inference_request_success[5m]))
            + sum by (job, model) (rate(nv_inference_request_failure[5m]))
          ) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails or turns away {{ $value | humanizePercentage }} of its v2 requests."

      - alert: HeadraceSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (job, model, le) (
            rate(headrace_time_to_first_token_seconds_bucket[5m])
          )) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 to {{ $labels.model }} waits {{ $value | humanizeDuration }} for its first token."

      - alert: HeadraceSlowTokens
        expr: >-
          histogram_quantile(0.95, sum by (job, model, le) (
            rate(headrace_time_between_tokens_seconds_bucket[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One token in 20 of {{ $labels.model }} takes {{ $value | humanizeDuration }}."

      # Not of LLMs, whose answers take as long as they are.
      - alert: HeadraceSlowInference
        expr: >-
          (
            sum by (job, model) (rate(nv_inference_request_duration_us[5m])) / 1e6
            / sum by (job, model) (rate(nv_inference_request_success[5m]))
            unless on (job, model) headrace_queue_length
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A request to {{ $labels.model }} takes {{ $value | humanizeDuration }} on average."

      - alert: HeadraceQueueBacklog
        expr: >-
          (
            sum by (job, model) (avg_over_time(headrace_queue_length[5m]))
            or sum by (job, model) (avg_over_time(nv_inference_pending_request_count[5m]))
          ) > 16
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} requests wait for {{ $labels.model }}. It needs more workers."

      - alert: HeadraceKvCachePressure
        expr: avg_over_time(headrace_worker_kv_cache_usage_ratio[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The KV cache of {{ $labels.model }} on {{ $labels.worker }} is {{ $value | humanizePercentage }} full."

      - alert: HeadracePreemptions
        expr: >-
          sum by (job, model) (rate(headrace_preemptions_total[5m]))
          / sum by (job, model) (rate(headrace_requests_total[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} computes requests again for lack of KV cache."

      # It lasts for an hour from the rollback, and a restart of the server does not renew it.
      - alert: HeadraceRolledBack
        expr: >-
          (
            max by (job, model, version) (headrace_rollout_kept_out)
            unless max by (job, model, version) (max_over_time(headrace_rollout_kept_out[1h] offset 1h))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} was rolled back."

      - alert: HeadraceDrift
        expr: max by (job, model, version, side) (headrace_drift_features_drifted) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the {{ $labels.side }} features of {{ $labels.model }} have drifted."
