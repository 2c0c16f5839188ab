name: gpu
description: >-
  Each package's own model on a CUDA device, with our kernels and with its fastest others. The peers
  need `make peers ARGS="mace_cuda torchmd deepmd"`.
overrides: {target: cuda, min_seconds: 0.3, min_samples: 10}
expect:
  - {status: out_of_memory, optional: true}
  # The small pack leaves Warp out, and TorchMD-Net does not import without it.
  - {status: unavailable, reason: warp cannot be imported, optional: true}
# In order of worth, since a run that is cut short keeps the records so far.
blocks:
  # Correctness: padded batches on replayed graphs.
  - axes: {model: [schnet_small], strategy: [auto], task: [train_loop], system: [molecules]}
    overrides: {target.graphs: true, task.steps: 12}

  # As under `accelerate`, a package's model replays CUDA graphs when it has our kernels.
  - axes: {model: [upstream_mace], strategy: [auto, eager], task: [train], system: [water]}
    overrides: &large {system.atoms: 1536}
  - axes:
      model: &kernels [upstream_mace_cue_cuda, upstream_mace_cue_unfused]
      strategy: [eager]
      task: [train]
      system: [water]
    overrides: *large
  - axes: {model: [upstream_mace], strategy: [auto], task: [train], system: [molecules]}
  - axes: {model: *kernels, strategy: [eager], task: [train], system: [molecules]}
  - axes:
      model: [upstream_tensornet, upstream_deepmd, upstream_schnet]
      strategy: [auto, eager]
      task: [train]
      system: [water]
    overrides: *large
  - axes: {model: [pme], strategy: [auto], task: [train], system: [water]}
    overrides: {<<: *large, target.graphs: true}
  - axes: {model: [upstream_pme], strategy: [eager], task: [train], system: [water]}
    overrides: *large

  # Dynamics on a table, and the workload on which zero forces were reported.
  - axes: {model: [schnet_small], strategy: [tabulated], task: [md], system: [water]}
    overrides: {target.graphs: true, task.steps: 20}
  - axes: {model: [upstream_mace_cue_cuda], strategy: [eager], task: [forces], system: [molecules]}
    overrides: &reported {model.hidden_l: 2, model.cutoff: 6.0, system.structures: 32}
  - axes:
      model: [upstream_mace_cue_cuda]
      strategy: [makers_compile]
      task: [forces]
      system: [molecules]
    overrides: *reported
    expect: [{status: wrong, reason: forces, optional: true}]
  - axes: {model: [upstream_mace_oeq], strategy: [eager], task: [train], system: [water]}
    overrides: *large
