about: 4 MI300A in TPX, one per socket and PCI domain
gpus:
  - {model: mi300a, at: ["0000:02:00.0"], socket: 0, hive: a, compute: TPX}
  - {model: mi300a, at: ["0001:02:00.0"], socket: 1, hive: a, compute: TPX}
  - {model: mi300a, at: ["0002:02:00.0"], socket: 2, hive: a, compute: TPX}
  - {model: mi300a, at: ["0003:02:00.0"], socket: 3, hive: a, compute: TPX}
