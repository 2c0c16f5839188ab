name: cue
description: >-
  Compiled MACE with cuEquivariance, for which zero forces were reported, at a size that a CPU
  compiles. Needs `make peers`.
blocks:
  # The report's channels, cutoff and batch. Its l = 2 is in the `gpu` suite: on a CPU,
  # cuEquivariance unrolls every path, and Inductor takes minutes over a small part of them.
  - axes:
      model: [upstream_mace_cue]
      dtype: [float32, float64]
      strategy: [eager, makers_compile]
      task: [forces]
      system: [molecules]
    overrides: {model.max_l: 1, model.correlation: 2, model.cutoff: 6.0, system.structures: 32}
