name: file
_target_: forcebench.systems.file.file
path: ???
repeat: [1, 1, 1]
