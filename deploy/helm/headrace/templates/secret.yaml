{{- if not .Values.secrets.existing }}
{{- $name := include "headrace.name" . }}
{{- $before := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "headrace.labels" (list . "server") | nindent 4 }}
data:
  {{- range list "api-key" "admin-key" "join-secret" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 40 | b64enc) $before | quote }}
  {{- end }}
{{- end }}
