# promtool test rules deploy/alerts-test.yaml
# Node `a` has each trouble, and node `b` something like it that must stay silent.
rule_files: [chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'amdgpu_health_reason{node="a", bdf="0000:05:00.0", code="ecc", severity="fault"}'
        values: 1+0x20
      - series: 'amdgpu_health_reason{node="b", bdf="0000:05:00.0", code="cordoned", severity="fault"}'
        values: 1+0x20
      - series: 'amdgpu_health_reason{node="a", bdf="0000:27:00.0", code="throttling", severity="warning"}'
        values: 1+0x20
      - series: 'amdgpu_health_reason{node="b", bdf="0000:27:00.0", code="throttling", severity="warning"}'
        values: _x9 1+0x10
      - series: 'amdgpu_telemetry_up{node="a", bdf="0000:05:00.0"}'
        values: 0+0x20
      - series: 'amdgpu_telemetry_up{node="b", bdf="0000:05:00.0"}'
        values: 1+0x18 0 0
      - series: 'amdgpu_plugin_discovery_problems{node="a", code="no-driver"}'
        values: 8+0x20
      - series: 'amdgpu_plugin_discovery_problems{node="b", code="no-gpu"}'
        values: 1+0x20
      - series: 'amdgpu_plugin_kubelet_connected{node="a", resource="amd.com/gpu"}'
        values: 0+0x20
      - series: 'amdgpu_plugin_devices{node="a", resource="amd.com/gpu", health="healthy"}'
        values: 8+0x20
      - series: 'amdgpu_plugin_kubelet_connected{node="b", resource="amd.com/gpu"}'
        values: 0+0x20
      - series: 'amdgpu_plugin_devices{node="b", resource="amd.com/gpu", health="healthy"}'
        values: 0+0x20
      - series: 'amdgpu_plugin_allocations_total{node="a", resource="amd.com/gpu", result="refused"}'
        values: 0+0x15 1+0x4
      - series: 'amdgpu_plugin_allocations_total{node="b", resource="amd.com/gpu", result="refused"}'
        values: 0 1+0x19
      - series: 'amdgpu_plugin_allocations_total{node="b", resource="amd.com/gpu", result="granted"}'
        values: 0+1x20
      - series: 'amdgpu_plugin_slice_escaped{node="a", namespace="ml", pod="train", kind="unhooked"}'
        values: 1+0x20
      - series: 'amdgpu_partitioner_state{node="a", profile="cpx", state="failure"}'
        values: 1+0x20
      - series: 'amdgpu_partitioner_state{node="b", profile="cpx", state="failure"}'
        values: 0+0x20
      - series: 'amdgpu_partitioner_state{node="b", profile="cpx", state="in-progress"}'
        values: 1+0x20
      - series: 'amdgpu_partitioner_reload_required{node="a"}'
        values: 1+0x20
      - series: 'amdgpu_partitioner_reload_required{node="b"}'
        values: 0+0x17 1 1 1
      - series: 'amdgpu_health_state_saved{node="a"}'
        values: 0+0x20
      - series: 'amdgpu_health_state_saved{node="b"}'
        values: 1+0x20
      - series: 'up{job="amdgpu-k8s", node="a", endpoint="health"}'
        values: 0+0x20
      - series: 'up{job="other", node="b", endpoint="health"}'
        values: 0+0x20
    alert_rule_test:
      - alertname: AMDGPUFault
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, bdf: "0000:05:00.0", code: ecc}
            exp_annotations:
              summary: "GPU 0000:05:00.0 on a is withdrawn: ecc"
              description: "`amdgpuctl health` on the node gives the next step."
      - alertname: AMDGPUWarning
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, bdf: "0000:27:00.0", code: throttling}
            exp_annotations:
              summary: "GPU 0000:27:00.0 on a is in use, but reports throttling"
      - alertname: AMDGPUTelemetryHangs
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, bdf: "0000:05:00.0"}
            exp_annotations:
              summary: "Reads of GPU 0000:05:00.0 on a hang"
      - alertname: AMDGPUDevicesNotFound
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, code: no-driver}
            exp_annotations:
              summary: "a offers fewer devices than it has: no-driver"
      - alertname: AMDGPUKubeletNotListening
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, resource: amd.com/gpu}
            exp_annotations:
              summary: "The kubelet on a is not being told of amd.com/gpu"
              description: "The plugin's log names the cause, such as a second device plugin."
      - alertname: AMDGPUAllocationsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, resource: amd.com/gpu}
            exp_annotations:
              summary: "a refused amd.com/gpu to a pod that was scheduled there"
      - alertname: AMDGPUSliceEscaped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: train, kind: unhooked}
            exp_annotations:
              summary: "ml/train is outside its slice: unhooked"
      - alertname: AMDGPUPartitionFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, profile: cpx}
            exp_annotations:
              summary: "a could not take the profile cpx"
      - alertname: AMDGPUDriverReloadRequired
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "A memory mode on a waits for amdgpu to be reloaded"
      - alertname: AMDGPUVerdictsNotSaved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "a cannot store its GPU faults, and would forget them at a reboot"
      - alertname: AMDGPUServiceDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, endpoint: health}
            exp_annotations:
              summary: "health on a does not answer"
