name: launch
description: The packages' own trainers with and without `forcebench launch`. Needs `make peers`.
# Each has its default sizes and precision, and `dp` those of its example for water. A burst is a
# step. On the `stock` heap neither side is given a setting, and on the `warm` one both have the same.
# The DFT data are those of docs/structures.md.
overrides: {min_seconds: 0, min_samples: 3}
blocks:
  - axes: &mace
      model: [upstream_mace]
      task: [trainer]
      <<: &sides {system: [file], allocator: [stock, warm], strategy: [eager, auto]}
    overrides:
      <<: &acac
        system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/acac/train_300K.xyz
        dtype: float64
        task.batch_size: 5
      system.structures: 100
      task.epochs: 12
      min_samples: 24

  - axes: {model: [upstream_tensornet], task: [trainer], <<: *sides}
    overrides:
      <<: *acac
      dtype: float32
      model.channels: 256
      model.layers: 6
      model.radial_functions: 64
      task.epochs: 2
      task.batch_size: 32
      min_samples: 12

  - axes: {model: [upstream_deepmd], task: [trainer], <<: *sides}
    overrides:
      system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/deepmd_water_dft/data_1
      system.structures: 111 # of which 11 are held out
      dtype: float64
      task.epochs: 3
      task.batch_size: 1
      min_samples: 24

  # One epoch each, long enough that TorchScript's four slow first steps do not set the median.
  - axes: {<<: *mace, task: [trainer_lora, trainer_nonlinear]}
    overrides: {<<: *acac, system.structures: 100, task.epochs: 1, min_samples: 17}

  - axes: {model: [upstream_sevennet, upstream_nequip], task: [trainer], <<: *sides}
    overrides:
      system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/mlearn_si/train.extxyz
      system.structures: 53
      task.epochs: 3
      task.batch_size: 4
      min_samples: 11
