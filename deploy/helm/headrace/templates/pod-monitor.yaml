{{- if .Values.monitoring.podMonitor }}
{{- $labels := include "headrace.labels" (list . "server") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{ merge (fromYaml $labels) .Values.monitoring.podMonitorLabels | toJson }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 10s
      authorization:
        credentials: {name: {{ include "headrace.secret" . | quote }}, key: api-key}
      {{- if .Values.secrets.tls }}
      scheme: https
      tlsConfig: {{ toJson .Values.monitoring.tlsConfig }}
      {{- end }}
{{- end }}
