{{- /* What the schema cannot say. */}}
{{- if and .Values.hami.enabled (or .Values.slices (get (.Values.plugin.settings | default dict) "sharing")) }}
{{- fail "slices and plugin.settings.sharing are for the stock scheduler; with hami.enabled, HAMi does the sharing" }}
{{- end }}
{{- if and .Values.partitioner.profiles .Values.partitioner.profilesConfigMap }}
{{- fail "set partitioner.profiles or partitioner.profilesConfigMap, not both" }}
{{- end }}
{{- if and .Values.exporterConfig .Values.exporterConfigMap }}
{{- fail "set exporterConfig or exporterConfigMap, not both" }}
{{- end }}
{{- $ports := list }}
{{- if and .Values.metricssvc.enabled .Values.metricssvc.grpc.enabled }}
{{- $ports = list (int .Values.metricssvc.grpc.port) }}
{{- end }}
{{- range include "services" . | splitList " " }}
{{- $port := int (get $.Values .).port }}
{{- if has $port $ports }}{{ fail (printf "%s.port: port %d is taken; the containers share one address" . $port) }}{{ end }}
{{- $ports = append $ports $port }}
{{- end }}
