about: 16 MI210 in four hives of four
gpus:
  - {model: mi210, at: [03, 13, 23, 33], socket: 0, hive: a}
  - {model: mi210, at: [43, 53, 63, 73], socket: 0, hive: b}
  - {model: mi210, at: [83, 93, a3, b3], socket: 1, hive: c}
  - {model: mi210, at: [c3, d3, e3, f3], socket: 1, hive: d}
