"""Whatever a model reads may change between two calls, and the graph follows."""

import os
import weakref
from array import array
from collections import ChainMap, OrderedDict, UserDict
from contextvars import ContextVar
from dataclasses import astuple, dataclass
from functools import partial
from operator import attrgetter
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
from e3nn_network import Network
from model_outputs import batch_for
from pair_network import PairNetwork, assert_as_eager, results
from tiny_structures import crystal
from torch import nn

from forcebench import Batch, Calculator, prepare
from forcebench.errors import Unsupported
from forcebench.guard import ModelGuard
from forcebench.models.mace.couplings import o3

pytestmark = pytest.mark.usefixtures("without_inductor")
SETTINGS = {"gain": 1.0}
GAIN = 1.0


@dataclass(slots=True)
class Slotted:
    gain: float = 1.0


def from_globals():
    return GAIN * SETTINGS["gain"]


class Everywhere(PairNetwork):
    in_class = 1.0

    def __init__(self):
        super().__init__()
        self.config = SimpleNamespace(inner={"gains": [1.0]})
        self.slotted, self.array, self.switches = Slotted(), np.ones(2), set()
        self.times, self.gain_1, self.unread = partial(torch.mul, other=1.0), 1.0, 0
        self.net.append(nn.Softplus())
        in_closure = 1.0
        self.closure = lambda: in_closure

    @property
    def nested(self):
        return self.config.inner["gains"][0]

    def pair(self, distances, batch):
        gain = self.nested * self.in_class * self.slotted.gain * from_globals() * self.closure()
        gain *= float(self.array[1]) * (2 if "on" in self.switches else 1)
        return self.times(self.net(distances)) * gain


class Doubled(Everywhere):
    in_class = 2.0


