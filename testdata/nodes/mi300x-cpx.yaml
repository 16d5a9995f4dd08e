about: 8 MI300X in CPX on an older kernel that runs out of DRM minors, leaving 63 devices
kernel: "6.12"
drm-minors: 64
displays: [bmc]
gpus:
  - {model: mi300x, at: [05, 27, 47, 65], socket: 0, hive: a, compute: CPX, memory: NPS4}
  - {model: mi300x, at: [85, a7, c7, e5], socket: 1, hive: a, compute: CPX, memory: NPS4}
