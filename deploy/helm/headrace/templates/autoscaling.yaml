{{/* Takes a list: the root, the kind and name of what is scaled, its values, and the demand. */}}
{{- define "headrace.scaled" }}
{{- $scaled := index . 3 }}
{{- $least := max 1 (dig "replicas" 1 $scaled) }}
{{- if lt (int64 $scaled.autoscaling.maxReplicas) $least }}
{{- fail (printf "%s: autoscaling.maxReplicas is less than replicas" (index . 2)) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ index . 2 }}
spec:
  scaleTargetRef: {kind: {{ index . 1 }}, name: {{ index . 2 }}}
  minReplicaCount: {{ $least }}
  maxReplicaCount: {{ $scaled.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ (first .).Values.monitoring.prometheusUrl | required "autoscaling needs monitoring.prometheusUrl" | quote }}
        query: {{ last . | quote }}
        threshold: {{ $scaled.autoscaling.targetRequests | default 16 | quote }}
{{- end }}

{{- $name := include "headrace.name" . }}
{{- $servers := printf `namespace=%q,pod=~"%s-[0-9]+"` .Release.Namespace $name }}

{{- if .Values.server.autoscaling }}
{{- $demand := printf `sum({__name__=~"nv_inference_pending_request_count|headrace_(running|engine_waiting)_requests",%s})` $servers }}
{{- if .Values.workerPools }}
{{- /* More servers would not shorten an LLM's queue. */}}
{{- $demand = printf "sum(nv_inference_pending_request_count{%[1]s} unless on (model) headrace_queue_length{%[1]s})" $servers }}
{{- end }}
{{- include "headrace.scaled" (list . "StatefulSet" $name .Values.server $demand) }}
{{- end }}

{{- range $pool, $workers := .Values.workerPools }}
{{- if $workers.autoscaling }}
{{- $of := printf "{%s,model=%q}" $servers (coalesce $workers.servedModelName $workers.model $.Values.model) }}
{{- /* Each server has a queue of its own, but all of them report the same workers. */}}
{{- $demand := printf "sum(headrace_queue_length%[1]s) + max(headrace_running_requests%[1]s + headrace_engine_waiting_requests%[1]s)" $of }}
{{- include "headrace.scaled" (list $ "Deployment" (print $name "-" $pool) $workers $demand) }}
{{- end }}
{{- end }}
