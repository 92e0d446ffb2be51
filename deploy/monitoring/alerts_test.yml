# For `promtool test rules`. In each case one series must fire, and the others must stay quiet.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="headrace", instance="bad"}', values: 0x60}
      - {series: 'up{job="headrace", instance="good"}', values: 1x60}
      - {series: 'up{job="other", instance="bad"}', values: 0x60}
    alert_rule_test:
      - alertname: HeadraceDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: headrace, instance: bad, severity: critical}
            exp_annotations: {summary: "Prometheus cannot scrape bad."}
  - interval: 1m
    input_series:
      - {series: 'headrace_model_ready{model="bad", version="1"}', values: 0x60}
      - {series: 'headrace_model_ready{model="restarted", version="1"}', values: 1x29 0 1x30}
    alert_rule_test:
      - alertname: HeadraceModelNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, version: "1", severity: critical}
            exp_annotations: {summary: "Version 1 of bad has no worker that can answer."}
  - interval: 1m
    input_series:
      - {series: 'headrace_worker_restarts_total{model="bad"}', values: 0+1x60}
      - {series: 'headrace_worker_restarts_total{model="once", version="1"}', values: 0x25 1x35}
    alert_rule_test:
      - alertname: HeadraceWorkersRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "bad keeps losing workers. The log says why."}
  - interval: 1m
    input_series:
      - {series: 'headrace_requests_total{model="bad", outcome="error"}', values: 0+10x60}
      - {series: 'headrace_requests_total{model="bad", outcome="stop"}', values: 0+90x60}
      - {series: 'headrace_requests_total{model="misused", outcome="error"}', values: 0x60}
      - {series: 'headrace_requests_total{model="misused", outcome="invalid"}', values: 0+90x60}
    alert_rule_test:
      - alertname: HeadraceLlmErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: "bad fails or turns away 10% of its requests."}
  - interval: 1m
    input_series:
      - {series: 'nv_inference_request_failure{model="bad", reason="BACKEND"}', values: 0+10x60}
      - {series: 'nv_inference_request_success{model="bad"}', values: 0x60}
      - {series: 'nv_inference_request_failure{model="misused", reason="BACKEND"}', values: 0x60}
      - {series: 'nv_inference_request_failure{model="misused", reason="OTHER"}', values: 0+10x60}
      - {series: 'nv_inference_request_success{model="misused"}', values: 0x60}
    alert_rule_test:
      - alertname: HeadraceInferenceErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: "bad fails or turns away 100% of its v2 requests."}
  - interval: 1m
    input_series:
      - {series: 'headrace_time_to_first_token_seconds_bucket{model="bad", le="5.0"}', values: 0+1x60}
      - {series: 'headrace_time_to_first_token_seconds_bucket{model="bad", le="+Inf"}', values: 0+10x60}
      - {series: 'headrace_time_to_first_token_seconds_bucket{model="good", le="1.0"}', values: 0+10x60}
      - {series: 'headrace_time_to_first_token_seconds_bucket{model="good", le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - alertname: HeadraceSlowFirstToken
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "One request in 20 to bad waits 5s for its first token."}
  - interval: 1m
    input_series:
      - {series: 'headrace_time_between_tokens_seconds_bucket{model="bad", le="0.5"}', values: 0+1x60}
      - {series: 'headrace_time_between_tokens_seconds_bucket{model="bad", le="+Inf"}', values: 0+10x60}
      - {series: 'headrace_time_between_tokens_seconds_bucket{model="good", le="0.1"}', values: 0+10x60}
      - {series: 'headrace_time_between_tokens_seconds_bucket{model="good", le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - alertname: HeadraceSlowTokens
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "One token in 20 of bad takes 500ms."}
  - interval: 1m
    input_series:
      - {series: 'nv_inference_request_duration_us{model="bad"}', values: 0+2000000x60}
      - {series: 'nv_inference_request_success{model="bad"}', values: 0+1x60}
      - {series: 'nv_inference_request_duration_us{model="good"}', values: 0+2000x60}
      - {series: 'nv_inference_request_success{model="good"}', values: 0+1x60}
      - {series: 'nv_inference_request_duration_us{model="llm"}', values: 0+9000000x60}
      - {series: 'nv_inference_request_success{model="llm"}', values: 0+1x60}
      - {series: 'headrace_queue_length{model="llm"}', values: 0x60}
    alert_rule_test:
      - alertname: HeadraceSlowInference
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "A request to bad takes 2s on average."}
  - interval: 1m
    input_series:
      - {series: 'nv_inference_pending_request_count{model="bad"}', values: 40x60}
      - {series: 'headrace_queue_length{model="burst"}', values: 0x27 200 0x32}
    alert_rule_test:
      - alertname: HeadraceQueueBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "40 requests wait for bad. It needs more workers."}
  - interval: 1m
    input_series:
      - {series: 'headrace_worker_kv_cache_usage_ratio{model="m", worker="full"}', values: 1x60}
      - {series: 'headrace_worker_kv_cache_usage_ratio{model="m", worker="half"}', values: 0.5x60}
    alert_rule_test:
      - alertname: HeadraceKvCachePressure
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: m, worker: full, severity: warning}
            exp_annotations: {summary: "The KV cache of m on full is 100% full."}
  - interval: 1m
    input_series:
      - {series: 'headrace_preemptions_total{model="bad"}', values: 0+20x60}
      - {series: 'headrace_requests_total{model="bad"}', values: 0+100x60}
      - {series: 'headrace_preemptions_total{model="good"}', values: 0+1x60}
      - {series: 'headrace_requests_total{model="good"}', values: 0+100x60}
    alert_rule_test:
      - alertname: HeadracePreemptions
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "bad computes requests again for lack of KV cache."}
  - interval: 1m
    input_series:
      - {series: 'headrace_rollout_kept_out{model="m", version="2"}', values: 1x120}
      - {series: 'headrace_rollout_kept_out{model="m", version="3"}', values: _x80 1x40}
    alert_rule_test:
      - alertname: HeadraceRolledBack
        eval_time: 90m
        exp_alerts:
          - exp_labels: {model: m, version: "3", severity: warning}
            exp_annotations: {summary: "Version 3 of m was rolled back."}
  - interval: 1m
    input_series:
      - {series: 'headrace_drift_features_drifted{model="m", version="1", side="input"}', values: 2x60}
      - {series: 'headrace_drift_features_drifted{model="m", version="1", side="output"}', values: 0x27 1x32}
    alert_rule_test:
      - alertname: HeadraceDrift
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: m, version: "1", side: input, severity: warning}
            exp_annotations: {summary: "2 of the input features of m have drifted."}
