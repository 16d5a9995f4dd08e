# docs/configuration.md is generated from this file: each comment describes the key below it.

image:
  # Where amdgpu-plugin, amdgpu-partitioner, amdgpu-health and amdgpu-metricssvc were pushed.
  registry: localhost
  # Empty means the chart's appVersion.
  tag: ""
  # Of all four images.
  pullPolicy: IfNotPresent
# As in a pod's spec.
imagePullSecrets: []

# Offer each device as this many `amd.com/gpu-slice`, under the stock scheduler; 0 offers it whole.
slices: 0
# Delete a pod that escapes its slice. Grants `list` and `delete` on pods.
strictSlices: false

hami:
  # Serve HAMi's scheduler. Grants `get`, `list` and `patch` on pods.
  enabled: false
  # `cu` or `partition`.
  operatingMode: cu
  # In `partition` mode, the compute mode of every GPU, such as `qpx`.
  computePartition: ""
  # The users who may write the scheduler's annotations on pods.
  schedulerUsers:
    - system:serviceaccount:kube-system:hami-scheduler

cdi:
  # Also hand devices over through CDI, which gives pods the render group. Needs a runtime with CDI on.
  enabled: false
  # Where the runtime reads CDI specs.
  dir: /var/run/cdi

kubelet:
  # The plugin's `--device-plugin-dir`. It does not move with the kubelet's `--root-dir`.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # The plugin's `--pod-resources-dir`: `pod-resources` under the kubelet's `--root-dir`.
  podResourcesDir: /var/lib/kubelet/pod-resources

# The content of a config.json of AMD's exporter, for health and metricssvc.
exporterConfig: {}
# In place of that, a ConfigMap in this namespace with the key `config.json`.
exporterConfigMap: ""

plugin:
  # Switch it off to keep another device plugin.
  enabled: true
  # For probes and /metrics.
  port: 5001
  # Its other settings, by name.
  settings: {}
  # Further variables, as in a container's spec.
  env: []
  # No CPU limit: a plugin that is late after a kubelet restart costs running pods.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}

partitioner:
  # It changes nothing until a node is labelled with a profile.
  enabled: true
  # The content of a config.json of AMD's config manager; empty means the built-in profiles.
  profiles: {}
  # In place of that, a ConfigMap in this namespace with the key `config.json`.
  profilesConfigMap: ""
  # Evict the pods on GPUs that change, instead of waiting. Grants `create` on pods/eviction.
  evict: false
  # Stop the systemd units that the profiles list, around a change. Mounts the host's /run/dbus.
  stopUnits: false
  # Reloads the driver after a memory mode change, such as `modprobe -r amdgpu && modprobe amdgpu`.
  # It runs in the host's root, which is then mounted read-only. Empty waits for the operator.
  reloadCommand: ""
  # For probes and /metrics.
  port: 5002
  # Its other settings, by name.
  settings: {}
  # Further variables, as in a container's spec.
  env: []
  # As in a container's spec.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}

health:
  # For probes and /metrics.
  port: 5003
  # Its settings, by name.
  settings: {}
  # Further variables, as in a container's spec.
  env: []
  # As in a container's spec.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}

metricssvc:
  # Switch it off to keep AMD's exporter.
  enabled: true
  # For probes and the GPUs' /metrics.
  port: 5000
  grpc:
    # Serve `List` and `GetGPUState` on the pod's address, over TLS.
    enabled: false
    # For gRPC.
    port: 50061
    # Required with it: a Secret in this namespace with `tls.crt` and `tls.key`.
    tlsSecret: ""
    # Admit only clients with a certificate from that Secret's `ca.crt`.
    clientCertificates: false
  # Give it the token and `get` on pods, which `GPUConfig.ExtraPodLabels` needs.
  readPodLabels: false
  # `{type: spc_t}` where SELinux is enforced.
  seLinuxOptions: {}
  # Its other settings, by name.
  settings: {}
  # Further variables, such as `OTEL_EXPORTER_OTLP_ENDPOINT`.
  env: []
  # As in a container's spec.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# `debug`, `info`, `warning` or `error`.
logLevel: info
# `text` or `json`.
logFormat: text

# As in a pod's spec.
priorityClassName: system-node-critical
# As in a pod's spec. Narrow it to spare the nodes that have no GPU.
nodeSelector:
  kubernetes.io/os: linux
# As in a pod's spec.
affinity: {}
# As in a pod's spec.
tolerations:
  - {key: amd.com/gpu, operator: Exists}
  - {key: amd-dcm, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
# Added to the pods.
podLabels: {}
# Added to the pods.
podAnnotations: {}

updateStrategy:
  # `RollingUpdate` or `OnDelete`.
  type: RollingUpdate
  # A number or a percentage. A node whose plugin is not ready counts against it.
  maxUnavailable: 10%

admissionPolicies:
  # Keep each pod's writes to its own node, and pod authors from HAMi's annotations.
  enabled: true

service:
  # Added to the Service.
  annotations: {}

monitoring:
  # Needs the Prometheus Operator.
  serviceMonitor: false
  # Between scrapes.
  interval: 30s
  # A PrometheusRule with the alerts. Needs the Prometheus Operator.
  alerts: false
  # Put on those two, for Prometheus's selectors.
  labels: {}
  # A ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false

simulator:
  # Give every selected node simulated GPUs. It refuses a node that has a real one.
  enabled: false
  # One of `amdgpuctl sim list`.
  node: mi300x
