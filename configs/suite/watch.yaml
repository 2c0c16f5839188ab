name: watch
description: What `asv continuous` compares unless told otherwise. It must stay under 15 minutes.
# One thread, since two meet noise that the yardstick does not follow.
overrides: {threads: 1, yardstick: true, min_samples: 12, min_seconds: 1.2, system.atoms: 96}
blocks:
  - axes:
      model: [tensornet_small, schnet_small, deepmd_small, mace_small, pme_small]
      strategy: [eager, custom_op]
      task: [train]
      system: [water]
  - axes: {model: [schnet_small], strategy: [compile], task: [train], system: [water]}
  - axes: {model: [deepmd_small], strategy: [functional], task: [stress], system: [water]}
  - axes: {model: [mace_small, deepmd_small], strategy: [tabulated], task: [train], system: [water]}
  # A package's own model under `accelerate`; `unavailable` before `make peers`.
  # benchmarks/configs holds a cell of `accelerate` that needs no package.
  - axes: {model: [upstream_mace], strategy: [custom_op], task: [train], system: [water]}
    overrides: {model.channels: 16, model.max_l: 2, model.correlation: 2, model.radial_hidden: [16]}
  - axes: {model: [upstream_schnet], strategy: [tabulated], task: [train], system: [water]}
    overrides: {model.channels: 32, model.layers: 2}
