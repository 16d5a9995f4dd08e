# One partition of a GPU in CPX mode, on a node labelled dcm.amd.com/gpu-config-profile=cpx_nps1_all.
# With plugin.settings.resource-naming-strategy=mixed, ask for amd.com/cpx_nps1 and drop the selector.
apiVersion: v1
kind: Pod
metadata:
  name: partition
spec:
  nodeSelector:
    amd.com/gpu.compute-memory-partition: cpx_nps1
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [/opt/rocm/bin/rocminfo]
      resources:
        limits:
          amd.com/gpu: 1
