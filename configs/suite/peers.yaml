name: peers
description: Our strategies beside the upstream packages, at the reference sizes. Needs `make peers`.
overrides: {repeats: 3}
blocks:
  - axes:
      model: [tensornet, schnet, deepmd, mace]
      task: [forces, train]
      strategy: [eager, compile, custom_op, custom_op_compile]
      system: [water]
    overrides: {system.atoms: 192}
  - axes:
      model:
        - upstream_tensornet
        - upstream_schnet
        - upstream_deepmd
        - upstream_dpa3
        - upstream_mace
        - upstream_mace_cue
      task: [forces, train]
      strategy: [eager, compile_naive, compile, makers_compile]
      system: [water]
    overrides: {system.atoms: 192}

  - axes:
      model: [pme]
      task: [forces, train]
      strategy: [eager, compile, custom_op, custom_op_compile]
      system: [water]
    overrides: {system.atoms: 3000}
  - axes:
      model: [upstream_pme]
      task: [forces, train]
      strategy: [eager, compile_naive, compile, makers_compile]
      system: [water]
    overrides: {system.atoms: 3000}

  - axes:
      model: [tensornet, schnet, deepmd, mace, pme]
      system: [molecules, crystal]
      task: [forces, train]
      strategy: [custom_op, custom_op_compile]
  - axes:
      model: [upstream_tensornet, upstream_schnet, upstream_deepmd, upstream_mace, upstream_pme]
      system: [molecules, crystal]
      task: [forces, train]
      strategy: [eager]
