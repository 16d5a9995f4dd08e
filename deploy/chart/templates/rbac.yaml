{{- $pods := list }}
{{- if and .Values.plugin.enabled .Values.hami.enabled }}{{ $pods = concat $pods (list "get" "list" "patch") }}{{ end }}
{{- if and .Values.plugin.enabled .Values.strictSlices }}{{ $pods = concat $pods (list "list" "delete") }}{{ end }}
{{- if include "readsPodLabels" . }}{{ $pods = append $pods "get" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "name" . }}
  labels: {{- include "labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- with $pods }}
  - {apiGroups: [""], resources: [pods], verbs: [{{ uniq . | sortAlpha | join ", " }}]}
  {{- end }}
  {{- if include "evicts" . }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "name" . }}
  labels: {{- include "labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "name" . }}, namespace: {{ .Release.Namespace | quote }}}
