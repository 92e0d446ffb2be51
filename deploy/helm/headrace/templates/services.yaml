{{- $name := include "headrace.name" . }}
{{- $labels := include "headrace.labels" (list . "server") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
---
# A server is not ready until a worker has joined, so workers must find it before that.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-join
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: join, port: 8003}
