name: watch
description: What `asv continuous` compares unless told otherwise. It must stay under ten minutes.
# One thread, since two meet noise that the yardstick does not follow.
overrides: {threads: 1, yardstick: true, min_samples: 9, min_seconds: 1.2, system.atoms: 96}
blocks:
  - axes:
      model: [tensornet_small, schnet_small, deepmd_small, mace_small, pme_small]
      strategy: [eager, custom_op]
      task: [train]
      system: [water]
  - axes: {model: [schnet_small], strategy: [compile], task: [train], system: [water]}
  - axes: {model: [deepmd_small], strategy: [functional], task: [stress], system: [water]}
