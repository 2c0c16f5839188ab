"""Inductor's CPU backend reads a sum before it is there. Needs only torch and a C++ compiler.

The two results are fused into one loop, which then runs ahead of the `scatter_add`.
docs/pitfalls.md has the cause, and what it does to DPA-3's forces.
"""

import torch
from torch import Tensor


def layer(x: Tensor, rows: Tensor, index: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    product = x @ weight
    earlier = product.exp() * weight[1]
    sums = torch.zeros_like(x).scatter_add(0, index[:, None].expand(-1, 16), rows @ weight)
    return earlier, product + sums


def main() -> None:
    torch.set_num_threads(2)  # with one, Inductor writes the scatter as a loop of its own
    torch.manual_seed(0)
    x, rows, weight = (torch.randn(count, 16) / 4 for count in (7, 50, 16))
    inputs = x, rows, torch.randint(7, (50,)), weight
    _, found = torch.compile(layer)(*inputs)
    _, expected = layer(*inputs)
    for name, other in (("eager", expected), ("eager without the sum", x @ weight)):
        print(f"compiled differs from {name} by {(found - other).abs().max():.1e}")


if __name__ == "__main__":
    main()
