name: conformers
_target_: forcebench.systems.labelled.conformers
structures: 200
molecule: trans-butane
repeat: [1, 1, 1]
