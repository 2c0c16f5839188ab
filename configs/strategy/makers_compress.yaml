# deepmd-kit's se_e2_a after `dp compress`.
name: makers_compress
_target_: forcebench.integrations.deepmd.compressed.Compressed

expect:
  - {status: unsupported, reason: only deepmd-kit's se_e2_a, optional: true}
  - {when: {task: [train, hvp, hessian, train_loop]}, status: unsupported, reason: inference only}
