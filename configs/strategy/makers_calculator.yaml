# SevenNet's own ASE calculator.
name: makers_calculator
_target_: forcebench.integrations.sevennet.benchmark.OwnCalculator

expect:
  - {status: unsupported, optional: true, reason: serves only task=simulation}
