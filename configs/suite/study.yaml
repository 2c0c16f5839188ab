name: study
description: >-
  The matrix behind docs/study.md, on DFT data and trained weights. `make study` fetches the data,
  trains the weights and runs it.
overrides: {repeats: 3, min_samples: 5, min_seconds: 0.5}
blocks:
  # The headline: our fastest routes and each package's, on the same weights and on frames that no
  # training saw. They have more processes than the rest.
  - axes: {task: &tasks [train, forces], model: [mace], strategy: &best [custom_op_compile, tabulated_compile]}
    overrides: &mace_headline
      <<: &mace
        model.checkpoint: results/local/models/mace.model
        model.trust_checkpoint: true
        system: file
        system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/mlearn_si/test.extxyz
        system.frames: [0, 11, 15] # a vacancy, a hot crystal and the liquid
      repeats: 9
  - axes: {task: *tasks, model: [upstream_mace], strategy: [eager, makers_compile]}
    overrides: *mace_headline

  - axes: {task: *tasks, model: [tensornet], strategy: *best}
    overrides: &tensornet_headline
      <<: &tensornet
        model.checkpoint: results/local/models/tensornet.ckpt
        system: file
        system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/acac/test_MD_300K.xyz
        system.frames: "0:640:20"
      repeats: 9
  - axes: {task: *tasks, model: [upstream_tensornet], strategy: [eager]}
    overrides: *tensornet_headline
  - axes: {task: [forces], model: [upstream_tensornet], strategy: [makers_compile]}
    overrides: *tensornet_headline

  - axes: {task: *tasks, model: [schnet], strategy: *best}
    overrides: &schnet_headline
      <<: &schnet
        model.checkpoint: results/local/models/schnet.ckpt
        <<: &water
          system: file
          system.path: ${oc.env:FORCEBENCH_STRUCTURES,structures}/deepmd_water_dft/data_3
          system.frames: 0
      repeats: 9
  - axes: {task: *tasks, model: [upstream_schnet], strategy: [eager]}
    overrides: *schnet_headline
  - axes: {task: [forces], model: [upstream_schnet], strategy: [compile_naive]}
    overrides: *schnet_headline

  - axes: {task: *tasks, model: [deepmd], strategy: *best}
    overrides: &deepmd_headline
      <<: &deepmd {<<: *water, model.checkpoint: results/local/models/deepmd.pt}
      repeats: 9
  - axes: {task: *tasks, model: [upstream_deepmd], strategy: [eager]}
    overrides: *deepmd_headline

  # PME has no network to train or to tabulate.
  - axes: {task: *tasks, model: [pme], strategy: [custom_op_compile]}
    overrides: &pme_headline
      <<: &pme {<<: *water, system.repeat: [2, 2, 4]}
      repeats: 9
  - axes: {task: *tasks, model: [upstream_pme], strategy: [eager]}
    overrides: *pme_headline
  - axes: {task: [forces], model: [upstream_pme], strategy: [compile_naive]}
    overrides: *pme_headline

  # The packages' slower ways to compile, once each; `recipes` has those that fail.
  - axes: {task: [forces], model: [upstream_tensornet], strategy: [compile_naive]}
    overrides: {<<: [&once {repeats: 1}, *tensornet]}
  - axes: {task: *tasks, model: [upstream_deepmd], strategy: [makers_compile]}
    overrides: {<<: [*once, *deepmd]}
  - axes: {task: [forces], model: [upstream_deepmd], strategy: [compile_naive]}
    overrides: {<<: [*once, *deepmd]}

  # The packages' own models under `accelerate`.
  - {axes: {<<: &accelerated {task: [train], strategy: [auto]}, model: [upstream_mace]}, overrides: *mace}
  - {axes: {<<: *accelerated, model: [upstream_tensornet]}, overrides: *tensornet}
  - {axes: {<<: *accelerated, model: [upstream_schnet]}, overrides: *schnet}
  - {axes: {<<: *accelerated, model: [upstream_deepmd]}, overrides: *deepmd}

  # Every other route to a training step.
  - axes:
      <<: &routes {task: [train], strategy: [eager, functional, compile, custom_op, tabulated, compile_naive]}
      model: [mace]
    overrides: *mace
  - {axes: {<<: *routes, model: [tensornet]}, overrides: *tensornet}
  - {axes: {<<: *routes, model: [schnet]}, overrides: *schnet}
  - {axes: {<<: *routes, model: [deepmd]}, overrides: *deepmd}
  - axes: {task: [train], strategy: [eager, functional, compile, custom_op, compile_naive], model: [pme]}
    overrides: *pme

  # Dynamics at constant energy on the trained weights, beside the package's own.
  - axes: {task: [nve], model: [mace], strategy: [tabulated_compile]}
    overrides: &silicon {<<: [&nve {repeats: 1, task.steps: 250}, *mace], system.frames: 13, task.timestep: 2.0}
  - {axes: {task: [nve], model: [upstream_mace], strategy: [eager]}, overrides: *silicon}
  - axes: {task: [nve], model: [tensornet], strategy: [tabulated_compile]}
    overrides: &molecule {<<: [*nve, *tensornet], system.frames: 0, task.steps: 1000}
  - {axes: {task: [nve], model: [upstream_tensornet], strategy: [eager]}, overrides: *molecule}
  - {axes: {task: [nve], model: [schnet], strategy: [tabulated_compile]}, overrides: {<<: [*nve, *schnet]}}
  - {axes: {task: [nve], model: [upstream_schnet], strategy: [eager]}, overrides: {<<: [*nve, *schnet]}}

  # DPA-3 has random weights, and two of its six layers, or each cell compiles for many minutes.
  - axes: {task: [train], model: [upstream_dpa3], strategy: [eager, makers_compile, compile]}
    overrides: &dpa3 {<<: *water, model.layers: 2}
    expect:
      # Inductor reads a sum before its scatter has run; see _torch/repairs.py.
      - {when: {strategy: makers_compile}, status: wrong}
  - {axes: {task: [train], model: [dpa3], strategy: &both [eager, custom_op]}, overrides: *dpa3}

  # PME's cache gains less than processes differ, so it is timed against the yardstick.
  - axes: {task: [forces, stress], model: [pme, pme_cached], strategy: [custom_op]}
    overrides: {<<: *pme, threads: 1, yardstick: true, min_seconds: 1.5}

  # One condition changed at a time.
  - {axes: &varied_mace {task: [train], model: [mace], strategy: *both}, overrides: {<<: *mace, dtype: float64}}
  - {axes: *varied_mace, overrides: {<<: *mace, allocator: stock}}
  - {axes: *varied_mace, overrides: {<<: *mace, threads: 1}}
  - {axes: &varied_deepmd {task: [train], model: [deepmd], strategy: *both}, overrides: {<<: *deepmd, dtype: float64}}
  - {axes: *varied_deepmd, overrides: {<<: *deepmd, allocator: stock}}
  - {axes: *varied_deepmd, overrides: {<<: *deepmd, threads: 1}}

  # Forces by the routes that compile nothing, and the other derivatives, once each.
  - axes: {<<: &forces {task: [forces], strategy: [eager, custom_op, tabulated]}, model: [mace]}
    overrides: {<<: [*once, *mace]}
  - {axes: {<<: *forces, model: [tensornet]}, overrides: {<<: [*once, *tensornet]}}
  - {axes: {<<: *forces, model: [schnet]}, overrides: {<<: [*once, *schnet]}}
  - {axes: {<<: *forces, model: [deepmd]}, overrides: {<<: [*once, *deepmd]}}
  - {axes: {<<: &others {task: [stress, hvp], strategy: *both}, model: [mace]}, overrides: {<<: [*once, *mace]}}
  - {axes: {<<: *others, task: [hvp], model: [tensornet]}, overrides: {<<: [*once, *tensornet]}}
  - {axes: {<<: *others, model: [schnet]}, overrides: {<<: [*once, *schnet]}}
  - {axes: {<<: *others, model: [deepmd]}, overrides: {<<: [*once, *deepmd]}}
  - {axes: {<<: *others, task: [forces, stress, hvp], model: [pme]}, overrides: {<<: [*once, *pme]}}

  # A Hessian costs three products for each atom, so it gets a small box of generated water.
  - axes: {<<: &hessian {task: [hessian], strategy: *both, system: [water], system.atoms: [12]}, model: [pme]}
    overrides: *once
  - axes: {<<: *hessian, model: [schnet]}
    overrides: {<<: *once, model.checkpoint: results/local/models/schnet.ckpt}
  - axes: {<<: *hessian, model: [deepmd]}
    overrides: {<<: *once, model.checkpoint: results/local/models/deepmd.pt}
