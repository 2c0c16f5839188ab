name: peers
description: Our strategies beside the upstream packages, at the reference sizes. Needs `make peers`.
overrides: {repeats: 3, min_samples: 3}
blocks:
  # DPA-3 at its full size. `study` has the other families on water, with trained weights.
  - axes: {model: [dpa3], task: [train], strategy: [custom_op, custom_op_compile], system: [water]}
    overrides: &water {system.atoms: 192}
  - axes: {model: [upstream_dpa3], task: [train], strategy: [eager, custom_op], system: [water]}
    overrides: *water

  # `dp compress`. In float32 its kernel takes a neighbour whose weight rounds to zero for padding.
  - axes: {model: [upstream_deepmd], task: [forces], strategy: [makers_compress], system: [water]}
    overrides: *water
    expect: [{status: wrong, reason: forces}]
  - axes: {model: [deepmd], task: [forces], strategy: [custom_op_compile], system: [water]}
    overrides: &float64 {system.atoms: 192, dtype: float64}
  - axes: {model: [upstream_deepmd], task: [forces], strategy: [eager, makers_compress], system: [water]}
    overrides: *float64

  # Packages whose own forward runs, with and without our kernels in its e3nn modules.
  - axes:
      system.atoms: &both_sizes [81, 192]
      model: [upstream_sevennet, upstream_nequip]
      task: [train]
      strategy: [custom_op, tabulated, eager]
      system: [water]
  - axes:
      system.atoms: *both_sizes
      model: [upstream_nequip]
      task: [train]
      strategy: [makers_compile]
      system: [water]

  # A batch of molecules, and a crystal of eight elements.
  - axes:
      system: &others [molecules, crystal]
      task: &tasks [forces, train]
      model: &tables [mace, tensornet, schnet, deepmd]
      strategy: &uncompiled [custom_op, tabulated]
  - axes: {system: *others, task: *tasks, model: [pme], strategy: [custom_op]}
  - axes:
      system: *others
      task: *tasks
      model: [upstream_mace, upstream_tensornet, upstream_schnet, upstream_deepmd, upstream_pme]
      strategy: [eager]

  # The whole step: dynamics and a training loop, with their neighbour lists and topologies.
  - axes: {task: [md], model: *tables, strategy: &compiled [custom_op_compile, tabulated_compile], system: [water]}
    overrides: &dynamics {system.atoms: 192, task.steps: 20}
  - axes:
      task: [md]
      model: &packages [upstream_mace, upstream_tensornet, upstream_schnet, upstream_deepmd]
      strategy: [eager]
      system: [water]
    overrides: *dynamics
  - axes: {task: [train_loop], model: *tables, strategy: *compiled, system: [water]}
    overrides: &loop {system.atoms: 192, task.steps: 4, task.batch_size: 1}
  - axes: {task: [train_loop], model: *packages, strategy: [eager], system: [water]}
    overrides: *loop
  - axes: {task: [md], model: [pme], strategy: [custom_op_compile], system: [water]}
    overrides: &charge_dynamics {<<: *dynamics, system.atoms: 3000}
  - axes: {task: [md], model: [upstream_pme], strategy: [eager], system: [water]}
    overrides: *charge_dynamics
  - axes: {task: [train_loop], model: [pme], strategy: [custom_op_compile], system: [water]}
    overrides: &charge_loop {<<: *loop, system.atoms: 3000}
  - axes: {task: [train_loop], model: [upstream_pme], strategy: [eager], system: [water]}
    overrides: *charge_loop

  # SO(2) convolutions, in one process a cell, since a step takes seconds. The water is a supercell:
  # eSEN's float64 reference would need 30 GB on 192 atoms, and is tiled instead.
  - axes:
      model: &so2 [upstream_dpa4, upstream_esen]
      task: *tasks
      strategy: &modes [eager, auto, compile_naive, makers_compile]
      system: [water]
    overrides: &so2_small {repeats: 1, system.atoms: 27, system.repeat: [3, 1, 1]}
  - axes: {model: *so2, task: [md], strategy: *modes, system: [water]}
    overrides: {<<: *so2_small, task.steps: 4}
  - axes: {model: *so2, task: [train], strategy: [eager, auto], system: [water]}
    overrides: &so2_large {repeats: 1, system.atoms: 24, system.repeat: [2, 2, 2]}
  - axes: {model: [upstream_dpa4], task: [train], strategy: [makers_compile], system: [water]}
    overrides: *so2_large
