name: dynamics
description: A simulation's step beside Symmetrix-XL, SevenNet and OpenMM, and in LAMMPS. Needs `make peers`.
# Supercells of one small cell, which is all that the reference has to compute.
overrides: {system.atoms: 24, allocator: stock, min_samples: 3, min_seconds: 0.6, memory_limit: 4}
blocks:
  - axes: &mace
      model: [upstream_mace_simulated]
      task: [simulation]
      system: [water]
      system.repeat: [[2, 2, 2], [4, 4, 4], [8, 8, 8]]
      strategy: [auto, symmetrix]
  - axes: {<<: *mace, system.repeat: [[21, 20, 20]], strategy: [auto]}
    overrides: {memory_limit: 8, min_samples: 1, min_seconds: 0}
  - axes: &medium {<<: *mace, system.repeat: [[4, 4, 4]]}
    overrides: {dtype: float64}
  - axes: *medium
    overrides: {model.foundation: true}
  - axes: {<<: *medium, model: [upstream_sevennet], strategy: [auto, makers_calculator]}
    overrides: {memory_limit: 14, min_samples: 2}
  - axes: {<<: *mace, model: [pme_simulated], system.repeat: [[2, 2, 2], [4, 4, 4]], strategy: [auto, openmm]}
    overrides:
      system.atoms: 375
      task.stress: false
      task.force_error: 5.0e-5
      task.converged: {cutoff: 9.0, smearing: 1.2, nodes: 10, mesh_spacing: 0.25}
  - axes: {<<: *mace, system.repeat: [[6, 6, 6]], strategy: [lammps], strategy.ranks: [1, 2]}
    overrides: {threads: 1, min_samples: 5}
