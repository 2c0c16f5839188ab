name: hessian
description: A whole Hessian beside mace-torch's own. Needs `make peers`, and about 40 minutes.
# The gate and the timing take eight Hessians, and one of the package's takes minutes.
overrides: {system.atoms: 96, min_samples: 1, min_seconds: 0, time_limit: 21600}
blocks:
  - axes: {model: [mace], strategy: [custom_op, tabulated], task: [hessian], system: [water]}
  # Its own fallback is its best: batches of rows grow past 24 GB on a warm heap, and spend their
  # time in page faults on the stock one.
  - axes: {model: [upstream_mace], strategy: [makers_hessian], task: [hessian], system: [water]}
    overrides: {strategy.by_rows: true}
