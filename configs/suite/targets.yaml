name: targets
description: Forces from an exported graph on AOTInductor and ONNX Runtime, beside PyTorch's own.
overrides: {min_samples: 3}
blocks:
  - axes:
      model: &models [schnet, tensornet, deepmd, mace, pme]
      system.atoms: &sizes [192, 1536]
      target: [cpu, aoti, onnxruntime]
      strategy: [eager]
      task: [forces]
      system: [water]
  - axes:
      model: *models
      system.atoms: *sizes
      target: [cpu]
      strategy: [custom_op]
      task: [forces]
      system: [water]
  - axes:
      model: [schnet]
      target: [aoti, onnxruntime]
      strategy: [eager]
      task: [md]
      system: [water]
    overrides: {system.atoms: 192, target.static: true, task.steps: 40}
  - axes: {model: [schnet], target: [ipu], strategy: [eager], task: [forces], system: [water]}
    overrides: {system.atoms: 192}
