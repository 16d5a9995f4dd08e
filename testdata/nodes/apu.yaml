about: an APU with a 512 MiB carve-out and 120 GiB of shared memory, beside a discrete card
gpus:
  - {model: strix-halo, at: [c5]}
  - {model: rx7800xt, at: [03]}
