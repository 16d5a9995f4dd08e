about: 8 MI355X in SPX, with 56 idle platform devices
displays: [bmc]
gpus:
  - {model: mi355x, at: [05, 15, 65, 75], socket: 0, hive: a}
  - {model: mi355x, at: [85, 95, e5, f5], socket: 1, hive: a}
