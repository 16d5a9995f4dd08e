{{- if .Values.simulator.enabled }}
# A DaemonSet of its own, so that the hardware outlives the services' pod, as real hardware does.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "name" . }}-simulator
  namespace: {{ .Release.Namespace | quote }}
  labels: &labels
    app.kubernetes.io/name: amdgpu-k8s-simulator
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- include "placement" . | trim | nindent 6 }}
      initContainers:
        - name: device-nodes
          {{- include "image" (list . "health") | nindent 10 }}
          command: [python3, -c, {{ .Files.Get "files/null_devices.py" | toJson }}, /node/dev]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: dev, mountPath: /node/dev}
      containers:
        - name: simulator
          {{- include "image" (list . "health") | nindent 10 }}
          command: [amdgpuctl, sim, run, {{ .Values.simulator.node | quote }}, --no-kubelet]
          env:
            - {name: AMDGPU_HOST_ROOT, value: /host}
          startupProbe:
            exec: {command: [test, -S, /host/run/amdsim.sock]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: root, mountPath: /host}
      volumes:
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: root, hostPath: {path: {{ include "simulator.root" . }}, type: DirectoryOrCreate}}
{{- end }}
