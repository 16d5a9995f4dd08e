# Serves a small model from one QPX partition, a quarter of a GPU, on a node labelled
# dcm.amd.com/gpu-config-profile=qpx_nps1_all.
apiVersion: v1
kind: Pod
metadata:
  name: vllm-qpx
spec:
  nodeSelector:
    amd.com/gpu.compute-memory-partition: qpx_nps1
  containers:
    - name: main
      image: rocm/vllm
      command: [vllm, serve, Qwen/Qwen2.5-1.5B-Instruct, --port=8000, --max-model-len=8192]
      ports:
        - {name: http, containerPort: 8000}
      readinessProbe:
        httpGet: {path: /health, port: http}
      resources:
        limits:
          amd.com/gpu: 1
      volumeMounts:
        - {name: shared-memory, mountPath: /dev/shm}
  volumes:
    - name: shared-memory
      emptyDir: {medium: Memory, sizeLimit: 8Gi}
