"""What programs and stored results of a release rely on. A later release may only add to it.

`fixtures/released/COMMIT.json` is what `python tests/test_released_surface.py` printed there.
"""

import argparse
import inspect
import json
import pkgutil
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from tiny_models import MODELS, tiny_model

RELEASES = sorted((Path(__file__).parent / "fixtures/released").glob("*.json"))
CONFIGS = Path(str(files("forcebench.configs").joinpath("config.yaml"))).parent
DOCUMENTED = {
    "": "Batch Calculator check export prepare",
    ".audit.report": "Finding Report",
    ".batch": "Batch",
    ".cli": "main",
    ".errors": "InputError Unavailable Unsupported WrongDerivative",
    ".frames": "Frame",
    ".kernels.fusable": "Fusable HotSpot hot_spots native_kernels",
    ".kernels.op": "run",
    ".kernels.program": "Formula OWN_ROW",
    ".models.checkpoints": "export_checkpoint import_checkpoint",
    ".models.layers": "Activation FilterConvolution PairVectors TallLinear pair_topology",
    ".neighbours": "neighbour_list",
    ".portable": "Export",
    ".portable.feed": "NeighbourOverflow",
    ".prepared": "Prepared",
    ".records": "read_records",
    ".strategies": "Strategy",
    ".targets": "Target",
    ".tasks": "Loop Task",
    ".worker.instantiate": "instantiate",
}


def arguments_of(function):
    """In order, as `name`, `name=default` and `*name=default` for a keyword-only one."""
    return [
        "*" * (one.kind == one.KEYWORD_ONLY)
        + one.name
        + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL) and not one.name.startswith("_")
    ]


def described(name):
    thing = pkgutil.resolve_name(name)
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return {name: []}
    found = {name: arguments_of(thing)}
    if inspect.isclass(thing) and not name.startswith("forcebench.models"):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("forcebench")]
        for member in {member for base in ours for member in vars(base) if member[0] != "_"}:
            value = getattr(thing, member)
            found[f"{name}.{member}"] = arguments_of(value) if callable(value) else []
    return found


def dotted(config, prefix=""):
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict) and key != "expect":
            yield from dotted(value, f"{prefix}{key}.")


def configs():
    paths = sorted(CONFIGS.rglob("*.yaml"))
    return {p.relative_to(CONFIGS).as_posix(): yaml.safe_load(p.read_text()) for p in paths}


def flags():
    parser = pkgutil.resolve_name("forcebench.arguments.make_parser")()
    (commands,) = (one for one in parser._actions if isinstance(one, argparse._SubParsersAction))
    return {
        name: sorted(flag for action in command._actions for flag in action.option_strings)
        for name, command in commands.choices.items()
    }


def state_dicts():
    return {
        name: {key: list(value.shape) for key, value in tiny_model(name).state_dict().items()}
        for name in MODELS
    }


def surface():
    targets = {path: one["_target_"] for path, one in configs().items() if "_target_" in one}
    names = [f"forcebench{home}.{n}" for home, own in DOCUMENTED.items() for n in own.split()]
    in_peers = {path for path, one in configs().items() if "peer" in one}
    names += [x for path, x in targets.items() if ".upstream." not in x and path not in in_peers]
    return {
        "names": {key: value for name in names for key, value in described(name).items()},
        "flags": flags(),
        "config_keys": {path: sorted(dotted(one)) for path, one in configs().items()},
        "targets": targets,
        "state_dicts": state_dicts(),
    }


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_calls_keep_their_meaning(released, today):
    for name, before in released["names"].items():
        now = today["names"][name]
        in_order = [one for one in before if one[0] != "*"]
        assert now[: len(in_order)] == in_order, name
        assert set(before) <= set(now), name
        assert all("=" in added for added in set(now) - set(before)), name


@pytest.mark.parametrize("part", ["flags", "config_keys"])
def test_flags_and_keys_remain(released, today, part):
    for owner, before in released[part].items():
        # A suite's `overrides` choose its cells, by keys that belong to other files.
        own = {key for key in before if not key.startswith("overrides.")}
        assert own <= set(today[part][owner]), owner


@pytest.mark.parametrize("part", ["targets", "state_dicts"])
def test_what_is_stored_keeps_its_names(released, today, part):
    assert {key: today[part][key] for key in released[part]} == released[part]


if __name__ == "__main__":
    parts = (
        f' "{part}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in sorted(entries.items()))
        + "\n }"
        for part, entries in surface().items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
