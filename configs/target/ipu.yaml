name: ipu
_target_: forcebench.targets.ipu.Ipu
neighbours: null

expect:
  - {when: {task: [train, hvp, hessian, train_loop]}, status: unsupported, reason: forwards only}
  - when:
      strategy: [auto, functional, compile, custom_op, custom_op_compile, tabulated,
        tabulated_compile, compile_naive, makers_compile]
    status: unsupported
    reason: strategy=eager
  - {when: {dtype: float64}, status: unsupported, reason: no float64}
  - {status: unavailable, reason: PopTorch, optional: true}
