# One particular GPU. Take its id from the node's hami.io/node-amd-register annotation.
apiVersion: v1
kind: Pod
metadata:
  name: hami-uuid
  annotations:
    amd.com/use-gpu-uuid: 00ff74a1-0000-1000-8000-000000000000
spec:
  schedulerName: hami-scheduler
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/dev-ubuntu-24.04
      command: [/opt/rocm/bin/rocminfo]
      resources:
        limits:
          amd.com/gpu: 1
