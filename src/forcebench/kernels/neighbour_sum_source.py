"""C++ for a `NeighbourSum`: for each source, what one vector of its channels does for one atom."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forcebench.kernels.source import preamble

# Sums that are held at once. The other registers hold a harmonic and a tile's weighted features.
_SUMS_IN_16_REGISTERS, _SUMS_IN_32_REGISTERS = 12, 27
_FEATURES_IN_A_TILE = 3
_POLYNOMIALS_AT_ONCE = 6  # enough to hide the latency of Horner's rule


class Term(NamedTuple):
    """One path of a tensor product."""

    source: int
    target: int
    harmonic: int  # the first that it reads
    coupling: NDArray[np.float64]  # (feature, harmonic, result)


@dataclass(frozen=True)
class Plan:
    terms: list[Term]
    channels: list[int]  # of each source
    harmonics: int
    powers: int  # of each polynomial
    real_bytes: int

    def terms_of(self, source: int) -> list[Term]:
        return [term for term in self.terms if term.source == source]

    @property
    def sources(self) -> list[tuple[int, int]]:
        """The components and channels of each."""
        return [(len(self.terms_of(n)[0].coupling), size) for n, size in enumerate(self.channels)]

    @property
    def width(self) -> int:
        return sum(components * channels for components, channels in self.sources)

    @property
    def targets(self) -> list[tuple[int, int]]:
        sizes = {term.target: term.coupling.shape[2] for term in self.terms}
        return [(sizes[target], self.start_of(target)) for target in range(len(sizes))]

    def start_of(self, target: int, term: Term | None = None) -> int:
        """The first channel of a term in its target. Without one, the number of channels."""
        end = next((n for n, each in enumerate(self.terms) if each is term), None)
        return sum(self.channels[x.source] for x in self.terms[:end] if x.target == target)


class _Tile(NamedTuple):
    """Products of a path's weighted features and harmonics, whose sums stay in registers."""

    path: int
    features: range
    pairs: list[tuple[int, int]]  # (feature, harmonic), by harmonic


def generate(plan: Plan) -> str:
    """The couplings are applied once for each atom, so an edge costs only plain products."""
    sources = range(len(plan.channels))
    header = files(__package__).joinpath("neighbour_sum.h").read_text()
    declarations, driver = header.split("// The generated functions go here.")
    tables = {
        "COMPONENTS": [components for components, _ in plan.sources],
        "WIDTHS": plan.channels,
        "PATHS": [len(plan.terms_of(source)) for source in sources],
    }
    return "\n".join(
        [
            preamble(plan.real_bytes, "LANES"),
            f"constexpr int SOURCES = {len(sources)}, TARGETS = {len(plan.targets)};",
            f"constexpr int HARMONICS = {plan.harmonics}, POWERS = {plan.powers};",
            f"constexpr int MOST_PATHS = {max(tables['PATHS'])};",
            *(f"constexpr int64_t {name}[] = {{{str(x)[1:-1]}}};" for name, x in tables.items()),
            declarations,
            *(line for source in sources for line in _forwards(plan, source)),
            *(line for source in sources for line in _backwards(plan, source)),
            driver,
        ]
    )


def _places(terms: list[Term]) -> dict[tuple[int, int, int], int]:
    """Numbers each (path, feature, harmonic) that a coupling reads."""
    used = (np.argwhere(term.coupling.any(2)).tolist() for term in terms)
    keys = [(path, i, j) for path, pairs in enumerate(used) for i, j in pairs]
    return {key: place for place, key in enumerate(keys)}


def _combination(pairs: Iterable[tuple[float, str]]) -> str:
    products = (f"Real({float(value)!r}) * {name}" for value, name in pairs if value)
    return " + ".join(products) or "Vector{}"


def _in_target(plan: Plan, term: Term, component: int) -> str:
    components, channels = plan.targets[term.target]
    start = component * channels + plan.start_of(term.target, term)
    return f"slab.targets[{term.target}] + atom * {components * channels} + {start} + slab.channel"


