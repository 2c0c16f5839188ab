name: hessian
_target_: forcebench.tasks.hessian.Hessian
