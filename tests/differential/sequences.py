"""One seed: a model, changes to it and calls, given to the plain and to the accelerated model.

A subject is a module beside this one, named `drawn_NAME`. It has:

- `architectures`: by name, functions that build a model from a dtype;
- `BY_MODULE`: whether the modules around an unknown one are still replaced;
- `CHANGES`: its own, besides those of `changes.py`;
- `draw_call(rng, usual)`: a `Call`. A `usual` one is plain enough for the first check.
"""

import contextlib
import io
import random
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple
from unittest.mock import patch

import changes
import torch
from torch.utils.checkpoint import checkpoint

import forcebench
from forcebench.kernels import cpu
from forcebench.verify import tolerances
from forcebench.verify.comparison import relative_errors

STEPS = 24
STEPS_ON_AN_UNKNOWN_MODEL = 5  # which should soon all be the package's own


class Call(NamedTuple):
    name: str
    run: Callable  # (model, dtype) -> the outputs, and the tensors to differentiate in
    served: bool = True  # whether our kernels must run
    with_grad: bool = True


class Disagreement(AssertionError):
    pass


@cache
def built(subject, architecture, dtype):
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    return subject.architectures[architecture](dtype)


def run_seed(subject, seed):
    """How many calls were compared, and how many of them had to run on our kernels."""
    rng, default, story = random.Random(seed), torch.get_default_dtype(), []
    try:
        with contextlib.redirect_stderr(printed := io.StringIO()), torch.random.fork_rng([]):
            return _run(subject, rng, story)
    except Exception as error:
        said = [line for line in printed.getvalue().splitlines() if line.startswith("forcebench")]
        raise Disagreement("\n  ".join([f"seed {seed}: {error!r}", *story, *said])) from error
    finally:
        torch.set_default_dtype(default)


def _run(subject, rng, story):
    architecture = rng.choice(sorted(subject.architectures))
    dtype = rng.choice(getattr(subject, "DTYPES", [torch.float64] * 2 + [torch.float32]))
    strategy = rng.choice(["auto", "tabulated"]) if dtype == torch.float32 else "auto"
    story.append(f"{architecture} in {dtype} under {strategy}")
    plain, fast = (deepcopy(built(subject, architecture, dtype)) for _ in range(2))
    forcebench.accelerate(fast, strategy)
    known, is_new, compared, served = True, True, 0, 0
    steps = STEPS
    while (steps := steps - 1) >= 0:
        torch.set_default_dtype(dtype)
        if rng.random() < 0.2:
            name, change = rng.choice(sorted((changes.CHANGES | subject.CHANGES).items()))
            if change.converts and not getattr(subject, "CONVERTS", True):
                continue
            seed = rng.getrandbits(32)
            notes = [change.apply(model, random.Random(seed)) for model in (plain, fast)]
            if change.copies:
                plain, fast = notes[0], forcebench.accelerate(notes[1], strategy)
            dtype = notes[0] if change.converts else dtype
            story.append(name + (f": {notes[0]}" if isinstance(notes[0], str) else ""))
            known &= change.known or (subject.BY_MODULE and change.local)
            is_new, steps = True, steps if known else min(steps, STEPS_ON_AN_UNKNOWN_MODEL)
            continue
        call, seed = subject.draw_call(rng, is_new), 2 * rng.getrandbits(30) + (not is_new)
        if rng.random() < 0.1:
            checkpointed = partial(checkpoint, call.run, use_reentrant=False)
            call = call._replace(name=f"{call.name}, in a checkpoint", run=checkpointed)
        story.append(call.name)
        if (launches := _compare(plain, fast, call, dtype, seed, story)) is None:
            continue
        if known and call.served and not launches:
            raise AssertionError("none of our kernels ran")
        is_new, compared, served = False, compared + 1, served + (known and call.served)
        if rng.random() < 0.5:
            story.append("an optimiser's step")
            _step(plain, fast)
    return compared, served


