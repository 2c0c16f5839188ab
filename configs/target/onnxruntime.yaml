name: onnxruntime
_target_: forcebench.targets.onnxruntime.OnnxRuntime
static: false
neighbours: null

expect:
  - {when: {task: [train, hvp, hessian, train_loop]}, status: unsupported, reason: forwards only}
  - when:
      strategy: [auto, functional, compile, custom_op, custom_op_compile, tabulated,
        tabulated_compile, compile_naive, makers_compile]
    status: unsupported
    reason: strategy=eager
  - {status: unavailable, reason: pip install, optional: true}
  - {when: {dtype: float64}, status: unsupported, reason: no kernel, optional: true}
