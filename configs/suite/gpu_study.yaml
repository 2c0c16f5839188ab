name: gpu_study
description: >-
  Every family beside its peers at their best on a CUDA device, from 192 to 24,000 atoms. The peers
  need `make peers ARGS="mace_cuda torchmd deepmd"`.
overrides: {target: cuda, repeats: 3}
expect:
  - {status: out_of_memory, optional: true}
blocks:
  # The training step. The gate checks the larger sizes against the cell that they are tiled from.
  - axes:
      system.atoms: &sizes [1536, 192, 5184, 24000]
      model: &ours [mace, tensornet, schnet, deepmd, pme]
      strategy: [custom_op_compile]
      task: [train]
      system: [water]
    overrides: &graphs {target.graphs: true}
  - axes:
      system.atoms: *sizes
      model: &tables [mace, tensornet, schnet, deepmd]
      strategy: [tabulated_compile]
      task: [train]
      system: [water]
    overrides: *graphs
  - axes:
      system.atoms: *sizes
      model: &peers
        - upstream_mace_cue_cuda
        - upstream_mace_cue_unfused
        - upstream_mace_oeq
        - upstream_tensornet
        - upstream_schnet
        - upstream_deepmd
        - upstream_pme
      strategy: [eager]
      task: [train]
      system: [water]
  # The peers' own ways to compile, and MACE's kernels on our replayed graphs.
  - axes:
      system.atoms: *sizes
      model: [upstream_mace_cue_cuda, upstream_mace_cue_unfused, upstream_deepmd]
      strategy: [makers_compile]
      task: [train]
      system: [water]
    expect:
      - when: {model: [upstream_mace_cue_cuda, upstream_mace_cue_unfused]}
        status: wrong
        reason: forces
        optional: true
  - axes:
      system.atoms: [192, 1536]
      model: [upstream_mace_cue_cuda, upstream_mace_cue_unfused, upstream_mace_oeq]
      strategy: [eager]
      task: [train]
      system: [water]
    overrides: *graphs

  # What the graphs, the compiler and TF32 each bring.
  - axes:
      system.atoms: [192, 1536]
      model: *ours
      strategy: [custom_op, custom_op_compile]
      target.graphs: [false, true]
      task: [train]
      system: [water]
  - axes: {model: *ours, strategy: [custom_op_compile], task: [train], system: [water]}
    overrides: {system.atoms: 1536, target.graphs: true, target.tf32: true}
  - axes: {model: *peers, strategy: [eager], task: [train], system: [water]}
    overrides: {system.atoms: 1536, target.tf32: true}

  # The whole step, with its neighbour list and topology: changing batches, then dynamics.
  - axes: {model: *ours, strategy: [custom_op], task: [train_loop], system: [molecules]}
    overrides: {system.structures: 256, task.batch_size: 32, target.graphs: true}
  - axes: {model: *peers, strategy: [eager], task: [train_loop], system: [molecules]}
    overrides: {system.structures: 256, task.batch_size: 32}
  - axes: {system.atoms: *sizes, model: *tables, strategy: [tabulated], task: [md], system: [water]}
    overrides: *graphs
  - axes: {system.atoms: *sizes, model: [pme], strategy: [custom_op], task: [md], system: [water]}
    overrides: *graphs
  - axes: {system.atoms: *sizes, model: *peers, strategy: [eager], task: [md], system: [water]}
