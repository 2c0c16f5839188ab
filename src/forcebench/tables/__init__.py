"""Tables of a model's functions of one distance, fitted inside the step.

A model takes part through its methods. `radial_functions(distances, kinds)` gives tensors with one
row for each distance, or a pair of such a tensor and a matrix that is yet to multiply it.
`radial_kinds(topology)`, if it has one, numbers the pairs whose functions differ.
`radial_variable(distances)`, if it has one, is what its table is of, between zero and the cutoff.
"""
