# Multiplies two matrices on the GPU. PyTorch calls a ROCm device "cuda".
apiVersion: v1
kind: Pod
metadata:
  name: pytorch
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: rocm/pytorch
      command:
        - python3
        - -c
        - |
          import torch
          x = torch.rand(4096, 4096, device="cuda")
          print(torch.cuda.get_device_name(), (x @ x).sum().item())
      resources:
        limits:
          amd.com/gpu: 1
