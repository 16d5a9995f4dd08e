# Multiplies two matrices on the GPU, and fails if JAX finds none.
apiVersion: v1
kind: Pod
metadata:
  name: jax
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/jax
      command:
        - python3
        - -c
        - |
          import jax
          gpu = jax.devices("gpu")[0]
          x = jax.device_put(jax.numpy.ones((4096, 4096)), gpu)
          print(gpu.device_kind, (x @ x).sum())
      resources:
        limits:
          amd.com/gpu: 1
