{{- $volumes := dict }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  # No surge: a node's second pod would wait for the first one's locks, and never become ready.
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate:
      maxUnavailable: {{ .Values.updateStrategy.maxUnavailable }}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/settings: {{ include "settings.files" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: {{ include "services" . | splitList " " | first }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "name" . }}
      # The token is mounted only into the containers that call the API server.
      automountServiceAccountToken: false
      # A Service named amdgpu-k8s would otherwise put AMDGPU_ variables into the environment.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- include "placement" . | trim | nindent 6 }}
      containers:
        {{- range $service := include "services" . | splitList " " }}
        {{- $own := get $.Values $service }}
        - name: {{ $service }}
          {{- include "image" (list $ $service) | nindent 10 }}
          env:
            {{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
            - {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ $field }}}}}
            {{- end }}
            {{- range $key, $value := include "settings.derived" (list $ $service) | fromYaml }}
            {{- if ne (toString $value) "" }}
            - {name: AMDGPU_{{ $key | upper | replace "-" "_" }}, value: {{ toString $value | replace "$" "$$" | toJson }}}
            {{- end }}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: {{ $service }}, containerPort: {{ int $own.port }}}
            {{- if and (eq $service "metricssvc") $.Values.metricssvc.grpc.enabled }}
            - {name: grpc, containerPort: {{ int $own.grpc.port }}}
            {{- end }}
          # /healthz says only that the process answers, so no GPU's state restarts a container.
          startupProbe:
            httpGet: {path: /healthz, port: {{ $service }}}
            periodSeconds: 1
            timeoutSeconds: 15
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $service }}}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $service }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if eq $service "metricssvc" }}
            # Root, without its capabilities, owns the other services' sockets.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- with $own.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
            {{- else }}
            # KFD describes a GPU only to a process whose device cgroup admits its render node.
            privileged: true
            {{- end }}
          volumeMounts:
            {{- range $name, $entry := include "mounts" (list $ $service) | fromYaml }}
            {{- $_ := set $volumes $name $entry.from }}
            - {{ omit $entry "from" | merge (dict "name" $name) | toYaml | indent 14 | trim }}
            {{- end }}
        {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - {{ merge (dict "name" $name) $source | toYaml | indent 10 | trim }}
        {{- end }}
