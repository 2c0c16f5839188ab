"""C++ for a `NeighbourSum`: for each source, what one vector of its channels does for one atom."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forcebench.kernels.source import preamble

# Sums that are held at once. The rest of 16 or 32 registers hold a weight and its products.
_SUMS_IN_16_REGISTERS, _SUMS_IN_32_REGISTERS = 10, 22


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


def generate(plan: Plan) -> str:
    sources, factors = range(len(plan.channels)), dict[str, int]()
    forwards = [line for source in sources for line in _forwards(plan, source, factors)]
    header = files(__package__).joinpath("neighbour_sum.h").read_text()
    declarations, driver = header.split("// The generated functions go here.")
    tables = {
        "COMPONENTS": [components for components, _ in plan.sources],
        "WIDTHS": plan.channels,
        "POWERS": [len(plan.terms_of(source)) * plan.powers for source in sources],
    }
    return "\n".join(
        [
            preamble(plan.real_bytes, "LANES"),
            f"constexpr int SOURCES = {len(sources)}, TARGETS = {len(plan.targets)};",
            f"constexpr int HARMONICS = {plan.harmonics}, FACTORS = {len(factors)};",
            *(f"constexpr int {name}[] = {{{str(x)[1:-1]}}};" for name, x in tables.items()),
            declarations,
            "INLINE void couple(const Real* __restrict y, Real* __restrict factors) {",
            *(f"factors[{place}] = {value};" for value, place in factors.items()),
            "}",
            *forwards,
            *(line for source in sources for line in _backwards(plan, source)),
            driver,
        ]
    )


def _combination(coefficients: Iterable[float], names: Iterable[str]) -> str:
    pairs = zip(coefficients, names, strict=True)
    return " + ".join(f"Real({float(value)!r}) * {name}" for value, name in pairs if value)


def _in_target(plan: Plan, term: Term, component: int) -> str:
    components, channels = plan.targets[term.target]
    start = component * channels + plan.start_of(term.target, term)
    return f"slab.targets[{term.target}] + atom * {components * channels} + {start} + slab.channel"


def _each_edge(source: int) -> Iterator[str]:
    yield "for (int64_t edge = begin; edge < end; edge++) {"
    yield f"const Vector* const powers = table + steps[edge].piece * POWERS[{source}];"
    yield f"const int64_t sender = steps[edge].sender * COMPONENTS[{source}];"
    yield "const Vector offset = splat(steps[edge].offset), *const x = features + sender;"


def _opening(name: str) -> Iterator[str]:
    yield f"{name}(const Slab& slab, int64_t atom, int64_t begin, int64_t end) {{"
    yield "const Vector *const table = slab.table, *const features = slab.features;"
    yield "const Step* const steps = slab.steps;"


def _horner(plan: Plan, path: int, with_slope: bool) -> Iterator[str]:
    highest, *lower = reversed(range(path * plan.powers, (path + 1) * plan.powers))
    yield f"Vector weight = powers[{highest}], slope = weight;"
    for step, power in enumerate(lower):
        if with_slope and step:
            yield "slope = slope * offset + weight;"
        yield f"weight = weight * offset + powers[{power}];"


def _forwards(plan: Plan, source: int, factors: dict[str, int]) -> Iterator[str]:
    """`factors` gains each coupling times harmonics, which all channels of an edge share."""
    yield from _opening(f"template <> void forwards<{source}>")
    yield "#if defined(__AVX512F__) || defined(__aarch64__)"
    for most, closing in ((_SUMS_IN_32_REGISTERS, "#else"), (_SUMS_IN_16_REGISTERS, "#endif")):
        for group in _groups(plan.terms_of(source), most):
            sums = [(path, term, k) for path, term in group for k in range(term.coupling.shape[2])]
            yield "{ Vector " + ", ".join(f"sum{path}_{k} = {{}}" for path, _, k in sums) + ";"
            yield from _each_edge(source)
            yield "const Real* const factors = slab.factors + edge * FACTORS;"
            for path, term in group:
                harmonics = [f"y[{term.harmonic + j}]" for j in range(term.coupling.shape[1])]
                yield from ("{", *_horner(plan, path, with_slope=False))
                for i, matrix in enumerate(term.coupling):
                    yield f"const Vector weighted{i} = weight * x[{i}];"
                    for k in np.flatnonzero(matrix.any(0)):
                        factor = _combination(matrix[:, k], harmonics)
                        place = factors.setdefault(factor, len(factors))
                        yield f"sum{path}_{k} += factors[{place}] * weighted{i};"
                yield "}"
            yield "}"
            for path, term, k in sums:
                yield f"store({_in_target(plan, term, k)}, sum{path}_{k}, slab.active);"
            yield "}"
        yield closing
    yield "}"


def _groups(terms: list[Term], most: int) -> list[list[tuple[int, Term]]]:
    """Few passes over an atom's edges, each with at most that many sums."""
    groups: list[list[tuple[int, Term]]] = []
    for path, term in sorted(enumerate(terms), key=lambda pair: -pair[1].coupling.shape[2]):
        room = most - term.coupling.shape[2]
        fits = (x for x in groups if sum(other.coupling.shape[2] for _, other in x) <= room)
        if (group := next(fits, None)) is None:
            groups.append(group := [])
        group.append((path, term))
    return groups


