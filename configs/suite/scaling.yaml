name: scaling
description: Water from 24 to 24,000 atoms, batches of 2 to 128 molecules, and sizes that change.
overrides: {min_samples: 2}
expect:
  # How large a system fits depends on the machine.
  - {status: out_of_memory, optional: true}
blocks:
  - axes:
      model: &models [tensornet, schnet, deepmd, mace, pme]
      task: &tasks [forces, train]
      system: [water]
      system.atoms: [24, 192]
      strategy: [custom_op_compile]
  # 1,536, 15,360 and 24,000 atoms: supercells, which the gate checks against their cell.
  - axes:
      model: *models
      task: *tasks
      system: [water]
      system.repeat: [[2, 2, 2], [4, 4, 5]]
      strategy: [custom_op_compile]
    overrides: {system.atoms: 192}
  # A whole process within 16 GB.
  - axes: {model: [tensornet], task: [train], system: [water], strategy: [tabulated_compile]}
    overrides: {system.atoms: 192, system.repeat: [4, 4, 5], memory_limit: 16}
  - axes: {model: *models, task: [forces], system: [water], strategy: [custom_op_compile]}
    overrides: {system.atoms: 192, system.repeat: [5, 5, 5]}
  - axes:
      model: *models
      task: [train]
      system: [molecules]
      system.structures: [2, 16, 128]
      strategy: [custom_op]
  - axes: {model: *models, task: [md], system: [water], strategy: [custom_op_compile]}
    overrides: {system.atoms: 192, task.steps: 40}
  - axes: {model: *models, task: [train_loop], system: [molecules], strategy: [custom_op_compile]}
