about: 8 MI325X in DPX
gpus:
  - {model: mi325x, at: [05, 27, 47, 65], socket: 0, hive: a, compute: DPX, memory: NPS2}
  - {model: mi325x, at: [85, a7, c7, e5], socket: 1, hive: a, compute: DPX, memory: NPS2}