def _backwards(plan: Plan, source: int) -> Iterator[str]:
    """The couplings go into the atom's adjoint first, so an edge costs two products for each."""
    terms, components = plan.terms_of(source), range(plan.sources[source][0])
    yield f"template <bool of_features> struct Backwards<{source}, of_features> {{"
    yield from _opening("static void of")
    places: dict[tuple[int, int, int], int] = {}
    yield f"Vector uncoupled[{sum(int(term.coupling.any(2).sum()) for term in terms)}];"
    for path, term in enumerate(terms):
        names = [f"adjoint{path}_{k}" for k in range(term.coupling.shape[2])]
        for k, name in enumerate(names):
            yield f"const Vector {name} = load({_in_target(plan, term, k)}, slab.active);"
        for j, i in np.argwhere(term.coupling.any(2).T).tolist():
            places[path, i, j] = place = len(places)
            yield f"uncoupled[{place}] = {_combination(term.coupling[i, j], names)};"
    yield "const Vector* const adjoint = in_memory(uncoupled);"
    yield "const Real* const harmonics = slab.harmonics;"
    yield "Vector *const of_x = slab.of_features, *const of_edges = slab.of_edges;"
    yield from _each_edge(source)
    yield "const Real* const y = harmonics + edge * HARMONICS;"
    yield "Vector *const of_y = of_edges + edge * (HARMONICS + 1), of_offset = of_y[HARMONICS];"
    yield from (
        f"Vector of_x{i} = of_features ? of_x[sender + {i}] : Vector{{}};" for i in components
    )
    for path, term in enumerate(terms):
        yield from ("{", *_horner(plan, path, with_slope=True))
        yield from (
            f"Vector weighted{i} = weight * x[{i}], of_weighted{i} = {{}};" for i in components
        )
        for j in range(term.coupling.shape[1]):
            yield f"{{ const Vector factor = splat(y[{term.harmonic + j}]);"
            yield f"Vector sum = of_y[{term.harmonic + j}];"
            for i in (i for i in components if (path, i, j) in places):
                yield f"{{ const Vector value = in_register(adjoint[{places[path, i, j]}]);"
                yield f"sum += value * weighted{i}; of_weighted{i} += value * factor; }}"
            yield f"of_y[{term.harmonic + j}] = sum; }}"
        yield from (f"of_x{i} += weight * of_weighted{i};" for i in components)
        of_weight = " + ".join(f"of_weighted{i} * x[{i}]" for i in components)
        yield f"of_offset += slope * ({of_weight}); }}"
    yield from (f"if (of_features) of_x[sender + {i}] = of_x{i};" for i in components)
    yield "of_y[HARMONICS] = of_offset; } } };"
