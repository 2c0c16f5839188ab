name: launch
description: The packages' own trainers with and without `forcebench launch`. Needs `make peers`.
# Each has its default sizes and precision, and `dp` those of its example for water. A burst is a
# step. After each comes our own model, at the same sizes and on one such batch.
overrides: {min_seconds: 0}
blocks:
  - axes: {model: [upstream_mace], strategy: &both [eager, custom_op], task: [trainer], system: [alloys]}
    overrides: {dtype: float64, min_samples: 24}
  - axes: {model: [mace], strategy: [custom_op], task: [train], system: [alloys]}
    overrides: {dtype: float64, system.structures: 10}

  - axes: {model: [upstream_tensornet], strategy: *both, task: [trainer], system: [conformers]}
    overrides:
      <<: &sizes {model.channels: 256, model.layers: 6, model.radial_functions: 64}
      task.epochs: 1
      task.batch_size: 32
  - axes: {model: [tensornet], strategy: [custom_op], task: [train], system: [conformers]}
    overrides: {<<: *sizes, system.structures: 32}

  - axes: {model: [upstream_deepmd], strategy: *both, task: [trainer], system: [labelled_water]}
    overrides: {dtype: float64, task.epochs: 5, task.batch_size: 1, min_samples: 39}
  - axes: {model: [deepmd], strategy: [custom_op], task: [train], system: [labelled_water]}
    overrides: {dtype: float64, system.structures: 1}
