{{- $name := include "headrace.name" . }}
{{- $labels := include "headrace.labels" (list . "server") }}
{{- $server := .Values.server }}
{{- $scheme := .Values.secrets.tls | empty | ternary "HTTP" "HTTPS" }}
{{- if eq (empty .Values.model) (empty .Values.modelRepository) }}
{{- fail "set either model or modelRepository" }}
{{- end }}
# Workers dial each server by name, so servers need names that last.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-join
  podManagementPolicy: Parallel
  {{- if not $server.autoscaling }}
  replicas: {{ $server.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "headrace.pod" (list . $server) | nindent 6 }}
      containers:
        - name: server
          {{- include "headrace.container" (list . $server) | nindent 10 }}
          args:
            - serve
            {{- if .Values.model }}
            - {{ .Values.model | quote }}
            {{- else }}
            - {{ print "--model-repository=" .Values.modelRepository | quote }}
            {{- end }}
            - --exit-timeout-secs={{ int .Values.drainSeconds }}
            {{- if .Values.workerPools }}
            - --join-port=8003
            {{- if .Values.model }}
            - --replicas=0
            {{- end }}
            {{- end }}
            {{- if .Values.secrets.keyFile }}
            - --key-file=/etc/headrace/keys/keys.toml
            {{- end }}
            {{- if .Values.secrets.tls }}
            - --ssl-certfile=/etc/headrace/tls/tls.crt
            - --ssl-keyfile=/etc/headrace/tls/tls.key
            {{- end }}
            {{- range $server.args }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "headrace.env" (list . "api-key" "admin-key" "join-secret") | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The server is live from its first second, however long its models take to load.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          # After SIGTERM new requests get 503, so the pod must have left its Service by then.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          volumeMounts:
            {{- include "headrace.mounts" . | nindent 12 }}
            {{- if .Values.secrets.keyFile }}
            - {name: keys, mountPath: /etc/headrace/keys, readOnly: true}
            {{- end }}
            {{- if .Values.secrets.tls }}
            - {name: tls, mountPath: /etc/headrace/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- include "headrace.volumes" . | nindent 8 }}
        {{- with .Values.secrets.keyFile }}
        - {name: keys, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.secrets.tls }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if not $server.storage }}
        - {name: home, emptyDir: {}}
        {{- end }}
  {{- with $server.storage }}
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote . }}}
        {{- with $server.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
