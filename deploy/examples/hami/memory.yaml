# 16 GiB of a GPU's VRAM, in MiB. Without amd.com/gpucores, HAMi books all of its CUs.
apiVersion: v1
kind: Pod
metadata:
  name: hami-memory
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
          amd.com/gpumem: 16384
          amd.com/gpucores: 10
