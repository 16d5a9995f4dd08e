# One GPU, for this pod alone.
apiVersion: v1
kind: Pod
metadata:
  name: whole-gpu
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [/opt/rocm/bin/rocminfo]
      resources:
        limits:
          amd.com/gpu: 1
