name: convergence
description: A small MACE trained to convergence under eager and tabulated, with three seeds.
# A burst is an epoch.
overrides: {system.structures: 128, system.cells: [[2, 1, 1]], min_samples: 60, min_seconds: 0}
blocks:
  - axes:
      seed: [0, 1, 2]
      model: [alloy_mace]
      strategy: [eager, tabulated]
      task: [fit]
      system: [alloys]
