defaults:
  - trainer
  - _self_

name: trainer_lora
options: [--lora, "true"]
