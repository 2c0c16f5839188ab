"""What a release's user docs show, and its stored results rely on. A later one may only add to it.

`fixtures/released/COMMIT.json` is what `python tests/test_released_surface.py` prints there.
"""

import argparse
import ast
import inspect
import json
import pkgutil
import re
import tomllib
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import yaml
from tiny_models import MODELS, tiny_model

import forcebench
from forcebench.records import STATUSES, blank_record, current_target

ROOT = Path(__file__).parents[1]
RELEASES = sorted((Path(__file__).parent / "fixtures/released").glob("*.json"))
CONFIGS = Path(str(files("forcebench.configs").joinpath("config.yaml"))).parent
# What the user docs show, by where they show it. `f()` is what `f` returns, wherever that lives.
DOCUMENTED = {
    "": "Batch Calculator accelerate check export hessian prepare",
    ".Batch": "from_atoms indexed moved to topology vectors",
    ".check()": "failures ok skipped",
    ".check().failures()": "cause error limit outcome parameters probe quantity",
    ".checking": "AtomsModel",
    ".checking.AtomsModel": "predict",
    ".errors": "InputError Unavailable Unsupported WrongDerivative",
    ".export()": "inputs",
    ".kernels.fusable": "Fusable",
    ".kernels.fusable.Fusable": "describe native plain program",
    ".kernels.op": "run",
    ".kernels.program": "OWN_ROW",
    ".kernels.program.Formula": "add index input output stencil",
    ".models": "deepmd.DeepPot dpa3.DPA3 mace.MACE pme.PME schnet.SchNet tensornet.TensorNet",
    ".models.checkpoints": "export_checkpoint import_checkpoint",
    ".models.equivariant": "Convolution Convolution.forward",
    ".models.layers": "Activation FilterConvolution PairVectors TallLinear pair_topology",
    ".models.mace": "Harmonics SymmetricContraction TensorConvolution",
    ".prepare()": "compilations cutoff forward",
    ".records": "read_records",
    ".strategies": "Strategy",
    ".targets": "Target",
    ".targets.Target": "deploy hardware observe require synchronize",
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


def resolved(name):
    first, *later = name.split("().")
    thing = pkgutil.resolve_name(first)
    for member in later:
        returned = get_type_hints(getattr(thing, "fget", thing))["return"]
        (kind,) = get_args(returned) or [returned]
        thing = getattr(kind, "__dataclass_fields__", {}).get(member) or getattr(kind, member)
    return thing


def described(name):
    thing = resolved(name)
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return []
    return arguments_of(thing)


def torchsim_arguments():
    """From the source, since the class needs an extra."""
    path = Path(find_spec(forcebench._HOMES["TorchSimModel"]).origin)
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    (model,) = (node for node in nodes if getattr(node, "name", None) == "TorchSimModel")
    (init,) = (node for node in model.body if getattr(node, "name", None) == "__init__")
    return [one.arg for one in init.args.args[1:]]


def dotted(config, prefix=""):
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict) and key != "expect":
            yield from dotted(value, f"{prefix}{key}.")


def configs():
    paths = sorted(CONFIGS.rglob("*.yaml"))
    return {p.relative_to(CONFIGS).as_posix(): yaml.safe_load(p.read_text()) for p in paths}


def flags():
    parser = pkgutil.resolve_name("forcebench.cli.arguments.make_parser")()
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


def words():
    """Names that are neither Python's nor a config's."""
    code = (path for top in ("src", "models") for path in (ROOT / top).rglob("*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in code)
    yamls = "".join(path.read_text(encoding="utf-8") for path in CONFIGS.rglob("*.yaml"))
    docs = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    variables, classes = r"FORCEBENCH_[A-Z_]+", r"class (\w+)\(InputError\)"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    found = {
        "make": re.findall(r"(?m)^([a-z-]+):.*## ", (ROOT / "Makefile").read_text()),
        "variables": set(re.findall(variables, source + yamls)) & set(re.findall(variables, docs)),
        "input_errors": [name for name in re.findall(classes, source) if f"`{name}`" in docs],
        "extras": project["optional-dependencies"],
        "record_fields": blank_record(),
        "statuses": STATUSES,
    }
    return {kind: sorted(names) for kind, names in found.items()}


def surface():
    targets = {path: one["_target_"] for path, one in configs().items() if "_target_" in one}
    names = [f"forcebench{home}.{n}" for home, own in DOCUMENTED.items() for n in own.split()]
    return {
        "names": {name: described(name) for name in names}
        | {"forcebench.TorchSimModel": torchsim_arguments()},
        "flags": flags(),
        "words": words(),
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
        if "strategy='auto'" in now:  # a default that has changed, as the changelog says
            before = [re.sub("^strategy=.*", "strategy='auto'", one) for one in before]
        if name == "forcebench.Calculator":  # and this one, which changes no result
            before = [one.replace("skin=0.0", "skin=0.5") for one in before]
        in_order = [one for one in before if one[0] != "*"]
        assert now[: len(in_order)] == in_order, name
        assert set(before) <= set(now), name
        assert all("=" in added for added in set(now) - set(before)), name


@pytest.mark.parametrize("part", ["flags", "words", "config_keys"])
def test_flags_and_keys_remain(released, today, part):
    for owner, before in released[part].items():
        # A suite's `overrides` choose its cells, by keys that belong to other files.
        own = {key for key in before if not key.startswith("overrides.")}
        assert own <= set(today[part][owner]), owner


def test_state_dicts_keep_their_names(released, today):
    assert released["state_dicts"].items() <= today["state_dicts"].items()


def test_a_stored_target_leads_to_todays(released, today):
    for path, target in released["targets"].items():
        assert current_target(target) == today["targets"][path]


if __name__ == "__main__":
    parts = (
        f' "{part}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in sorted(entries.items()))
        + "\n }"
        for part, entries in surface().items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
