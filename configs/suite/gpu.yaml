name: gpu
description: >-
  The five models on a CUDA device, and MACE on cuEquivariance and OpenEquivariance where
  `make peers ARGS=mace_cuda` has built them.
overrides: {target: cuda, system.atoms: 1536, min_seconds: 0.3}
expect:
  - {status: out_of_memory, optional: true}
blocks:
  - axes:
      model: &models [mace, tensornet, schnet, deepmd, pme]
      strategy: [eager, custom_op]
      task: [train]
      system: [water]
  - axes: {model: *models, strategy: [custom_op], task: [train], system: [water]}
    overrides: &graphs {target.graphs: true}
  - axes:
      model: [upstream_mace, upstream_mace_cue_cuda, upstream_mace_oeq]
      strategy: [eager]
      task: [train]
      system: [water]
  - axes: {model: [schnet], strategy: [compile, custom_op_compile], task: [train], system: [water]}
  - axes: {model: [schnet], strategy: [custom_op], task: [forces, stress, hvp, md], system: [water]}
