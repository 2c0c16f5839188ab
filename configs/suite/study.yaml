name: study
description: The matrix behind docs/study.md, at the reference sizes. `make study` runs it.
overrides: {repeats: 3, min_samples: 3, min_seconds: 0.5, system.atoms: 192}
blocks:
  # Every route, for training and for forces.
  - axes:
      task: [train, forces]
      model: &learned [mace, tensornet, schnet, deepmd]
      strategy: &routes [eager, functional, compile, custom_op, custom_op_compile, compile_naive]
      system: [water]
  - axes: {task: [train, forces], model: [pme], strategy: *routes, system: [water]}
    overrides: &charges {system.atoms: 3000}

  # deepmd-kit's own models. DPA-3 has two of its six layers, or each cell compiles for many minutes.
  - axes:
      model: [upstream_deepmd]
      strategy: &packaged [eager, makers_compile, compile]
      task: [train]
      system: [water]
  - axes: {model: [upstream_dpa3], strategy: *packaged, task: [train], system: [water]}
    overrides: {model.layers: 2}
    expect:
      # Inductor reads a sum before its scatter has run; see _torch/repairs.py.
      - {when: {strategy: makers_compile}, status: wrong}

  # PME's cache gains less than processes differ, so it is timed against the yardstick.
  - axes:
      task: [forces, stress, train]
      strategy: &both [eager, custom_op]
      model: [pme, pme_cached]
      system: [water]
    overrides: {system.atoms: 3000, threads: 1, yardstick: true, min_seconds: 1.5}

  # One condition changed at a time, for the three families that the study's questions name.
  - axes: &varied_mace {model: [mace], strategy: *both, task: [train], system: [water]}
    overrides: &float64 {dtype: float64}
  - axes: *varied_mace
    overrides: &stock {allocator: stock}
  - axes: *varied_mace
    overrides: &one_thread {threads: 1}
  - axes: &varied_deepmd
      model: [deepmd]
      strategy: [eager, compile, custom_op]
      task: [train]
      system: [water]
    overrides: *float64
  - axes: *varied_deepmd
    overrides: *stock
  - axes: *varied_deepmd
    overrides: *one_thread
  # PME's single thread is above.
  - axes: &varied_pme {model: [pme], strategy: *both, task: [train], system: [water]}
    overrides: {system.atoms: 3000, dtype: float64}
  - axes: *varied_pme
    overrides: {system.atoms: 3000, allocator: stock}

  # The other derivatives.
  - axes: {task: [stress, hvp], model: *learned, strategy: *both, system: [water]}
  - axes: {task: [stress, hvp], model: [pme], strategy: *both, system: [water]}
    overrides: *charges
