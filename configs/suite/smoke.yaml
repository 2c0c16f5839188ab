name: smoke
description: Five small cells that touch autograd, the native kernels and Inductor once.
blocks:
  - axes:
      model: [schnet_small]
      strategy: [eager, custom_op]
      task: [forces, train]
      system: [water]
    overrides: {system.atoms: 48}
  - axes:
      model: [schnet_small]
      strategy: [compile]
      task: [forces]
      system: [water]
    overrides: {system.atoms: 48}
