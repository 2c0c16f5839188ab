"""The first calls: whether the model runs at all, and at what precision it can be judged."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from forcebench._torch.tracing import dynamo_graphs
from forcebench.checking.caches import filled_caches
from forcebench.checking.evaluation import Raised, called, copied, noise, outputs_of
from forcebench.checking.judging import MOST_GRAPHS_FOR_SIZES, recompiles
from forcebench.checking.model_under_test import ModelUnderTest
from forcebench.checking.suspects import described, name_of
from forcebench.core.batch import Batch
from forcebench.core.declared import trainable
from forcebench.core.derivatives import checked_energy, strained
from forcebench.errors import InputError, Unsupported
from forcebench.verify.comparison import FORCE_LOSS, Quantities
from forcebench.verify.rounding import is_rougher_than_float64, roughness
from forcebench.verify.weights import copy_of, random_direction, stepped


def try_out(tested: ModelUnderTest, dtype: torch.dtype) -> None:
    """Sets the precision. A model that gives no energy is bad input, and not wrong."""
    ways = [(torch.float64, torch.float64)]
    if dtype in (tested.copies.dtype, torch.float32):
        ways.append((dtype, torch.float32))
    failures: list[BaseException] = []
    for frames in tested.probes.for_derivatives(tested.is_local).values():
        tested.ordinary = frames
        for tested.dtype, tested.precision in ways:
            batch = tested.batch(frames)
            try:
                result = _first_result(tested.model(), batch)
            except Exception as error:
                failures.append(error.__cause__ or error if tested.is_calculator else error)
                continue
            _read(tested, result, batch)
            _count_own_graphs(tested)
            tested.caches = filled_caches(tested.model, partial(_energy, batch))
            _measure(tested, dtype)
            return
    if isinstance(failure := failures[len(ways) - 1], InputError):
        raise failure
    raise InputError(
        f"the model does not run in {name_of(dtype)} on atomic numbers "
        f"{list(tested.probes.elements)}: {described(failure)}"
    ) from failure


def _first_result(model: nn.Module, batch: Batch) -> Any:
    positions, cell = (x.requires_grad_().clone() for x in (batch.positions, batch.cell))
    return called(model, batch.moved(positions, cell))


def _energy(batch: Batch, model: nn.Module) -> Tensor:
    result = _first_result(model, copied(batch))
    return result if isinstance(result, Tensor) else result["energy"]


def _read(tested: ModelUnderTest, result: object, batch: Batch) -> None:
    if isinstance(result, dict) and {"energy", "forces"} <= result.keys():
        for name, like in (("forces", batch.positions), ("stress", batch.cell)):
            found = result.get(name, like)
            if not isinstance(found, Tensor) or found.shape != like.shape:
                given = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
                raise InputError(
                    f"the model's {name} must be a tensor of shape {tuple(like.shape)}, not {given}"
                )
        tested.stress, result = "stress" in result, result["energy"]
    if not isinstance(result, Tensor):
        raise InputError("the model must return energies, or a dict of energy and forces")
    checked_energy(result, batch)
    skipped = tested.report.skipped
    if not tested.stress:
        skipped["stress"] = "the model differentiates itself and gives none"
    if tested.is_calculator:
        skipped |= dict.fromkeys((FORCE_LOSS, "hvp"), "a calculator gives no second derivative")
        return
    if not trainable(tested.model()):
        skipped[FORCE_LOSS] = "the model has no parameter to train"
    if not tested.takes_batches:
        skipped["hvp"] = "the model takes its positions as plain numbers"


def _count_own_graphs(tested: ModelUnderTest) -> None:
    """First of all, because at its limit `torch.compile` falls back to eager for good."""
    with suppress(Exception):  # the probes say what is wrong
        for size in range(2, MOST_GRAPHS_FOR_SIZES + 3):
            before = dynamo_graphs()
            tested.outputs(tested.ordinary[:1] * size)
            if dynamo_graphs() == before:
                return
        tested.report.findings.append(
            recompiles("batches of other sizes", MOST_GRAPHS_FOR_SIZES + 1)
        )


def _measure(tested: ModelUnderTest, dtype: torch.dtype) -> None:
    """A cast to float32 may raise nothing in float64. It is no fault in a float32 model."""
    rough = _roughness(tested)
    may_round = dtype == torch.float32 or tested.is_calculator
    if tested.precision == torch.float64 and may_round:
        if rough is not None and not is_rougher_than_float64(rough):
            return
        # A cast to fewer digits still is a fault, which float64 shows best.
        if rough is not None and tested.suspects().lowest.itemsize < torch.float32.itemsize:
            return
        tested.dtype, tested.precision = dtype, torch.float32
        if (rough := _roughness(tested)) is None:
            tested.dtype = tested.precision = torch.float64
    tested.roughness = rough or {}


def _roughness(tested: ModelUnderTest) -> dict[str, float] | None:
    """As positions, cell and weights all move. None if the model raises."""
    batch, model = tested.batch(tested.ordinary), tested.model()
    weights = copy_of(model, list(trainable(model)))
    direction = random_direction(weights, 0)

    def along(step: float) -> Quantities:
        positions = batch.positions + step * noise(batch.positions)
        moved = strained(batch, positions, step * noise(batch.cell) / 4)
        return outputs_of(tested.new(weights=stepped(weights, direction, step)), moved)

    with suppress(Raised, Unsupported), torch.no_grad():
        return roughness(along)
    return None
