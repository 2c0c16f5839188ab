name: study
description: The matrix behind docs/study.md, at the reference sizes. `make study` runs it.
overrides: {repeats: 3, min_samples: 3, min_seconds: 0.5, system.atoms: 192}
blocks:
  # Every route, for training and for forces.
  - axes:
      task: [train, forces]
      model: &learned [mace, tensornet, schnet, deepmd]
      strategy:
        [eager, functional, compile, custom_op, custom_op_compile, tabulated, tabulated_compile, compile_naive]
      system: [water]
  # PME has no network to tabulate.
  - axes:
      task: [train, forces]
      model: [pme]
      strategy: [eager, functional, compile, custom_op, custom_op_compile, compile_naive]
      system: [water]
    overrides: &charges {system.atoms: 3000}

  # deepmd-kit's own models, and our DPA-3. It has two of its six layers, or each cell compiles for many minutes.
  - axes:
      model: [upstream_deepmd]
      strategy: &packaged [eager, makers_compile, compile]
      task: [train]
      system: [water]
  - axes: {model: [upstream_dpa3], strategy: *packaged, task: [train], system: [water]}
    overrides: &two_layers {model.layers: 2}
    expect:
      # Inductor reads a sum before its scatter has run; see _torch/repairs.py.
      - {when: {strategy: makers_compile}, status: wrong}
  - axes:
      model: [dpa3]
      strategy: [eager, compile, custom_op, custom_op_compile]
      task: [train]
      system: [water]
    overrides: *two_layers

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
  # A Hessian costs three products for each atom, so its box is small.
  - axes: {task: [hessian], model: [mace, tensornet, schnet, deepmd, pme], strategy: *both, system: [water]}
    overrides: {system.atoms: 12}

  # The whole step, with its neighbour list, and the integrator or the optimiser.
  - axes: {task: [md], model: *learned, strategy: *both, system: [water]}
    overrides: {task.steps: 20}
  - axes: {task: [md], model: [pme], strategy: *both, system: [water]}
    overrides: {system.atoms: 3000, task.steps: 20}
  - axes: {task: [train_loop], model: *learned, strategy: *both, system: [water]}
    overrides: {task.steps: 4, task.batch_size: 1}
  - axes: {task: [train_loop], model: [pme], strategy: *both, system: [water]}
    overrides: {system.atoms: 3000, task.steps: 4, task.batch_size: 1}
