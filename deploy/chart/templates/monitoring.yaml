{{- $services := include "services" . | splitList " " }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  # Each pod speaks of its own node alone, and has most to say when its plugin is not ready.
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true
  ports:
    {{- range $services }}
    - {name: {{ . }}, port: {{ int (get $.Values .).port }}, targetPort: {{ . }}}
    {{- end }}
    {{- if and .Values.metricssvc.enabled .Values.metricssvc.grpc.enabled }}
    - {name: grpc, port: {{ int .Values.metricssvc.grpc.port }}, targetPort: grpc}
    {{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  endpoints:
    {{- range $services }}
    - port: {{ . }}
      interval: {{ $.Values.monitoring.interval }}
      # A series' pod, namespace and container are the workload's, not the scraped pod's.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: labeldrop, regex: pod|namespace|container}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  amdgpu-k8s.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
