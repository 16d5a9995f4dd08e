about: 8 MI210 in two hives of four, probed out of bus order
kernel: "6.12"
gpus:
  - {model: mi210, at: [63, 43, 03, 26], socket: 0, hive: a}
  - {model: mi210, at: [e3, c3, 83, a3], socket: 1, hive: b}
