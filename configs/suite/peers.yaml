name: peers
description: Our strategies beside the upstream packages, at the reference sizes. Needs `make peers`.
overrides: {repeats: 3, system.atoms: 192}
blocks:
  - axes:
      model: [mace, tensornet, schnet, deepmd]
      task: &tasks [forces, train]
      strategy: &ours [custom_op, custom_op_compile]
      system: [water]
  - axes:
      model: [upstream_mace, upstream_tensornet, upstream_schnet, upstream_deepmd]
      task: *tasks
      strategy: [eager]
      system: [water]
  - axes: {model: [pme], task: *tasks, strategy: *ours, system: [water]}
    overrides: {system.atoms: 3000}
  - axes: {model: [upstream_pme], task: *tasks, strategy: [eager], system: [water]}
    overrides: {system.atoms: 3000}

  # One process each, since these are slow and no target rests on them.
  - axes:
      model: [mace, tensornet, schnet, deepmd]
      task: *tasks
      strategy: [eager]
      system: [water]
    overrides: {repeats: 1}
  - axes: {model: [pme], task: *tasks, strategy: [eager], system: [water]}
    overrides: {repeats: 1, system.atoms: 3000}
  - axes: {model: [upstream_mace], task: *tasks, strategy: [makers_compile], system: [water]}
    overrides: {repeats: 1}
  - axes:
      model: [upstream_dpa3, upstream_mace_cue]
      task: [forces]
      strategy: [eager]
      system: [water]
    overrides: {repeats: 1}