def _compare(plain, fast, call, dtype, seed, story):
    """The kernels that ran for the call. None if the plain model refuses it."""
    for differentiate in (True, False):
        with contextlib.suppress(Exception):
            expected, _ = _results(plain, call, dtype, seed, differentiate)
            break
    else:
        story[-1] += ", which the plain model refuses"
        return None
    found, launches = _results(fast, call, dtype, seed, differentiate)
    assert_same(found, expected, dtype)
    return launches


def _results(model, call, dtype, seed, differentiate):
    torch.manual_seed(seed)
    model.zero_grad()
    # Warmed-up TorchScript would fuse, which takes long to compile.
    with (
        patch.object(cpu, "launch", wraps=cpu.launch) as launch,
        torch.jit.optimized_execution(False),
    ):
        with torch.set_grad_enabled(call.with_grad):
            outputs, variables = call.run(model, dtype)
        results = {name: x for name, x in outputs.items() if x is not None}
        results["the next random number"] = torch.rand(1)
        in_call = launch.call_count
        gradients = _gradients(model, results, variables, seed) if differentiate else {}
        launches = launch.call_count
        launch.reset_mock()
    # Inside the call a check may run them too, so a gradient in every weight is the better sign.
    is_whole = gradients.pop("is whole", False)
    return results | gradients, launches - in_call if is_whole else launches


def _gradients(model, outputs, variables, seed):
    """Of a random loss on some of the outputs, in one of the ways that autograd offers."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    names = sorted(k for k, x in outputs.items() if x.requires_grad and x.is_floating_point())
    if not names:
        return {}
    chosen = names if rng.random() < 0.5 else rng.sample(names, rng.randint(1, len(names)))
    terms = (outputs[name][outputs[name].isfinite()] for name in chosen)
    loss = sum((x * torch.randn(x.shape, generator=generator).to(x)).sum() for x in terms)
    weights = {f"gradients/{k}": x for k, x in model.named_parameters() if x.numel()}
    wanted = weights | {f"gradient in {name}": x for name, x in variables.items()}
    wanted = {name: x for name, x in wanted.items() if x is not None and x.requires_grad}
    if rng.random() < 0.5 or not wanted:
        for x in wanted.values():
            x.retain_grad()
        loss.backward()
        gradients = [x.grad for x in wanted.values()]
    else:
        gradients = torch.autograd.grad(loss, list(wanted.values()), allow_unused=True)
    found = {name: x for name, x in zip(wanted, gradients, strict=True) if x is not None}
    return found | {"is whole": found.keys() >= weights.keys()}


def assert_same(found, expected, dtype):
    """A gradient of None is left out, and so differs from one of zeros."""

    def kinds(results):
        return {(name, x.shape, x.dtype, x.requires_grad) for name, x in results.items()}

    if kinds(found) != kinds(expected):
        ours, plain = kinds(found) - kinds(expected), kinds(expected) - kinds(found)
        raise AssertionError(f"only ours has {sorted(ours)}, and only the plain {sorted(plain)}")
    found, expected = ({k: x.detach().double() for k, x in r.items()} for r in (found, expected))
    if not all(x.isfinite().all() for name, x in expected.items() if "gradient" in name):
        expected = {name: x for name, x in expected.items() if "gradient" not in name}
    for name, x in expected.items():  # as the stress of a molecule
        found[name], expected[name] = (y.where(x.isfinite(), 0) for y in (found[name], x))
    limit = tolerances.FLOAT64 if dtype == torch.float64 else tolerances.FLOAT32_CAP
    errors = relative_errors(found, expected, dtype, noise=limit)
    if wrong := {name: f"{error:.1e}" for name, error in errors.items() if not error <= limit}:
        raise AssertionError(f"errors of {wrong}")


def _step(plain, fast):
    """With the plain gradients for both, so that rounding does not add up."""
    for theirs, ours in zip(plain.parameters(), fast.parameters(), strict=True):
        if theirs.grad is not None:
            theirs.grad = theirs.grad.nan_to_num().clamp(-1, 1)
        ours.grad = None if theirs.grad is None else theirs.grad.clone()
    for model in (plain, fast):
        torch.optim.SGD(model.parameters(), lr=0.01).step()
