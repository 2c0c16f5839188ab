import torch
from torch._inductor import config

from forcebench._torch.repairs import reads_after_writes


def reads_a_scatter_beside_an_earlier_loop(x, rows, index, weight):
    product = x @ weight
    earlier = product.exp() * weight[1]
    sums = torch.zeros_like(x).scatter_add(0, index[:, None].expand(-1, 16), rows @ weight)
    return earlier, (product + sums).sigmoid()


def test_a_fused_loop_waits_for_the_scatter_that_it_reads():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x, rows, weight = (torch.randn(count, 16) / 4 for count in (7, 50, 16))
        inputs = x, rows, torch.randint(7, (50,)), weight
    function = reads_a_scatter_beside_an_earlier_loop
    # With several threads Inductor leaves the scatter to ATen, in place.
    with config.patch({"fx_graph_cache": False, "cpp.dynamic_threads": True}), reads_after_writes():
        found = torch.compile(function)(*inputs)
    torch.testing.assert_close(found, function(*inputs))
