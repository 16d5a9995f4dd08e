about: MI300X in two modes, an MI210 and other vendors' displays
displays: [bmc, other]
gpus:
  - {model: mi300x, at: [05, 27], socket: 0, hive: a}
  - {model: mi300x, at: [85], socket: 1, hive: a, compute: CPX}
  - {model: mi210, at: [c3], socket: 1}
