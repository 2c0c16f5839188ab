name: alloys
_target_: forcebench.systems.labelled.alloys
structures: 36
cells: [[1, 2, 2], [1, 2, 3], [2, 2, 2]]
repeat: [1, 1, 1]
