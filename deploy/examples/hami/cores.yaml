# A quarter of a GPU's CUs. Without amd.com/gpumem, HAMi books all of its VRAM.
apiVersion: v1
kind: Pod
metadata:
  name: hami-cores
spec:
  schedulerName: hami-scheduler
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [sh, -c, "env | grep -E '^(HSA|HIP|ROCR)_'; /opt/rocm/bin/rocminfo"]
      resources:
        limits:
          amd.com/gpu: 1
          amd.com/gpucores: 25
          amd.com/gpumem: 32768
