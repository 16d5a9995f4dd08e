{{/*
What the values mean to each service. These become variables, not flags, so that amdgpuctl sees
them too when it runs in the container. An empty one is left out.
Takes (list $ service).
*/}}
{{- define "settings.derived" -}}
{{- $v := (first .).Values }}
{{- $service := last . }}
host-root: /host
config: /etc/amdgpu-k8s/{{ $service }}.yaml
listen: ":{{ int (get $v $service).port }}"
log-level: {{ $v.logLevel }}
log-format: {{ $v.logFormat }}
{{- if eq $service "plugin" }}
device-plugin-dir: {{ $v.kubelet.devicePluginDir | toJson }}
pod-resources-dir: {{ $v.kubelet.podResourcesDir | toJson }}
cdi: {{ $v.cdi.enabled }}
cdi-dir: {{ $v.cdi.dir | toJson }}
slices: "{{ int $v.slices }}"
strict: {{ $v.strictSlices }}
mode: {{ $v.hami.enabled | ternary "hami" "stock" }}
{{- end }}
{{- if has $service (list "plugin" "partitioner") }}
operating-mode: {{ $v.hami.enabled | ternary $v.hami.operatingMode "" | toJson }}
{{- end }}
{{- if eq $service "partitioner" }}
compute-partition: {{ $v.hami.enabled | ternary $v.hami.computePartition "" | toJson }}
profiles: {{ if or $v.partitioner.profiles $v.partitioner.profilesConfigMap }}/etc/config-manager/config.json{{ else }}""{{ end }}
partition-evict: {{ $v.partitioner.evict }}
partition-without-plugin: {{ not $v.plugin.enabled }}
partition-dbus-socket: {{ include "stopsUnits" (first .) | empty | ternary "" "/host/run/dbus/system_bus_socket" | toJson }}
{{- if not $v.partitioner.reloadCommand }}
partition-reload-command: ""
{{- else if $v.simulator.enabled }}
partition-reload-command: amdgpuctl sim do reload-driver
{{- else }}
partition-reload-command: {{ printf "chroot /node sh -c '%s'" (replace "'" "'\\''" $v.partitioner.reloadCommand) | toJson }}
{{- end }}
{{- end }}
{{- if eq $service "metricssvc" }}
{{- $grpc := $v.metricssvc.grpc }}
metrics-grpc-listen: {{ $grpc.enabled | ternary (printf ":%d" (int $grpc.port)) "" | toJson }}
metrics-tls-cert: {{ $grpc.enabled | ternary "/etc/tls/tls.crt" "" | toJson }}
metrics-tls-key: {{ $grpc.enabled | ternary "/etc/tls/tls.key" "" | toJson }}
metrics-tls-client-ca: {{ and $grpc.enabled $grpc.clientCertificates | ternary "/etc/tls/ca.crt" "" | toJson }}
{{- end }}
{{- end }}

{{/* Each service's --config file. A key that the chart derives would lose to it without a word. */}}
{{- define "settings.files" -}}
{{- range $service := include "services" . | splitList " " }}
{{- $given := (get $.Values $service).settings | default dict }}
{{- range $derived, $_ := include "settings.derived" (list $ $service) | fromYaml }}
{{- range $key, $_ := $given }}
{{- if eq (regexReplaceAll "[-_]" $key "" | lower) (replace "-" "" $derived) }}
{{- fail (printf "%s.settings.%s is set by the chart; docs/configuration.md names the value to use" $service $key) }}
{{- end }}
{{- end }}
{{- end }}
{{ $service }}.yaml: {{ toYaml $given | toJson }}
{{- end }}
{{- end }}

{{/* Conditions: each is empty when it does not hold. */}}

{{- define "evicts" -}}
{{ if and .Values.partitioner.enabled .Values.partitioner.evict }}yes{{ end }}
{{- end }}

{{- define "stopsUnits" -}}
{{ if and .Values.partitioner.stopUnits (not .Values.simulator.enabled) }}yes{{ end }}
{{- end }}

{{- define "readsPodLabels" -}}
{{ if and .Values.metricssvc.enabled .Values.metricssvc.readPodLabels }}yes{{ end }}
{{- end }}
