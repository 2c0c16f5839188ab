name: molecules
_target_: forcebench.systems.molecules.molecules
structures: 32
repeat: [1, 1, 1]
