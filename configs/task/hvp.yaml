name: hvp
_target_: forcebench.tasks.hvp.HessianVector