CHANGES = {
    "attribute": lambda m, patch: setattr(m, "scale", 2.0),
    "a layer's attribute": lambda m, patch: setattr(m.net[3], "beta", 0.1),
    "class attribute": lambda m, patch: patch.setattr(Everywhere, "in_class", 2.0),
    "shadowed class attribute": lambda m, patch: setattr(m, "in_class", 2.0),
    "nested": lambda m, patch: m.config.inner["gains"].insert(0, 2.0),
    "slot": lambda m, patch: setattr(m.slotted, "gain", 2.0),
    "array": lambda m, patch: m.array.fill(2),
    "set": lambda m, patch: m.switches.add("on"),
    "partial": lambda m, patch: m.times.keywords.update(other=2.0),
    "closure": lambda m, patch: setattr(m.closure.__closure__[0], "cell_contents", 2.0),
    "global": lambda m, patch: patch.setitem(globals(), "GAIN", 2.0),
    "in a global": lambda m, patch: patch.setitem(SETTINGS, "gain", 2.0),
    "method": lambda m, patch: patch.setattr(Everywhere, "pair", lambda *x: x[1]),
    "class": lambda m, patch: setattr(m, "__class__", Doubled),
    "submodule": lambda m, patch: m.net.__setitem__(1, nn.SiLU()),
    "one layer less": lambda m, patch: m.net.pop(3),
    "no bias": lambda m, patch: setattr(m.net[0], "bias", None),
    "hook": lambda m, patch: m.net.register_forward_hook(lambda *x: 2 * x[2]),
    "pre-hook": lambda m, patch: m.net.register_forward_pre_hook(lambda *x: 2 * x[1][0]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_is_read_is_noticed(change, monkeypatch):
    model = Everywhere()
    guard, batch = ModelGuard(model), batch_for(model, crystal())
    before = model(batch)
    assert guard.tensors()
    CHANGES[change](model, monkeypatch)
    assert model(batch) != before
    assert guard.tensors() is None


class Operand:
    def __init__(self):
        self.factor = 1.0

    def __float__(self):
        return self.factor


class BuiltInTheCall:
    def __init__(self):
        self.factor = GAIN


class Settings(dict):
    factor = 1.0


class InheritsSlots(Slotted):
    __slots__ = ()


def with_default(gain=1.0):
    return gain


def imports_inside(_):
    from tiny_settings import GAIN

    return GAIN


def holds(value):
    return SimpleNamespace(gain=value)


def set_item(key):
    return lambda held, patch: held.__setitem__(key, 2.0)


def set_attribute(name, value=2.0):
    return lambda held, patch: patch.setattr(held, name, value, raising=False)


TARGET = Operand()
# How a number is kept, how it is read, and how it becomes 2.
WAYS = {
    "UserDict": (lambda: UserDict(a=1.0), lambda x: x["a"], set_item("a")),
    "ChainMap": (lambda: ChainMap({}, {"a": 1.0}), lambda x: x["a"], set_item("a")),
    "array": (lambda: array("d", [1.0]), lambda x: x[0], set_item(0)),
    "read-only view": (
        lambda: MappingProxyType(SETTINGS),
        lambda x: x["gain"],
        lambda _, patch: patch.setitem(SETTINGS, "gain", 2.0),
    ),
    "order": (
        lambda: OrderedDict(a=1.0, b=2.0),
        lambda x: next(iter(x.values())),
        lambda x, _: x.move_to_end("a"),
    ),
    "order of modules": (
        lambda: nn.ModuleDict({"a": nn.Softplus(1.0), "b": nn.Softplus(2.0)}),
        lambda x: next(iter(x.values())).beta,
        lambda x, _: x.add_module("a", x.pop("a")),
    ),
    "a dict's attribute": (Settings, lambda x: x.factor, set_attribute("factor")),
    "inherited slot": (InheritsSlots, lambda x: x.gain, set_attribute("gain")),
    "special method": (Operand, float, set_attribute("factor")),
    "constructor": (
        lambda: None,
        lambda _: BuiltInTheCall().factor,
        lambda _, patch: patch.setitem(globals(), "GAIN", 2.0),
    ),
    "weak reference": (
        lambda: weakref.ref(TARGET),
        lambda x: x().factor,
        lambda x, patch: patch.setattr(x(), "factor", 2.0),
    ),
    "context": (lambda: ContextVar("gain"), lambda x: x.get(1.0), lambda x, _: x.set(2.0)),
    "bound builtin": (lambda: {}.get, lambda x: x(0, 1.0), lambda x, _: x.__self__.update({0: 2})),
    "default": (lambda: with_default, lambda x: x(), set_attribute("__defaults__", (2.0,))),
    "reloaded code": (
        lambda: lambda: 1.0,
        lambda x: x(),
        set_attribute("__code__", (lambda: 2.0).__code__),
    ),
    "a function's attribute": (
        lambda: with_default,
        lambda x: getattr(x, "gain", 1.0),
        set_attribute("gain"),
    ),
    "all fields": (Slotted, lambda x: astuple(x)[0], set_attribute("gain")),
    "getter": (lambda: holds(1.0), attrgetter("gain"), set_attribute("gain")),
    "container by a computed name": (
        lambda: holds([1.0]),
        lambda x, name="GAIN": getattr(x, name.lower())[0],
        lambda x, _: x.gain.insert(0, 2.0),
    ),
    "import inside": (
        lambda: None,
        imports_inside,
        lambda _, patch: patch.setattr("tiny_settings.GAIN", 2.0),
    ),
    "environment": (
        lambda: None,
        lambda _: float(os.getenv("PAIR_GAIN", "1")),
        lambda _, patch: patch.setenv("PAIR_GAIN", "2"),
    ),
}


class Holding(PairNetwork):
    def __init__(self, held, read):
        super().__init__()
        self.held, self.read = held, read

    def pair(self, distances, batch):
        return self.net(distances) * self.read(self.held)


@pytest.mark.parametrize("way", WAYS)
def test_a_number_is_followed_however_it_is_kept(way, monkeypatch, tmp_path):
    (tmp_path / "tiny_settings.py").write_text("GAIN = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    make, read, change = WAYS[way]
    model = Holding(make(), read)
    assert read(model.held) == 1
    guard = ModelGuard(model)
    assert guard.tensors()
    change(model.held, monkeypatch)
    assert read(model.held) == 2
    assert guard.tensors() is None


@pytest.mark.parametrize("name", ["describe", "topology", "_program", "__repr__"])
def test_no_method_is_exempt(name):
    read = {
        "describe": lambda x: x.describe(),
        "topology": lambda x: x.topology(),
        "_program": lambda x: x._program(),
        "__repr__": lambda x: x.__repr__(),
    }[name]
    held = type("Held", (), {name: lambda self: f"{self.stretch}"})()
    held.stretch = 1.0
    guard = ModelGuard(Holding(held, read))
    assert guard.tensors()
    held.stretch = 2.0
    assert float(read(held)) == 2 and guard.tensors() is None


def test_the_walk_over_e3nn_s_modules_stays_within_them():
    assert len(ModelGuard(Network()).values) < 2500


def test_an_installed_model_s_global_is_followed(monkeypatch):
    monkeypatch.setattr("forcebench.guard.walk._INSTALLED", ("",))
    guard = ModelGuard(Everywhere())
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert guard.tensors() is None


def test_a_name_that_is_spelled_out_makes_no_other_count():
    model = Holding(holds(1.0), lambda x: getattr(x, "gain", None))
    model.held.steps = model.steps = 0
    guard = ModelGuard(model)
    model.held.steps = model.steps = 1
    assert guard.tensors()


def test_an_attribute_of_a_tensor_is_refused_once_it_is_there():
    model = Holding(nn.Parameter(torch.ones(())), lambda x: getattr(x, "gain", 1.0))
    assert_as_eager(fast := prepare(model, "compile"), model)
    model.held.gain = 2.0
    with pytest.raises(Unsupported, match="gain, an attribute of a tensor"):
        fast(batch_for(model, crystal()))


def test_what_is_not_read_or_stays_equal_is_no_change():
    guard = ModelGuard(model := Everywhere())
    model.unread += 1
    model.scale = float("1.0")
    model.load_state_dict(model.float().state_dict(), assign=True)
    assert {id(x) for x in guard.tensors()} == {id(x) for x in model.parameters()}


def test_a_name_that_is_computed_counts_as_read():
    class ByName(Everywhere):
        def pair(self, distances, batch):
            return self.net(distances) * getattr(self, f"gain_{distances.shape[1]}")

    guard = ModelGuard(model := ByName())
    model.gain_1 = 2.0
    assert guard.tensors() is None


def test_a_model_from_e3nn_s_modules_is_compiled_once():
    class Equivariant(PairNetwork):
        def __init__(self):
            super().__init__()
            self.harmonics = o3().SphericalHarmonics([0, 1], normalize=True)
            self.product = o3().FullyConnectedTensorProduct("0e+1o", "0e+1o", "0e").double()

        def pair(self, distances, batch):
            harmonics = self.harmonics(batch.vectors())
            return self.product(harmonics, harmonics * self.net(distances))

    fast = prepare(model := Equivariant(), "compile")
    for atoms in (crystal(), crystal() * 2):
        assert_as_eager(fast, model, batch_for(model, atoms))
        model.product.weight.data.mul_(1.5)
    assert fast.compilations == 1


def test_a_hook_for_all_modules_is_noticed():
    guard = ModelGuard(PairNetwork())
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert guard.tensors() is None


def test_each_state_gets_its_graph_once():
    model = PairNetwork()
    fast = prepare(model, "compile")
    for scale, training in ((1.0, True), (2.0, True), (1.0, False), (2.0, False), (1.0, True)):
        model.train(training).scale = scale
        assert_as_eager(fast, model)
    assert fast.compilations == 2


def test_the_batch_s_cutoff_is_followed():
    class ReadsBatch(PairNetwork):
        def pair(self, distances, batch):
            return self.net(distances) * batch.cutoff

    fast = prepare(model := ReadsBatch(), "compile")
    for skin in (0.0, 1.0):
        assert_as_eager(fast, model, batch_for(model, crystal(), skin))


def test_a_field_of_the_user_s_own_batch_is_refused_if_it_is_read():
    @dataclass(eq=False)
    class Charged(Batch):
        charge: float = 2.0

    class ReadsCharge(PairNetwork):
        def pair(self, distances, batch):
            return self.net(distances) * getattr(batch, "charge", 1.0)

    batch = Charged.from_atoms(crystal(), 3.0, torch.float64)
    assert_as_eager(prepare(model := PairNetwork(), "compile"), model, batch)
    with pytest.raises(Unsupported, match="not charge"):
        prepare(ReadsCharge(), "compile")(batch)


def test_a_branch_on_a_size_does_not_get_the_cached_graph_without_it():
    class Branching(PairNetwork):
        def pair(self, distances, batch):
            return self.net(distances) * 2 if batch.positions.shape[0] < 20 else self.net(distances)

    for model in (PairNetwork(), Branching()):
        fast = prepare(model, "compile")
        for atoms in (crystal() * 2, crystal()):
            assert_as_eager(fast, model, batch_for(model, atoms))


def test_tensors_that_are_not_registered_are_inputs_too():
    class Loose(PairNetwork):
        def __init__(self):
            super().__init__()
            self.listed = [nn.Parameter(torch.tensor(1.5, dtype=torch.float64))]
            self.plain = torch.tensor(1.0, dtype=torch.float64)
            self.through_a_closure = lambda x: self.net(x)

        def pair(self, distances, batch):
            return self.through_a_closure(distances * self.plain) * self.listed[0]

    fast = prepare(model := Loose(), "compile")
    batch = batch_for(model, crystal())
    for change in (lambda: None, lambda: model.plain.data.mul_(1.1), model.net[0].reset_parameters):
        change()
        assert_as_eager(fast, model)
    ways = (fast, prepare(model, "eager"))
    found = [torch.autograd.grad(way(batch)["forces"].square().sum(), model.listed) for way in ways]
    torch.testing.assert_close(*found)
    assert fast.compilations == 1


def test_a_scripted_submodule_keeps_its_own_weights():
    model = PairNetwork()
    model.net[2] = torch.jit.script(model.net[2])
    fast = prepare(model, "compile")
    for _ in range(2):
        assert_as_eager(fast, model)
        model.net[2].weight.data.mul_(2)
    assert type(model.net[2].weight) is nn.Parameter


def test_a_value_that_changes_at_every_step_is_named(monkeypatch):
    monkeypatch.setattr("forcebench.strategies.compile.MOST_GRAPHS", 1)
    fast = prepare(model := PairNetwork(), "compile")
    results(fast, batch := batch_for(model, crystal()))
    model.scale = 0.9
    with pytest.raises(Unsupported, match="scale keeps changing"):
        fast(batch)


def test_the_calculator_follows_the_cutoff():
    atoms, model = crystal(), PairNetwork()
    atoms.calc = Calculator(model, "eager", skin=1.0)
    atoms.get_forces()
    model.cutoff = 4.5
    atoms.calc.reset()
    assert atoms.get_potential_energy() == pytest.approx(model(batch_for(model, atoms)).item())
