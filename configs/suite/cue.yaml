name: cue
description: >-
  The workload on which zero forces were reported for compiled MACE with cuEquivariance.
  Needs `make peers`.
blocks:
  # 128x0e+128x1o+128x2e at 6 Å, on a batch of 32. Small molecules keep it within a laptop's memory.
  - axes:
      model: [upstream_mace_cue]
      dtype: [float32, float64]
      strategy: [eager, makers_compile]
      task: [forces]
      system: [molecules]
    overrides: {model.hidden_l: 2, model.cutoff: 6.0, system.structures: 32}
