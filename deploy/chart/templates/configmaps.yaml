apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "labels" . | nindent 4 }}
data: {{- include "settings.files" . | trim | nindent 2 }}
{{- /* The services follow these two files, so a change in them restarts nothing. */}}
{{- range $suffix, $content := dict "profiles" .Values.partitioner.profiles "exporter" .Values.exporterConfig }}
{{- if $content }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "name" $ }}-{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "labels" $ | nindent 4 }}
data:
  config.json: {{ toPrettyJson $content | toJson }}
{{- end }}
{{- end }}
