{{/* Short enough that with a pool's name, and KEDA's prefix `keda-hpa-`, it still fits in a label. */}}
{{- define "headrace.name" -}}
{{- ternary .Release.Name (print .Release.Name "-headrace") (contains "headrace" .Release.Name) | trunc 38 | trimSuffix "-" -}}
{{- end }}

{{- define "headrace.secret" -}}
{{- .Values.secrets.existing | default (include "headrace.name" .) -}}
{{- end }}

{{/* Takes a list: the root, and the component. */}}
{{- define "headrace.labels" -}}
app.kubernetes.io/name: headrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}
