name: cpu
_target_: forcebench.targets.cpu.Cpu
instruction_set: null  # avx512, avx2 or none; null is the processor's best

expect:
  - {status: unavailable, reason: instruction set, optional: true}
