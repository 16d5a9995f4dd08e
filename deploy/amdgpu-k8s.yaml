# The chart with its default values. Written by deploy/generate.py.
apiVersion: v1
kind: Namespace
metadata:
  name: amdgpu-k8s
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: amdgpu-k8s
  namespace: "amdgpu-k8s"
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: amdgpu-k8s
  namespace: "amdgpu-k8s"
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
data:
  plugin.yaml: "{}"
  partitioner.yaml: "{}"
  health.yaml: "{}"
  metricssvc.yaml: "{}"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: amdgpu-k8s
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: amdgpu-k8s
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: amdgpu-k8s}
subjects:
  - {kind: ServiceAccount, name: amdgpu-k8s, namespace: "amdgpu-k8s"}
---
apiVersion: v1
kind: Service
metadata:
  name: amdgpu-k8s
  namespace: "amdgpu-k8s"
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
  # Each pod speaks of its own node alone, and has most to say when its plugin is not ready.
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true
  ports:
    - {name: plugin, port: 5001, targetPort: plugin}
    - {name: partitioner, port: 5002, targetPort: partitioner}
    - {name: health, port: 5003, targetPort: health}
    - {name: metricssvc, port: 5000, targetPort: metricssvc}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: amdgpu-k8s
  namespace: "amdgpu-k8s"
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: amdgpu-k8s
      app.kubernetes.io/instance: "amdgpu-k8s"
  # No surge: a node's second pod would wait for the first one's locks, and never become ready.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: amdgpu-k8s
        app.kubernetes.io/name: amdgpu-k8s
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/settings: "204c5560351d00c0f93becb8d3d4d06940b57fdbb3bb53d53c94ae673affc743"
        kubectl.kubernetes.io/default-container: plugin
    spec:
      serviceAccountName: amdgpu-k8s
      # The token is mounted only into the containers that call the API server.
      automountServiceAccountToken: false
      # A Service named amdgpu-k8s would otherwise put AMDGPU_ variables into the environment.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: amd.com/gpu
        operator: Exists
      - key: amd-dcm
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      containers:
        - name: plugin
          image: "localhost/amdgpu-plugin:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: AMDGPU_CDI, value: "false"}
            - {name: AMDGPU_CDI_DIR, value: "/var/run/cdi"}
            - {name: AMDGPU_CONFIG, value: "/etc/amdgpu-k8s/plugin.yaml"}
            - {name: AMDGPU_DEVICE_PLUGIN_DIR, value: "/var/lib/kubelet/device-plugins"}
            - {name: AMDGPU_HOST_ROOT, value: "/host"}
            - {name: AMDGPU_LISTEN, value: ":5001"}
            - {name: AMDGPU_LOG_FORMAT, value: "text"}
            - {name: AMDGPU_LOG_LEVEL, value: "info"}
            - {name: AMDGPU_MODE, value: "stock"}
            - {name: AMDGPU_POD_RESOURCES_DIR, value: "/var/lib/kubelet/pod-resources"}
            - {name: AMDGPU_SLICES, value: "0"}
            - {name: AMDGPU_STRICT, value: "false"}
          ports:
            - {name: plugin, containerPort: 5001}
          # /healthz says only that the process answers, so no GPU's state restarts a container.
          startupProbe:
            httpGet: {path: /healthz, port: plugin}
            periodSeconds: 1
            timeoutSeconds: 15
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: plugin}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: plugin}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext:
            readOnlyRootFilesystem: true
            # KFD describes a GPU only to a process whose device cgroup admits its render node.
            privileged: true
          volumeMounts:
            - mountPath: /host/dev
              name: dev
              readOnly: true
            - mountPath: /host/var/lib/kubelet/device-plugins
              name: device-plugins
            - mountPath: /host/var/lib/kubelet/pod-resources
              name: pod-resources
              readOnly: true
            - mountPath: /host/proc
              name: proc
              readOnly: true
            - mountPath: /etc/amdgpu-k8s
              name: settings
              readOnly: true
            - mountPath: /host/run/amdgpu-k8s
              name: sockets
            - mountPath: /host/var/lib/amdgpu-k8s
              name: state
            - mountPath: /host/sys
              name: sys
            - mountPath: /tmp
              name: tmp-plugin
            - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              name: token
              readOnly: true
        - name: partitioner
          image: "localhost/amdgpu-partitioner:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: AMDGPU_CONFIG, value: "/etc/amdgpu-k8s/partitioner.yaml"}
            - {name: AMDGPU_HOST_ROOT, value: "/host"}
            - {name: AMDGPU_LISTEN, value: ":5002"}
            - {name: AMDGPU_LOG_FORMAT, value: "text"}
            - {name: AMDGPU_LOG_LEVEL, value: "info"}
            - {name: AMDGPU_PARTITION_EVICT, value: "false"}
            - {name: AMDGPU_PARTITION_WITHOUT_PLUGIN, value: "false"}
          ports:
            - {name: partitioner, containerPort: 5002}
          # /healthz says only that the process answers, so no GPU's state restarts a container.
          startupProbe:
            httpGet: {path: /healthz, port: partitioner}
            periodSeconds: 1
            timeoutSeconds: 15
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: partitioner}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: partitioner}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext:
            readOnlyRootFilesystem: true
            # KFD describes a GPU only to a process whose device cgroup admits its render node.
            privileged: true
          volumeMounts:
            - mountPath: /host/dev
              name: dev
              readOnly: true
            - mountPath: /etc/amdgpu-k8s
              name: settings
              readOnly: true
            - mountPath: /host/run/amdgpu-k8s
              name: sockets
            - mountPath: /host/var/lib/amdgpu-k8s
              name: state
            - mountPath: /host/sys
              name: sys
            - mountPath: /tmp
              name: tmp-partitioner
            - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              name: token
              readOnly: true
        - name: health
          image: "localhost/amdgpu-health:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: AMDGPU_CONFIG, value: "/etc/amdgpu-k8s/health.yaml"}
            - {name: AMDGPU_HOST_ROOT, value: "/host"}
            - {name: AMDGPU_LISTEN, value: ":5003"}
            - {name: AMDGPU_LOG_FORMAT, value: "text"}
            - {name: AMDGPU_LOG_LEVEL, value: "info"}
          ports:
            - {name: health, containerPort: 5003}
          # /healthz says only that the process answers, so no GPU's state restarts a container.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            timeoutSeconds: 15
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext:
            readOnlyRootFilesystem: true
            # KFD describes a GPU only to a process whose device cgroup admits its render node.
            privileged: true
          volumeMounts:
            - mountPath: /host/dev
              name: dev
              readOnly: true
            - mountPath: /etc/metrics
              name: exporter-config
              readOnly: true
            - mountPath: /host/var/lib/amd-metrics-exporter
              name: exporter-socket
              readOnly: true
            - mountPath: /etc/amdgpu-k8s
              name: settings
              readOnly: true
            - mountPath: /host/run/amdgpu-k8s
              name: sockets
            - mountPath: /host/var/lib/amdgpu-k8s
              name: state
            - mountPath: /host/sys
              name: sys
              readOnly: true
              recursiveReadOnly: IfPossible
            - mountPath: /tmp
              name: tmp-health
            - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              name: token
              readOnly: true
        - name: metricssvc
          image: "localhost/amdgpu-metricssvc:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: AMDGPU_CONFIG, value: "/etc/amdgpu-k8s/metricssvc.yaml"}
            - {name: AMDGPU_HOST_ROOT, value: "/host"}
            - {name: AMDGPU_LISTEN, value: ":5000"}
            - {name: AMDGPU_LOG_FORMAT, value: "text"}
            - {name: AMDGPU_LOG_LEVEL, value: "info"}
          ports:
            - {name: metricssvc, containerPort: 5000}
          # /healthz says only that the process answers, so no GPU's state restarts a container.
          startupProbe:
            httpGet: {path: /healthz, port: metricssvc}
            periodSeconds: 1
            timeoutSeconds: 15
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metricssvc}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: metricssvc}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            readOnlyRootFilesystem: true
            # Root, without its capabilities, owns the other services' sockets.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - mountPath: /etc/metrics
              name: exporter-config
              readOnly: true
            - mountPath: /host/var/lib/amd-metrics-exporter
              name: exporter-socket
            - mountPath: /etc/amdgpu-k8s
              name: settings
              readOnly: true
            - mountPath: /host/run/amdgpu-k8s
              name: sockets
            - mountPath: /host/var/lib/amdgpu-k8s
              name: state
              readOnly: true
            - mountPath: /host/sys
              name: sys
              readOnly: true
              recursiveReadOnly: IfPossible
            - mountPath: /tmp
              name: tmp-metricssvc
      volumes:
        - hostPath:
            path: /dev
            type: Directory
          name: dev
        - hostPath:
            path: /var/lib/kubelet/device-plugins
            type: DirectoryOrCreate
          name: device-plugins
        - configMap:
            name: amdgpu-k8s-exporter
            optional: true
          name: exporter-config
        - hostPath:
            path: /var/lib/amd-metrics-exporter
            type: DirectoryOrCreate
          name: exporter-socket
        - hostPath:
            path: /var/lib/kubelet/pod-resources
            type: DirectoryOrCreate
          name: pod-resources
        - hostPath:
            path: /proc
            type: Directory
          name: proc
        - configMap:
            name: amdgpu-k8s
          name: settings
        - hostPath:
            path: /run/amdgpu-k8s
            type: DirectoryOrCreate
          name: sockets
        - hostPath:
            path: /var/lib/amdgpu-k8s
            type: DirectoryOrCreate
          name: state
        - hostPath:
            path: /sys
            type: Directory
          name: sys
        - emptyDir:
            sizeLimit: 64Mi
          name: tmp-health
        - emptyDir:
            sizeLimit: 64Mi
          name: tmp-metricssvc
        - emptyDir:
            sizeLimit: 64Mi
          name: tmp-partitioner
        - emptyDir:
            sizeLimit: 64Mi
          name: tmp-plugin
        - name: token
          projected:
            sources:
            - serviceAccountToken:
                expirationSeconds: 3600
                path: token
            - configMap:
                items:
                - key: ca.crt
                  path: ca.crt
                name: kube-root-ca.crt
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: amdgpu-k8s-own-node
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status, pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: from-amdgpu-k8s
      expression: request.userInfo.username == "system:serviceaccount:amdgpu-k8s:amdgpu-k8s"
  variables:
    - name: own
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: kind
      expression: request.resource.resource
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: target
      expression: >-
        variables.kind == "nodes" ? request.name :
        variables.kind == "pods" ? string(variables.old.spec.?nodeName.orValue("")) :
        string(variables.new.?source.?host.orValue(""))
    - name: updates
      expression: request.operation == "UPDATE"
    - name: labels
      expression: variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
  validations:
    - expression: variables.own != "" && variables.target == variables.own
      message: amdgpu-k8s may write only to its own node and to the pods on it
      reason: Forbidden
    - expression: >-
        !variables.updates || (variables.new.spec == variables.old.spec &&
        variables.new.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]))
      message: amdgpu-k8s may not change a spec or an owner
      reason: Forbidden
    - expression: >-
        !variables.updates ||
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        (variables.kind == "nodes" && key.matches("^(([^/]+[.])?amd[.]com/|metricsexporter[.]amd[.]com[.])")) ||
        (key in variables.labels && key in variables.oldLabels && variables.labels[key] == variables.oldLabels[key])))
      message: amdgpu-k8s may change no label but its node's amd.com ones
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: amdgpu-k8s-own-node
  labels:
    app.kubernetes.io/name: amdgpu-k8s
    app.kubernetes.io/instance: "amdgpu-k8s"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: amdgpu-k8s-own-node
  validationActions: [Deny]
