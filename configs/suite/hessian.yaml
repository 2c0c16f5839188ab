name: hessian
description: A whole Hessian beside mace-torch's own. Needs `make peers`, and about three hours.
# The gate and the timing take eight Hessians, and one of the package's takes up to 20 minutes.
overrides: {system.atoms: 96, min_samples: 1, min_seconds: 0, time_limit: 21600}
blocks:
  - axes:
      allocator: [warm, stock]
      model: [mace]
      strategy: [custom_op, tabulated]
      task: [hessian]
      system: [water]
  # On a warm heap its batches of rows grow past 24 GB, so there it takes its own fallback.
  - axes: &theirs {model: [upstream_mace], strategy: [makers_hessian], task: [hessian], system: [water]}
    overrides: {allocator: warm, strategy.by_rows: true}
  - axes: *theirs
    overrides: {allocator: stock}
