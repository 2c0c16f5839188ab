name: stress
_target_: forcebench.tasks.stress.Stress
