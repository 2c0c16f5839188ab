name: pme
family: pme
_target_: forcebench.models.pme.PME
cutoff: 5.0
smearing: 1.1
nodes: 5
mesh_spacing: 0.5

expect:
  - {when: {system: file}, status: unsupported, reason: not a slab or a wire, optional: true}
