"""The gradients in tensors that a fused kernel never forms.

A backward pass leaves such a tensor out only if nothing can see its gradient, now or later.
"""

import weakref
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from forcebench._torch.batching import one_cotangent_at_a_time
from forcebench._torch.deferring import alias, pass_has_inputs, unintercepted
from forcebench._torch.dispatch import is_awaited
from forcebench.core.trees import leaves_of
from forcebench.models.equivariant.layout import Shape, join_blocks, split_blocks


class Skipped(Protocol):
    def needs_gradient(self) -> bool:
        """Asked by each backward pass that would leave it out."""


class Watch:
    """Of a tensor and its views. Once no code holds them, only a hook can see their gradient."""

    def __init__(self) -> None:
        self.references: list[weakref.ref[Any]] = []
        self.hooks: list[Sized] = []

    def alive(self) -> list[Any]:
        return [x for reference in self.references if (x := reference()) is not None]

    def needs_gradient(self) -> bool:
        # A pass with `create_graph` may itself be differentiated in them.
        may_ask = torch.is_grad_enabled() or pass_has_inputs()
        return any(self.hooks) or any(may_ask or x.retains_grad for x in self.alive())


class Recipe(NamedTuple):
    """The unfused computation. An input that has a recipe of its own holds no values."""

    function: Callable[..., Any]
    inputs: list[Tensor]
    sources: list["Recipe | None"]

    def arguments(self) -> list[Tensor]:
        arguments = list(map(alias, self.inputs))
        for argument, source in zip(arguments, self.sources, strict=True):
            if source is not None:
                argument.data = source.value()
        return arguments

    @torch.no_grad()
    def value(self) -> Tensor:
        return self.function(*self.arguments())


def joined(*blocks: Tensor) -> Tensor:
    return join_blocks(blocks)


def through(
    recipe: Recipe, results: Sequence[Tensor], skipped: Sequence[Skipped] | None = None
) -> Sequence[Tensor]:
    """The `results`, with the recipe's gradient. With their own, if no `skipped` needs one."""
    return _Through.apply(recipe, skipped, *results, *recipe.inputs)


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: Recipe, skipped: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = tensors[: len(tensors) - len(recipe.inputs)]
        ctx.skipped, ctx.shapes = skipped, [x.shape for x in results]
        # As a saved tensor, so that a backward pass frees it.
        vars(holder := torch.empty(0, device="cpu"))["recipe"] = recipe
        ctx.save_for_backward(holder)
        ctx.set_materialize_grads(False)
        return tuple(x.detach() for x in results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if (cotangents := _all_or_none(given, ctx.shapes)) is None:
            return (None,) * len(ctx.needs_input_grad)
        with unintercepted():
            if ctx.skipped is None or any(x.needs_gradient() for x in ctx.skipped):
                return None, None, *[None] * len(given), *_by_recipe(ctx, *cotangents)
        return None, None, *cotangents, *[None] * (len(ctx.next_functions) - len(given))


@one_cotangent_at_a_time
def _by_recipe(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
    recipe, wanted = ctx.saved_tensors[0].recipe, _awaited(ctx.next_functions[len(cotangents) :])
    if recipe.function is joined:  # the usual case, whose gradient needs no second run
        return tuple(split_blocks(cotangents[0], [Shape(*x.shape[1:]) for x in recipe.inputs]))
    with torch.enable_grad():
        inputs = recipe.arguments()
    gradients = _vjp(recipe.function, wanted, len(inputs), *inputs, *cotangents)
    return tuple(map(gradients.get, range(len(inputs))))


def vanishing(
    function: Callable[..., Any], watch: Skipped, shapes: Sequence[Any], *inputs: Tensor
) -> Sequence[Tensor]:
    """A function that is linear in its first input, which is zero.

    So are its derivatives in the other inputs. Only a gradient in the first has to be computed.
    """
    return _Vanishing.apply(function, watch, shapes, *inputs)


class _Vanishing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Any, watch: Any, shapes: Any, *inputs: Tensor) -> Any:
        ctx.function, ctx.watch, ctx.shapes = function, watch, shapes
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return tuple(inputs[0].new_zeros(()).expand(shape).detach() for shape in shapes)

    @staticmethod
    @one_cotangent_at_a_time
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs, gradients = ctx.saved_tensors, {}
        with unintercepted():
            if ctx.watch.needs_gradient() and (cotangents := _all_or_none(given, ctx.shapes)):
                wanted = _awaited(ctx.next_functions)
                vjp = partial(_vjp, ctx.function, wanted, len(inputs))
                if 0 in wanted:
                    gradients = vjp(*inputs, *cotangents)
                elif wanted and torch.is_grad_enabled():
                    shapes = [inputs[place].shape for place in wanted]
                    zeros = vanishing(vjp, ctx.watch, shapes, *inputs, *cotangents)
                    gradients = dict(zip(wanted, zeros, strict=True))
        return None, None, None, *map(gradients.get, range(len(inputs)))


def _all_or_none(cotangents: Sequence[Tensor | None], shapes: Any) -> list[Tensor] | None:
    """They are parts of one tensor in the plain model, where an unused part's gradient is zero."""
    if (like := next((x for x in cotangents if x is not None), None)) is None:
        return None
    pairs = zip(cotangents, shapes, strict=True)
    return [like.new_zeros(shape) if x is None else x for x, shape in pairs]


def _awaited(edges: Sequence[tuple[Any, int]]) -> list[int]:
    return [place for place, (node, _) in enumerate(edges) if is_awaited(node)]


def _vjp(function: Any, wanted: list[int], count: int, *tensors: Tensor) -> dict[int, Tensor]:
    """Of `count` inputs and then the cotangents."""
    if not wanted:
        return {}
    with torch.enable_grad():
        # Aliases, or a tensor that another was computed from would get that one's share too.
        inputs = list(map(alias, tensors[:count]))
        pairs = zip(leaves_of(Tensor, function(*inputs)), tensors[count:], strict=True)
    results, cotangents = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    chosen, differentiable = [inputs[place] for place in wanted], torch.is_grad_enabled()
    gradients = torch.autograd.grad(
        results, chosen, cotangents, create_graph=differentiable, materialize_grads=True
    )
    return dict(zip(wanted, gradients, strict=True))
