"""Stand-ins for a module tree, so that the user's own is never written to.

torch's `functional_call` swaps tensors on the module itself, where other threads see them:
github.com/pytorch/pytorch/pull/61447
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CellType, FunctionType, MappingProxyType, MethodType
from typing import Any, cast

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode

from forcebench._torch import private_names

with private_names():
    from torch.utils._python_dispatch import _disable_current_modes


def original(module: Any) -> Any:
    return vars(module).get("_stands_for", module)


def separate_view(model: nn.Module, copied: Iterable[Tensor]) -> nn.Module:
    """A model of its own, on the same tensors but for those that are `copied`."""
    return functional_view(model, {id(x): _copy_of(x) for x in copied}, separate=True)


def _copy_of(x: Tensor) -> Tensor:
    return copy.deepcopy(x) if x.is_leaf else x.detach().clone()


def functional_view(
    model: nn.Module, stand_ins: Mapping[int, Tensor], separate: bool = False
) -> nn.Module:
    """A tree with attributes of its own, where tensors are replaced by their `id`.

    A `separate` one is its own original, and the functions that it holds lead to its own modules.
    """
    views: dict[int, Any] = dict(stand_ins)

    def view(value: Any) -> Any:
        made: Any
        if id(value) in views:
            return views[id(value)]
        if isinstance(value, ScriptModule):
            views[id(value)] = _scripted_view(value, stand_ins, separate)
        elif isinstance(value, nn.Module):
            flag = getattr(type(value), "_view_flag", None)
            views[id(value)] = made = object.__new__(value.__class__ if flag else type(value))
            vars(made).update({key: view(x) for key, x in vars(value).copy().items()})
            if flag:  # a view keeps these two outside its attributes
                children = {name: view(x) for name, x in value._modules.items()}
                vars(made).update({"_modules": children, flag: True})
            vars(made)["_stands_for"] = original(value)
            if separate:
                del vars(made)["_stands_for"]
        elif type(value) in (dict, OrderedDict):
            views[id(value)] = made = type(value)()
            made.update({view(key): view(x) for key, x in value.items()})
        elif type(value) is list:
            views[id(value)] = made = []
            made.extend(map(view, value))
        elif type(value) is tuple:
            return tuple(map(view, value))
        elif isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            return MethodType(value.__func__, view(value.__self__))
        elif separate and type(value) is partial:
            views[id(value)] = partial(view(value.func), *view(value.args), **view(value.keywords))
        elif separate and isinstance(value, FunctionType) and value.__closure__:
            views[id(value)] = value  # it may be in its own closure
            views[id(value)] = _with_closure(value, tuple(map(view_cell, value.__closure__)))
        return views.get(id(value), value)

    def view_cell(cell: CellType) -> CellType:
        with suppress(ValueError):  # it is empty
            if isinstance(held := cell.cell_contents, nn.Module | MethodType | FunctionType):
                return CellType(view(held))
        return cell

    return view(model)


def with_state(module: nn.Module, state: Mapping[str, Tensor], prefix: str = "") -> nn.Module:
    """A quick `functional_view`, by the names of `state_dict`, which shares all other attributes.

    For our own models, whose modules and tensors are all registered.
    """
    view = object.__new__(module.__class__)
    children = {
        k: with_state(x, state, f"{prefix}{k}.")
        for k, x in module._modules.items()
        if x is not None
    }
    vars(view).update(
        vars(module), _modules=module._modules | children, _stands_for=original(module)
    )
    for table in ("_parameters", "_buffers"):
        vars(view)[table] = {k: state.get(prefix + k, x) for k, x in vars(module)[table].items()}
    return view


def _with_closure(function: FunctionType, cells: tuple[CellType, ...]) -> FunctionType:
    made = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    made.__kwdefaults__, made.__dict__ = function.__kwdefaults__, vars(function)
    return made


def _scripted_view(module: Any, stand_ins: Mapping[int, Tensor], always: bool) -> Any:
    """Its tensors lie in a C++ object, which only a deep copy parts from the original."""
    if not (always or any(id(x) in stand_ins for x in (*module.parameters(), *module.buffers()))):
        return module
    with _disable_current_modes():
        view = copy.deepcopy(module)
    for theirs, ours in zip(module.modules(), view.modules(), strict=True):
        for table in ("_parameters", "_buffers"):
            for name, tensor in getattr(theirs, table).items():
                getattr(ours, table)[name] = stand_ins.get(id(tensor), tensor)
    return view


class Substitution(TorchFunctionMode):
    """Replaces the tensors that a closure or a global variable reaches past the view."""

    def __init__(self, stand_ins: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {key: self._replaced(value) for key, value in (kwargs or {}).items()}
        return func(*self._replaced(args), **keywords)

    def _replaced(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._replaced, value))
        return self._stand_ins.get(id(value), value)


def view_of(module: nn.Module, marked: Callable[[nn.Module], bool], flag: str) -> nn.Module:
    """The same tree, except that `flag` is true on the `marked` modules.

    A view shares its module's attributes, and is equal to it. So it never goes stale, and what
    `forward` writes arrives where it would without the view.
    """
    return _view(module, marked, lambda each: _view_class(cast(Any, each).__class__, flag))


def rerouted(module: nn.Module, forwards: Mapping[int, Callable[..., Any]]) -> nn.Module:
    """A view in which each module whose `id` is given has that `forward`."""

    def class_for(each: Any) -> Any:
        kind = _view_class(each.__class__, "_rerouted")
        return _with_forward(kind) if id(each) in forwards else kind

    return _view(module, lambda each: id(each) in forwards, class_for, forwards)


def overridden(module: nn.Module, mixins: Mapping[int, type]) -> nn.Module:
    """A view in which each module whose `id` is given has that class's members before its own."""

    def class_for(each: Any) -> Any:
        kind = _view_class(each.__class__, "_overridden")
        held = (name for name, x in vars(each).items() if _is_method_of(each, x))
        return _with_mixin(kind, mixins.get(id(each)), *held)

    return _view(module, lambda each: id(each) in mixins, class_for)


