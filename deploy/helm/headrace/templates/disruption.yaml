{{- $components := list "server" }}
{{- range keys .Values.workerPools | sortAlpha }}
{{- $components = append $components (print "pool-" .) }}
{{- end }}
{{- range $components }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "headrace.name" $ }}-{{ . }}
  labels: {{- include "headrace.labels" (list $ .) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "headrace.labels" (list $ .) | nindent 6 }}
{{- end }}
