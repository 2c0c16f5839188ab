name: quick
description: Four small models by four strategies, for forces and training.
blocks:
  - axes:
      model: [tensornet_small, deepmd_small, mace_small, pme_small]
      task: [forces, train]
      strategy: [eager, functional, compile, custom_op]
      system: [water]
    overrides: {system.atoms: 192}
