name: cuda
_target_: forcebench.targets.cuda.Cuda
tf32: false
graphs: false

expect:
  - {status: unavailable, reason: CUDA, optional: true}
