about: a guest with 2 MI300X virtual functions, which have no name and no serial
gpus:
  - {model: mi300x-vf, at: ["0002:00:00.0", "0003:00:00.0"]}
