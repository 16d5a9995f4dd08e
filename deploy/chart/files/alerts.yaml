# They expect the job `amdgpu-k8s` and the label `node`, which the chart's ServiceMonitor gives.
groups:
  - name: amdgpu-k8s
    rules:
      - alert: AMDGPUFault
        expr: max by (node, bdf, code) (amdgpu_health_reason{severity="fault", code!="cordoned"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.bdf }} on {{ $labels.node }} is withdrawn: {{ $labels.code }}"
          description: "`amdgpuctl health` on the node gives the next step."
      - alert: AMDGPUWarning
        expr: max by (node, bdf, code) (amdgpu_health_reason{severity="warning"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.bdf }} on {{ $labels.node }} is in use, but reports {{ $labels.code }}"
      - alert: AMDGPUTelemetryHangs
        expr: max by (node, bdf) (amdgpu_telemetry_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Reads of GPU {{ $labels.bdf }} on {{ $labels.node }} hang"
      - alert: AMDGPUDevicesNotFound
        expr: max by (node, code) (amdgpu_plugin_discovery_problems{code!~"no-gpu|other-driver"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} offers fewer devices than it has: {{ $labels.code }}"
      - alert: AMDGPUKubeletNotListening
        expr: >-
          max by (node, resource) (amdgpu_plugin_kubelet_connected) == 0
          and sum by (node, resource) (amdgpu_plugin_devices) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The kubelet on {{ $labels.node }} is not being told of {{ $labels.resource }}"
          description: "The plugin's log names the cause, such as a second device plugin."
      - alert: AMDGPUAllocationsRefused
        expr: sum by (node, resource) (increase(amdgpu_plugin_allocations_total{result="refused"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} refused {{ $labels.resource }} to a pod that was scheduled there"
      - alert: AMDGPUSliceEscaped
        expr: max by (node, namespace, pod, kind) (amdgpu_plugin_slice_escaped) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is outside its slice: {{ $labels.kind }}"
      - alert: AMDGPUPartitionFailed
        expr: max by (node, profile) (amdgpu_partitioner_state{state="failure"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} could not take the profile {{ $labels.profile }}"
      - alert: AMDGPUDriverReloadRequired
        expr: max by (node) (amdgpu_partitioner_reload_required) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A memory mode on {{ $labels.node }} waits for amdgpu to be reloaded"
      - alert: AMDGPUVerdictsNotSaved
        expr: min by (node) (amdgpu_health_state_saved) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot store its GPU faults, and would forget them at a reboot"
      - alert: AMDGPUServiceDown
        expr: min by (node, endpoint) (up{job="amdgpu-k8s"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} on {{ $labels.node }} does not answer"