def _opening(name: str, products: int) -> Iterator[str]:
    yield f"{name}(const Slab& slab, int64_t atom, int64_t begin, int64_t end) {{"
    yield "const Vector *const table = slab.table, *const features = slab.features;"
    yield "const Step* const steps = slab.steps;"
    yield "const Real* const harmonics = slab.harmonics;"
    yield f"Vector *const room = slab.room, on_stack[{products}];"
    yield "Vector* const products = anew(on_stack);"


_EACH_EDGE = "for (int64_t edge = begin; edge < end; edge++) {"


def _weights(plan: Plan, paths: int, with_slopes: bool) -> Iterator[str]:
    """Of one edge, into `weights`. The slopes follow them."""
    yield f"const Vector* const powers = table + steps[edge].piece * int64_t({paths} * POWERS);"
    yield "const Vector offset = splat(steps[edge].offset);"
    for first in range(0, paths, _POLYNOMIALS_AT_ONCE):
        group = range(first, min(first + _POLYNOMIALS_AT_ONCE, paths))
        for path in group:
            yield f"Vector weight{path} = powers[{(path + 1) * plan.powers - 1}];"
            yield f"Vector slope{path} = weight{path};"
        for power, path in product(reversed(range(plan.powers - 1)), group):
            if with_slopes and power < plan.powers - 2:
                yield f"slope{path} = at_once(slope{path} * offset + weight{path});"
            value = f"weight{path} * offset + powers[{path * plan.powers + power}]"
            yield f"weight{path} = at_once({value});"
        yield from (f"weights[{path}] = weight{path};" for path in group)
        yield from (f"weights[{paths + path}] = slope{path};" for path in group if with_slopes)


def _forwards(plan: Plan, source: int) -> Iterator[str]:
    terms = plan.terms_of(source)
    places, own_weights = _places(terms), f"room + (edge - begin) * {len(terms)}"
    yield from _opening(f"template <> void forwards<{source}>", len(places))
    yield from (_EACH_EDGE, f"Vector* const weights = {own_weights};")
    yield f"fetch_ahead<{source}, false>(slab, edge);"
    yield from (*_weights(plan, len(terms), with_slopes=False), "}")
    yield "#if defined(__AVX512F__) || defined(__aarch64__)"
    for most, closing in ((_SUMS_IN_32_REGISTERS, "#else"), (_SUMS_IN_16_REGISTERS, "#endif")):
        for tiles in _passes(terms, most):
            sums = [places[tile.path, *pair] for tile in tiles for pair in tile.pairs]
            yield from ("{", *(f"Vector sum{place} = {{}};" for place in sums), _EACH_EDGE)
            yield f"const Vector* x = features + steps[edge].sender * COMPONENTS[{source}];"
            yield "const Real* y = harmonics + edge * HARMONICS;"
            for path, features, pairs in tiles:
                yield f"{{ const Vector weight = ({own_weights})[{path}];"
                yield from (f"const Vector weighted{i} = weight * x[{i}];" for i in features)
                for i, j in pairs:
                    total = f"sum{places[path, i, j]}"
                    yield f"{total} += y[{terms[path].harmonic + j}] * weighted{i};"
                yield "} x = anew(x), y = anew(y);"
            yield from ("}", *(f"products[{place}] = sum{place};" for place in sums), "}")
        yield closing
    for path, term in enumerate(terms):
        own = {key[1:]: f"products[{place}]" for key, place in places.items() if key[0] == path}
        for k in range(term.coupling.shape[2]):
            value = _combination((term.coupling[i, j, k], name) for (i, j), name in own.items())
            yield f"store({_in_target(plan, term, k)}, {value}, slab.active);"
    yield "}"


