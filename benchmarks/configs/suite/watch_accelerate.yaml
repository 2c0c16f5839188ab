name: watch_accelerate
description: The part of `watch` that calls `forcebench.accelerate` itself, and needs no upstream package.
# Its code lies outside the package, so that every commit is given the same model.
overrides: {threads: 1, yardstick: true, min_samples: 12, min_seconds: 1.2, system.atoms: 96}
blocks:
  - axes: {model: [e3nn_potential], strategy: [accelerate_call], task: [train], system: [water]}
