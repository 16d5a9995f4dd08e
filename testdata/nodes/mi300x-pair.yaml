about: 2 MI300X in SPX, small enough for quick tests
gpus:
  - {model: mi300x, at: [05], socket: 0, hive: a}
  - {model: mi300x, at: [85], socket: 1, hive: a}
