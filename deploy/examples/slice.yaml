# A share of one GPU's CUs and VRAM under the stock scheduler: a quarter, with the chart's slices=4.
apiVersion: v1
kind: Pod
metadata:
  name: slice
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [sh, -c, "env | grep -E '^(HSA|HIP|ROCR)_'; /opt/rocm/bin/rocminfo"]
      resources:
        limits:
          amd.com/gpu-slice: 1
