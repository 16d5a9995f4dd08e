about: a node without an AMD GPU
displays: [bmc]
gpus: []
