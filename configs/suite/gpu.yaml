name: gpu
description: >-
  A first look at a CUDA device: correctness, then each family's training step beside its fastest
  peer. The peers need `make peers ARGS="mace_cuda torchmd deepmd"`.
overrides: {target: cuda, min_seconds: 0.3, min_samples: 3}
expect:
  - {status: out_of_memory, optional: true}
blocks:
  # Correctness: the kernels alone, then padded batches and dynamics on replayed graphs.
  - axes: {model: [schnet_small, pme_small], strategy: [custom_op], task: [train], system: [water]}
  - axes: {model: [schnet_small], strategy: [custom_op], task: [train_loop], system: [molecules]}
    overrides: {target.graphs: true, task.steps: 12}
  - axes: {model: [schnet_small], strategy: [tabulated], task: [md], system: [water]}
    overrides: {target.graphs: true, task.steps: 20}
  # The workload on which zero forces were reported, with the makers' own torch.compile.
  - axes: {model: [upstream_mace_cue_cuda], strategy: [eager], task: [forces], system: [molecules]}
    overrides: &reported {model.hidden_l: 2, model.cutoff: 6.0, system.structures: 32}
  - axes:
      model: [upstream_mace_cue_cuda]
      strategy: [makers_compile]
      task: [forces]
      system: [molecules]
    overrides: *reported
    expect: [{status: wrong, reason: forces, optional: true}]

  # Each of our models, then its peers. A run that is cut short keeps the records so far.
  - axes: {model: [mace], strategy: [custom_op], task: [train], system: [water]}
    overrides: &ours {system.atoms: 1536, target.graphs: true}
  - axes:
      model: [upstream_mace_cue_cuda, upstream_mace_cue_unfused]
      strategy: [eager]
      task: [train]
      system: [water]
    overrides: &theirs {system.atoms: 1536}
  - axes: {model: [tensornet], strategy: [tabulated], task: [train], system: [water]}
    overrides: *ours
  - axes: {model: [upstream_tensornet], strategy: [eager], task: [train], system: [water]}
    overrides: *theirs
  - axes: {model: [deepmd, pme], strategy: [custom_op], task: [train], system: [water]}
    overrides: *ours
  - axes: {model: [upstream_deepmd, upstream_pme], strategy: [eager], task: [train], system: [water]}
    overrides: *theirs
  - axes: {model: [schnet_small], strategy: [custom_op_compile], task: [train], system: [water]}
    overrides: *ours
