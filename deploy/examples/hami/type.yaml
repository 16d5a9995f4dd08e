# Only a GPU whose name contains one of these words.
apiVersion: v1
kind: Pod
metadata:
  name: hami-type
  annotations:
    amd.com/use-gputype: MI300X,MI325X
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
