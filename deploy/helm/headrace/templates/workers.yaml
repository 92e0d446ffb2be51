{{- $name := include "headrace.name" . }}
{{- $servers := int (.Values.server.autoscaling.maxReplicas | default .Values.server.replicas) }}
{{- range $pool, $workers := .Values.workerPools }}
{{- $labels := include "headrace.labels" (list $ (print "pool-" $pool)) }}
{{- $surge := int (dig "maxSurge" 1 $workers) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $pool }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $workers.autoscaling }}
  replicas: {{ dig "replicas" 1 $workers }}
  {{- end }}
  # The default ten minutes are too few to pull an engine's image and download a large model.
  progressDeadlineSeconds: 3600
  strategy:
    rollingUpdate: {maxSurge: {{ $surge }}, maxUnavailable: {{ eq $surge 0 | ternary 1 0 }}}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "headrace.pod" (list $ $workers) | nindent 6 }}
      containers:
        - name: worker
          {{- include "headrace.container" (list $ $workers) | nindent 10 }}
          args:
            - worker
            - {{ $workers.model | default $.Values.model | required (printf "set workerPools.%s.model" $pool) | quote }}
            {{- with $workers.servedModelName }}
            - {{ print "--served-model-name=" . | quote }}
            {{- end }}
            {{- range until $servers }}
            - --join={{ $name }}-{{ . }}.{{ $name }}-join:8003
            {{- end }}
            - --exit-timeout-secs={{ int $.Values.drainSeconds }}
            - --ready-file=/tmp/ready
            {{- range $workers.args }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "headrace.env" (list $ "join-secret") | trim | nindent 12 }}
          # No liveness probe: the worker replaces an engine that dies or hangs.
          readinessProbe:
            exec:
              command: [test, -e, /tmp/ready]
            periodSeconds: 5
          volumeMounts: {{- include "headrace.mounts" $ | nindent 12 }}
      volumes:
        {{- include "headrace.volumes" $ | nindent 8 }}
        - {name: home, emptyDir: {}}
{{- end }}
