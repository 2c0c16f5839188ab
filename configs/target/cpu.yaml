name: cpu
_target_: forcebench.targets.cpu.Cpu
