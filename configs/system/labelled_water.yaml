name: labelled_water
_target_: forcebench.systems.labelled.labelled_water
atoms: 192
structures: 8
repeat: [1, 1, 1]
