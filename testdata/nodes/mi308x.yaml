about: 4 MI308X in CPX (four partitions each), on a driver that spells them amdgpu_xcp.N
kernel: "6.12"
platform-prefix: amdgpu_xcp.
gpus:
  - {model: mi308x, at: [0a, 80, a4, c8], hive: a, compute: CPX}
