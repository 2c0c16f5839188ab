name: upstream_sevennet
family: sevennet
peer: pretrained
_target_: forcebench.models.upstream.sevennet.UpstreamSevenNet
pretrained: 7net-0
