{{/* What servers and workers share. Each takes a list: the root, and `server` or a pool. */}}

{{- define "headrace.pod" -}}
{{- $values := (first .).Values -}}
# A Service's variables would begin with HEADRACE_, and be read as flags.
enableServiceLinks: false
automountServiceAccountToken: false
# The pause container then reaps what a killed engine leaves.
shareProcessNamespace: true
terminationGracePeriodSeconds: {{ add $values.drainSeconds 15 }}
securityContext:
  runAsNonRoot: true
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := merge (pick (last .) "nodeSelector" "tolerations" "affinity" "runtimeClassName") (pick $values "imagePullSecrets" "serviceAccountName") }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "headrace.container" -}}
{{- $values := (first .).Values -}}
{{- $resources := deepCopy ((last .).resources | default dict) -}}
{{- with (last .).gpus }}
{{- $_ := mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end -}}
image: {{ (last .).image | default $values.image | quote }}
resources: {{ toJson $resources }}
envFrom: {{ toJson $values.envFrom }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root, and the names of the secret's entries that the pod may have. */}}
{{- define "headrace.env" -}}
{{- $root := first . -}}
{{- range rest . -}}
- name: HEADRACE_{{ . | replace "-" "_" | upper }}
  valueFrom:
    secretKeyRef: {name: {{ include "headrace.secret" $root | quote }}, key: {{ . }}}
{{ end -}}
{{- range $root.Values.env -}}
- {{ toJson . }}
{{ end -}}
{{- end }}

{{- define "headrace.mounts" -}}
- {name: home, mountPath: /var/lib/headrace}
- {name: tmp, mountPath: /tmp}
- {name: shm, mountPath: /dev/shm}
{{- range .Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "headrace.volumes" -}}
- {name: tmp, emptyDir: {}}
# Ranks talk through it, and a container's own has only 64 MiB.
- {name: shm, emptyDir: {medium: Memory}}
{{- range .Values.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
