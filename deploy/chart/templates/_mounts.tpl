{{/*
A container's mounts, by volume name, each with its volume's source under `from`. The host's paths
appear under /host, since the container's own /proc and /dev would hide the host's.
Takes (list $ service).
*/}}
{{- define "mounts" -}}
{{- $ := first . }}
{{- $v := $.Values }}
{{- $service := last . }}
{{- $name := include "name" $ }}
{{- if $v.simulator.enabled }}
simulated-node:
  mountPath: /host
  from: {hostPath: {path: {{ include "simulator.root" $ }}, type: DirectoryOrCreate}}
{{- else }}
{{- /* Whole, because a repartition or a driver reload replaces the entries below them. */}}
sys:
  mountPath: /host/sys
  from: {hostPath: {path: /sys, type: Directory}}
  {{- /* The partitioner writes modes, and the plugin dmem caps. */}}
  {{- if has $service (list "health" "metricssvc") }}
  readOnly: true
  recursiveReadOnly: IfPossible
  {{- end }}
{{- if ne $service "metricssvc" }}
dev:
  mountPath: /host/dev
  readOnly: true
  from: {hostPath: {path: /dev, type: Directory}}
{{- end }}
{{- if eq $service "plugin" }}
proc:
  mountPath: /host/proc
  readOnly: true
  from: {hostPath: {path: /proc, type: Directory}}
{{- end }}
{{- end }}
{{ include "mounts.directory" (list "sockets" "/run/amdgpu-k8s") }}
{{ include "mounts.directory" (list "state" "/var/lib/amdgpu-k8s") }}
  {{- if eq $service "metricssvc" }}
  readOnly: true
  {{- end }}
settings:
  mountPath: /etc/amdgpu-k8s
  readOnly: true
  from: {configMap: {name: {{ $name }}}}
tmp-{{ $service }}:
  mountPath: /tmp
  from: {emptyDir: {sizeLimit: 64Mi}}

{{- if or (ne $service "metricssvc") (include "readsPodLabels" $) }}
token:
  mountPath: /var/run/secrets/kubernetes.io/serviceaccount
  readOnly: true
  from:
    projected:
      sources:
        - serviceAccountToken: {path: token, expirationSeconds: 3600}
        - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}

{{- if eq $service "plugin" }}
{{ include "mounts.directory" (list "device-plugins" $v.kubelet.devicePluginDir) }}
{{ include "mounts.directory" (list "pod-resources" $v.kubelet.podResourcesDir) }}
  readOnly: true
{{- if $v.cdi.enabled }}
{{ include "mounts.directory" (list "cdi" $v.cdi.dir) }}
{{- end }}
{{- end }}

{{- if eq $service "partitioner" }}
{{- if or $v.partitioner.profiles $v.partitioner.profilesConfigMap }}
profiles:
  mountPath: /etc/config-manager
  readOnly: true
  {{- /* Optional, so that a missing one fails a request and does not stop the other services. */}}
  from: {configMap: {name: {{ $v.partitioner.profilesConfigMap | default (print $name "-profiles") | toJson }}, optional: true}}
{{- end }}
{{- if include "stopsUnits" $ }}
{{ include "mounts.directory" (list "dbus" "/run/dbus") }}
  readOnly: true
{{- end }}
{{- if and $v.partitioner.reloadCommand (not $v.simulator.enabled) }}
node:
  mountPath: /node
  readOnly: true
  mountPropagation: HostToContainer
  from: {hostPath: {path: /, type: Directory}}
{{- end }}
{{- end }}

{{- if has $service (list "health" "metricssvc") }}
{{ include "mounts.directory" (list "exporter-socket" "/var/lib/amd-metrics-exporter") }}
  {{- if eq $service "health" }}
  readOnly: true
  {{- end }}
exporter-config:
  mountPath: /etc/metrics
  readOnly: true
  from: {configMap: {name: {{ $v.exporterConfigMap | default (print $name "-exporter") | toJson }}, optional: true}}
{{- end }}

{{- if and (eq $service "metricssvc") $v.metricssvc.grpc.enabled }}
tls:
  mountPath: /etc/tls
  readOnly: true
  from: {secret: {secretName: {{ required "metricssvc.grpc.enabled needs metricssvc.grpc.tlsSecret" $v.metricssvc.grpc.tlsSecret | toJson }}, optional: true}}
{{- end }}
{{- end }}

{{/* Created when absent, so that a wrong path gets the service's advice and not a stuck pod. */}}
{{- define "mounts.directory" -}}
{{ first . }}:
  mountPath: {{ print "/host" (last .) | toJson }}
  from: {hostPath: {path: {{ last . | toJson }}, type: DirectoryOrCreate}}
{{- end }}
