name: upstream_sevennet
family: sevennet
peer: pretrained
_target_: forcebench.integrations.sevennet.benchmark.UpstreamSevenNet
pretrained: 7net-0