def _passes(terms: list[Term], most: int) -> list[list[_Tile]]:
    """Few passes over an atom's edges, each with at most that many sums."""
    tiles = []
    for path, term in enumerate(terms):
        used = np.asarray(term.coupling.any(2))
        for first in range(0, len(used), _FEATURES_IN_A_TILE):
            features = range(len(used))[first : first + _FEATURES_IN_A_TILE]
            pairs = [(i, j) for j in range(used.shape[1]) for i in features if used[i, j]]
            tiles += [
                _Tile(path, features, pairs[n : n + most]) for n in range(0, len(pairs), most)
            ]
    passes: list[list[_Tile]] = []
    for tile in sorted(tiles, key=lambda tile: -len(tile.pairs)):
        fits = (x for x in passes if sum(len(each.pairs) for each in [*x, tile]) <= most)
        if (chosen := next(fits, None)) is None:
            passes.append(chosen := [])
        chosen.append(tile)
    return passes


def _backwards(plan: Plan, source: int) -> Iterator[str]:
    """`products` holds the adjoint of each. An edge's room sums its harmonics' and offset's."""
    terms, components = plan.terms_of(source), range(plan.sources[source][0])
    places = _places(terms)
    yield f"template <bool of_features> struct Backwards<{source}, of_features> {{"
    yield from _opening("static void of", len(places))
    for path, term in enumerate(terms):
        names = [f"adjoint{path}_{k}" for k in range(term.coupling.shape[2])]
        for k, name in enumerate(names):
            yield f"const Vector {name} = load({_in_target(plan, term, k)}, slab.active);"
        for i, j in np.argwhere(term.coupling.any(2)).tolist():
            value = _combination(zip(term.coupling[i, j], names, strict=True))
            yield f"products[{places[path, i, j]}] = {value};"
    yield f"Vector *const of_sent = slab.of_features, kept[{2 * len(terms)}];"
    yield from (_EACH_EDGE, "Vector* weights = kept;")
    yield f"fetch_ahead<{source}, of_features>(slab, edge);"
    yield from _weights(plan, len(terms), with_slopes=True)
    yield f"const int64_t sender = steps[edge].sender * COMPONENTS[{source}];"
    yield "const Vector *x = features + sender, *const adjoint = anew(products);"
    yield "const Real* y = harmonics + edge * HARMONICS;"
    yield "Vector *of_y = room + edge * (HARMONICS + 1), of_offset = of_y[HARMONICS];"
    yield from (f"Vector of_x{i} = of_features ? of_sent[sender + {i}] : x[0];" for i in components)
    for path, term in enumerate(terms):
        yield "{ x = anew(x), y = anew(y), of_y = anew(of_y), weights = anew(weights);"
        yield from (f"const Vector weighted{i} = weights[{path}] * x[{i}];" for i in components)
        yield f"Vector of_weighted[{len(components)}];"
        begun: list[int] = []
        for j in range(term.coupling.shape[1]):
            yield f"{{ const Vector factor = splat(y[{term.harmonic + j}]);"
            yield f"Vector sum = of_y[{term.harmonic + j}];"
            for i in (i for i in components if (path, i, j) in places):
                yield f"{{ const Vector value = at_once(adjoint[{places[path, i, j]}]);"
                yield f"sum = at_once(sum + value * weighted{i});"
                earlier = f"of_weighted[{i}] + " if i in begun else ""
                yield f"of_weighted[{i}] = at_once({earlier}value * factor); }}"
                begun.append(i)
            yield f"of_y[{term.harmonic + j}] = sum; }}"
        yield "x = anew(x), weights = anew(weights);"
        for i in sorted({*begun}):
            total = f"of_x{i} + weights[{path}] * of_weighted[{i}]"
            yield f"if (of_features) of_x{i} = at_once({total});"
        of_weight = " + ".join(f"of_weighted[{i}] * x[{i}]" for i in sorted({*begun}))
        yield f"of_offset = at_once(of_offset + weights[{len(terms) + path}] * ({of_weight})); }}"
    yield from (f"if (of_features) of_sent[sender + {i}] = of_x{i};" for i in components)
    yield "of_y[HARMONICS] = of_offset; } } };"
