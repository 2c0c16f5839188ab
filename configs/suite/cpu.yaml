name: cpu
description: SchNet's training step by instruction set and thread count.
blocks:
  - axes:
      model: [schnet]
      task: [train]
      system: [water]
      target.instruction_set: [none, avx2, avx512]
      threads: [1, 2]
      strategy: [eager, compile, custom_op]
    overrides: {system.atoms: 192}
