name: water
_target_: forcebench.systems.water.water
atoms: 192
structures: 1
repeat: [1, 1, 1]
