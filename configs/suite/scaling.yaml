name: scaling
description: Water from 24 to 24,000 atoms, and batches of 1 to 128 molecules.
expect:
  # How large a system fits depends on the machine.
  - {status: out_of_memory, optional: true}
blocks:
  - axes:
      model: [tensornet, schnet, deepmd, mace, pme]
      task: [forces, train]
      system: [water]
      system.atoms: [24, 192, 648]
      strategy: [eager, custom_op_compile]
  # 1,536, 5,184, 15,360 and 24,000 atoms: supercells, which the gate checks against their cell.
  - axes:
      model: [tensornet, schnet, deepmd, mace, pme]
      task: [forces, train]
      system: [water]
      system.repeat: [[2, 2, 2], [3, 3, 3], [4, 4, 5], [5, 5, 5]]
      strategy: [eager, custom_op_compile]
    overrides: {system.atoms: 192}
  - axes:
      model: [tensornet, schnet, deepmd, mace, pme]
      task: [forces, train]
      system: [molecules]
      system.structures: [1, 8, 32, 128]
      strategy: [eager, custom_op_compile]
