# Four GPUs. The plugin chooses the best-connected set that is free.
apiVersion: v1
kind: Pod
metadata:
  name: several-gpus
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [/opt/rocm/bin/rocminfo]
      resources:
        limits:
          amd.com/gpu: 4
