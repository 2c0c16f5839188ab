name: file
_target_: forcebench.systems.file.file
path: ???
frames: null  # an index, a list or a slice; null is all
structures: null  # in the batch; null is every selected frame
repeat: [1, 1, 1]
# What a file may lack.
type_map: null
cell: null
pbc: null
format: null
# The labels' names, where the file's own leave a doubt.
energy_key: null
forces_key: null
stress_key: null
