# What `forcebench fetch` gets: each file by its name here, with its SHA-256.
acac:
  about: acetylacetone at 300 K with PBE+D3 labels, by Batatia, Batzner, Kovacs and others
  licence: MIT
  repository: davkovacs/BOTNet-datasets
  commit: 29e6d467317e4b5967b7ea5cbee54de953fa0d45
  path: dataset_acac
  files:
    isolated_atoms.xyz: b74f321b453374621b447d65c60979f70df1b7182c8ee0215388b2c574f33823
    test_MD_300K.xyz: 2291f3186a3cc6a5e05e92952c84a9237ca53f862d78fd3316a769360719ec43
    train_300K.xyz: 8f5706d6902360555a5be59395612d2afc3489a75688388a58e7275fdad68af3
mlearn_si:
  about: silicon with DFT labels, by Zuo, Chen, Ong and others
  licence: BSD-3-Clause
  repository: materialsvirtuallab/mlearn
  commit: 10c427a5480c6281c15c64efaf869b03be04818f
  path: data/Si
  from_json: {train.extxyz: training.json, test.extxyz: test.json}
  files:
    test.extxyz: fb26b483e34fea25cdd1c18c9eb7d3186bd5e438edb20711cb355d0acff0481c
    train.extxyz: 536a61e8137c4f65b31912197e5385353e8213aebb48b831082957563744c0ab
deepmd_water_dft:
  about: liquid water with first-principles labels, by DeePMD-kit's authors
  licence: LGPL-3.0
  repository: deepmodeling/deepmd-kit
  commit: bc902daf747d93c5d7314338d287fd2dd0a7e32c
  path: examples/water/data
  files:
    data_0/set.000/box.npy: 88376dc931e272a3569cabcab0f1ee4320168c73ee183ae60f7086b473fc719d
    data_0/set.000/coord.npy: 58554d0ef240b54a242a8163e112d673872f5be5198c86c4eb8d5f39602ff645
    data_0/set.000/energy.npy: 920c4628018c12a4d38c22aef7f41ca483a02747319a42dd4e4f703e2a9f70c8
    data_0/set.000/force.npy: fae9be94125902c089720416a4cea521380a415709ead1f9134b7f64f46f1e58
    data_0/type.raw: c0287bfae960bdddafa96841b59c29ac9b7548ddac0b5bebd30fb502563d0507
    data_0/type_map.raw: 2af2202bdb95741681b308b05c1dae7837141fe32b10d14db2a4c0ea9103e55b
    data_1/set.000/box.npy: 88376dc931e272a3569cabcab0f1ee4320168c73ee183ae60f7086b473fc719d
    data_1/set.000/coord.npy: b9cf07c179a0f975a3b8607f439602e9a78b9bec3b02aa8afe812d716563f380
    data_1/set.000/energy.npy: d3b407e3b67f953fe496a62e1f7dc84d07a8bfcfb748bfaafbca435809012b93
    data_1/set.000/force.npy: 7a3099c380a57379574e5b854f43589e736b785d6f747c68d093a45b3f85b542
    data_1/set.001/box.npy: 88376dc931e272a3569cabcab0f1ee4320168c73ee183ae60f7086b473fc719d
    data_1/set.001/coord.npy: f4581f0f4aedb910b8580157a9dca622c5cd3b71428f5924bdeed0192ab50dd2
    data_1/set.001/energy.npy: d4634357a81940e5aca110cd5285b3b72503f4ae13bbfffbe5791c145748a4bf
    data_1/set.001/force.npy: 19313e524e1900eaf721ec7be9f2a48b854301aefc884f6ca4815824aa4b6a77
    data_1/type.raw: c0287bfae960bdddafa96841b59c29ac9b7548ddac0b5bebd30fb502563d0507
    data_1/type_map.raw: 2af2202bdb95741681b308b05c1dae7837141fe32b10d14db2a4c0ea9103e55b
    data_3/set.000/box.npy: 88376dc931e272a3569cabcab0f1ee4320168c73ee183ae60f7086b473fc719d
    data_3/set.000/coord.npy: f9169bb378e0a4641c65171ccedd47d7b3ac115bc8e1ac8c72be1ce81959e793
    data_3/set.000/energy.npy: 8e7289bd03566f737f998e26fcdc3e838482e7bb80356939567b3a920d23f1c8
    data_3/set.000/force.npy: 7abe876297cd5c989289760435c2258c3ad7be94bb6ed40640efbefb55b76a68
    data_3/type.raw: c0287bfae960bdddafa96841b59c29ac9b7548ddac0b5bebd30fb502563d0507
    data_3/type_map.raw: 2af2202bdb95741681b308b05c1dae7837141fe32b10d14db2a4c0ea9103e55b
