# Half of a GPU's VRAM, whatever its size. It needs a HAMi release later than 2.10.0.
apiVersion: v1
kind: Pod
metadata:
  name: hami-memory-percentage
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
          amd.com/gpumem-percentage: 50
          amd.com/gpucores: 50
