# mace-torch's own `get_hessian`. In any task but `hessian` it is `eager`.
name: makers_hessian
_target_: forcebench.integrations.mace.hessian.OwnHessian
by_rows: false

expect:
  - {status: unsupported, reason: only mace-torch, optional: true}
