{{/* Names, labels and images. */}}

{{- define "name" -}}
{{ contains "amdgpu-k8s" .Release.Name | ternary .Release.Name (printf "%s-amdgpu-k8s" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* amdgpuctl finds a node's pod by this name. */}}
{{- define "selector" -}}
app.kubernetes.io/name: amdgpu-k8s
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "labels" -}}
{{ include "selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "name" . }}
{{- end }}

{{/* Takes (list $ service). */}}
{{- define "image" -}}
{{- $ := first . -}}
image: {{ printf "%s/amdgpu-%s:%s" (trimSuffix "/" $.Values.image.registry) (last .) ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- end }}

{{/* The services that run, with spaces between. */}}
{{- define "services" -}}
{{ .Values.plugin.enabled | ternary "plugin " "" }}{{ .Values.partitioner.enabled | ternary "partitioner " "" }}health{{ .Values.metricssvc.enabled | ternary " metricssvc" "" }}
{{- end }}

{{- define "simulator.root" -}}
/var/lib/amdgpu-k8s-simulator
{{- end }}

{{/* Where both DaemonSets run. */}}
{{- define "placement" -}}
{{- range $key := list "priorityClassName" "nodeSelector" "affinity" "tolerations" "imagePullSecrets" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
