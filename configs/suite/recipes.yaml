name: recipes
description: >-
  Which way of compiling works on which upstream package. A small system, for the verdicts rather
  than the times. Needs `make peers`.
overrides: {system.atoms: 24}
blocks:
  - axes:
      model: [upstream_tensornet, upstream_schnet, upstream_deepmd, upstream_mace, upstream_pme]
      task: &tasks [forces, train]
      strategy: &strategies [eager, compile_naive, makers_compile, compile]
      system: [water]
  # At their full sizes these two compile for many minutes in every cell.
  - axes: {model: [upstream_dpa3], task: *tasks, strategy: *strategies, system: [water]}
    overrides: {model.layers: 2}
    expect:
      # Inductor reads a sum before its scatter has run; see _torch/repairs.py.
      - {when: {strategy: makers_compile, task: train}, status: wrong}
      # Inductor's backward pass corrupts the heap; eager is right on the same inputs.
      - {when: {strategy: compile_naive, torch: "<2.12"}, status: error, reason: killed by signal}
  - axes: {model: [upstream_mace_cue], task: [forces], strategy: *strategies, system: [water]}
    overrides: &small {model.channels: 16, model.max_l: 2, model.correlation: 2}
    expect: &replaced_to
      # cuEquivariance replaces `to` on its tensors, and a trace would call the stock one.
      - {when: {strategy: compile}, status: unsupported, reason: an attribute of a tensor}
  # Its makers' recipe unrolls every path on a CPU, and has never finished compiling for training.
  - axes:
      model: [upstream_mace_cue]
      task: [train]
      strategy: [eager, compile_naive, compile]
      system: [water]
    overrides: *small
    expect: *replaced_to