def _view(
    module: nn.Module,
    marked: Callable[[nn.Module], bool],
    class_for: Callable[[nn.Module], Any],
    *more: Any,
) -> Any:
    children = module._modules
    if isinstance(module, ScriptModule):
        return _ScriptView(module, *more) if marked(module) else module
    views = {
        name: x if x is None else _view(x, marked, class_for, *more) for name, x in children.items()
    }
    if not marked(module) and all(views[name] is x for name, x in children.items()):
        return module
    view = object.__new__(class_for(module))
    object.__setattr__(view, "__dict__", vars(module))
    object.__setattr__(view, "_viewed", (module, MappingProxyType(views), *more))
    return view


class _ScriptView:
    """A scripted module has no class of its own to derive from."""

    def __init__(self, module: nn.Module, forwards: Mapping[int, Callable[..., Any]]) -> None:
        self._module, self.forward = module, forwards[id(module)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


@cache
def _with_forward(kind: Any) -> Any:
    forward = property(lambda self: self._viewed[2][id(self._viewed[0])])
    return type(kind)(kind.__name__, (kind,), {"__slots__": [], "forward": forward})


def _is_method_of(module: nn.Module, value: object) -> bool:
    return type(value) is MethodType and value.__self__ is module


@cache
def _with_mixin(kind: Any, mixin: type | None, *held: str) -> Any:
    """A method that is `held` as an attribute is bound to the module, and would leave the view."""

    def rebound(name: str) -> property:
        return property(lambda self: MethodType(vars(self)[name].__func__, self))

    members = {"__slots__": [], **{name: rebound(name) for name in held}}
    return type(kind)(kind.__name__, (mixin, kind) if mixin else (kind,), members)


@cache
def _view_class(kind: Any, flag: str) -> Any:
    def child(self: Any, name: str) -> Any:
        views = self._viewed[1]
        return views[name] if name in views else kind.__getattr__(self, name)

    members = {
        "__slots__": ["_viewed"],
        "__class__": property(lambda _: kind),
        "__getattr__": child,
        "__eq__": lambda self, other: self._viewed[0] == other,
        "__hash__": lambda self: hash(self._viewed[0]),
        "_modules": property(lambda self: self._viewed[1]),
        "_view_flag": flag,
        flag: property(lambda _: True),
    }
    return type(kind)(kind.__name__, (kind,), members)
