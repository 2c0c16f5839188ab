name: aoti
_target_: forcebench.targets.aoti.Aoti
static: false
neighbours: null

expect:
  - {when: {task: [train, hvp, hessian, train_loop]}, status: unsupported, reason: forwards only}
  - when:
      strategy: [auto, functional, compile, custom_op, custom_op_compile, tabulated,
        tabulated_compile, compile_naive, makers_compile]
    status: unsupported
    reason: strategy=eager
