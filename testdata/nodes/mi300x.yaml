about: 8 MI300X in SPX, in one hive
displays: [bmc]
gpus:
  - {model: mi300x, at: [05, 27, 47, 65], socket: 0, hive: a}
  - {model: mi300x, at: [85, a7, c7, e5], socket: 1, hive: a}
