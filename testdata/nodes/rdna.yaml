about: 3 Radeon cards of three generations, with no link between them; one sleeps
gpus:
  - {model: rx6900xt, at: [0c]}
  - {model: rx7800xt, at: [03], suspended: true}
  - {model: rx9070xt, at: [2f]}
