name: pitfalls
description: Each known trap in its failing form, beside the form that works.
overrides: {min_seconds: 0.1}
blocks:
  # 1. Double backward under torch.compile, and Dynamo's limit on recompiles.
  - axes:
      model: &two [tensornet_small, deepmd_small]
      strategy: [compile_naive, compile]
      task: [train]
      system: [water]
    overrides: &small {system.atoms: 24}
  - axes: {model: *two, strategy: [compile_naive], task: [train], system: [water]}
    overrides: {system.atoms: 24, strategy.mode: reduce-overhead}
  - axes: {model: *two, strategy: [compile_naive], task: [train], system: [water]}
    overrides: {system.atoms: 24, strategy.dynamic: true}
    expect: [{status: error, reason: donated buffers}]
  - axes:
      model: [upstream_tensornet, upstream_deepmd]
      strategy: [compile_naive]
      task: [train]
      system: [water]
    overrides: *small
  # The limit is Dynamo's, so a backend without a C++ compiler meets it in a tenth of the time.
  - axes: {model: *two, strategy: [compile_naive], task: [screen], system: [molecules]}
    overrides: {strategy.dynamic: false, strategy.fullgraph: true, strategy.backend: aot_eager}
    expect: [{status: error, reason: recompile}]
  - axes: {model: *two, strategy: [compile], task: [screen], system: [molecules]}

  # 2. A custom op whose backward never runs.
  - axes: {model: [pitfall_mace_op], strategy: [eager, compile_naive], task: [forces], system: [water]}
    overrides: *small
    expect: [{when: {strategy: compile_naive}, status: wrong, reason: "forces: zero or missing"}]
  - axes:
      model: [pitfall_mace_op]
      strategy: [compile_naive, compile]
      task: [forces]
      system: [water]
    overrides: {system.atoms: 24, model.backward: true}

  # 3. PME's cached kernel. `custom_op` switches the faulty caches on.
  - axes: &cached {model: [pitfall_pme_cache], strategy: [custom_op], task: [forces, stress], system: [crystal]}
    overrides: *small
    expect: [{status: error, reason: backward through the graph a second time}]
  - axes: *cached
    overrides: {system.atoms: 24, model.retain_graph: true}
    expect: &stress [{when: {task: stress}, status: wrong, reason: stress}]
  - axes: *cached
    overrides: {system.atoms: 24, model.detach: true}
    expect: *stress
  - axes: {model: [pme_cached], strategy: [custom_op], task: [forces, stress], system: [crystal]}
    overrides: *small
  # The same on torch-pme's own calculator, and the cache that `accelerate` gives it.
  - axes: &real_cached
      model: [pitfall_torchpme_cache]
      strategy: [custom_op]
      task: [forces, stress]
      system: [crystal]
    overrides: *small
    expect: [{status: error, reason: backward through the graph a second time}]
  - axes: *real_cached
    overrides: {system.atoms: 24, model.retain_graph: true}
    expect: *stress
  - axes: *real_cached
    overrides: {system.atoms: 24, model.detach: true}
    expect: *stress
  - axes: {model: [upstream_pme], strategy: [cached_filter], task: [forces, stress], system: [crystal]}
    overrides: *small
  # Its gain is less than processes differ, so it is timed against the yardstick.
  - axes:
      model: [upstream_pme]
      model.interpolation: [lagrange, p3m]
      strategy: [eager, cached_filter]
      task: [forces]
      system: [water]
    overrides: {system.atoms: 192, threads: 1, yardstick: true, min_seconds: 0.7, repeats: 3}

  # 4. Traces, and derivatives that are cut off. The second-order faults leave the forces right.
  - axes: {model: [deepmd_small], strategy: [traced], task: [train], system: [water]}
    overrides: *small
    expect: &gradients [{when: {task: train}, status: wrong, reason: gradients}]
  - axes: {model: [deepmd_small], strategy: [traced], task: [train], system: [water]}
    overrides: {system.atoms: 24, strategy.strip_detach: true}
  - axes: {model: [pitfall_activation], strategy: [traced], task: [train], system: [water]}
    overrides: {system.atoms: 24, model.trap: fixed_point, strategy.strip_detach: true}
    expect: *gradients
  - axes: {model: [pitfall_activation], strategy: [compile], task: [train], system: [water]}
    overrides: {system.atoms: 24, model.trap: fixed_point}
  - axes: {model: [schnet_small], strategy: [traced], task: [forces], system: [water]}
    overrides: {system.atoms: 24, strategy.bake_shapes: true}
    expect: [{status: error, reason: size}]
  - axes: {model: [schnet_small], strategy: [traced], task: [forces], system: [water]}
    overrides: {system.atoms: 24, strategy.bake_weights: true}
    expect: [{status: wrong, reason: weight_update}]
  - axes: {model: [schnet_small], strategy: [traced], task: [forces], system: [water]}
    overrides: *small
  - axes: {model: [pitfall_activation], strategy: [custom_op], task: [train], system: [water]}
    overrides: *small
    expect: [{status: error, reason: once_differentiable}]
  - axes: {model: [pitfall_activation], strategy: [custom_op], task: [forces, train], system: [water]}
    overrides: {system.atoms: 24, model.trap: once_differentiable_last}
    expect: *gradients
  - axes: {model: [schnet_small], strategy: [custom_op], task: [train], system: [water]}
    overrides: *small
  - axes:
      model: [pitfall_activation]
      strategy: [forward_mode, eager]
      task: [forces]
      system: [water]
    overrides: {system.atoms: 24, model.trap: backward_only_op}
    expect: [{when: {strategy: forward_mode}, status: wrong, reason: forces}]
  - axes:
      model: [tensornet_small]
      strategy: [forward_mode, functional]
      task: [forces, train]
      system: [water]
    overrides: *small
    expect: [{when: {strategy: forward_mode, task: train}, status: wrong, reason: gradients}]
  - axes: {model: [pitfall_padding], strategy: [eager], task: [forces], system: [water]}
    overrides: *small
    expect: [{status: wrong, reason: forces by nan}]
  - axes: {model: [pitfall_padding], strategy: [eager], task: [forces], system: [water]}
    overrides: {system.atoms: 24, model.mask_first: true}

  # 5. Ops of the backward pass that an accelerator lacks.
  - axes: &lowered {model: [schnet_small], strategy: [like_poptorch], task: [forces], system: [water]}
    overrides: *small
    expect: [{status: unsupported, reason: index_add}]
  - axes: *lowered
    overrides: {system.atoms: 24, strategy.sums: index_put}
    expect: [{status: wrong}]
  - axes: *lowered
    overrides: {system.atoms: 24, strategy.sums: scatter_add}

  # 6. deepmd-kit's compiled DPA-3: the order of Inductor's loops, and where a step's time goes.
  - axes: {model: [upstream_dpa3], strategy: [makers_compile], task: [train], system: [water]}
    overrides: &dpa3 {system.atoms: 192, model.layers: 2, profile: true}
    expect: [{status: wrong, reason: forces}]
  - axes: {model: [upstream_dpa3], strategy: [makers_compile], task: [train], system: [water]}
    overrides: {<<: *dpa3, strategy.repaired: true}
  - axes: {model: [upstream_dpa3], strategy: [eager, compile], task: [train], system: [water]}
    overrides: *dpa3
