name: crystal
_target_: forcebench.systems.crystal.crystal
atoms: 96
elements: 8
structures: 1
repeat: [1, 1, 1]
