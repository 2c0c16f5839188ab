"""C++ for a program: vectorised over channels if it has any, otherwise over items."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from importlib.resources import files

from forcebench.kernels.expression import LEAVES, needed_nodes
from forcebench.kernels.program import OWN_ROW, Operand, Place, Program, Row

_ARITHMETIC = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "negate": "-{}",
    "reciprocal": "1 / {}",
    "step": "splat({}) > 0 ? splat(Real(1)) : splat(Real(0))",
}
_SHORT = 24  # nodes; the processor sees several turns of such a loop at once


def preamble(real_bytes: int, channels: int | str) -> str:
    return "\n".join(
        [
            f"typedef {'float' if real_bytes == 4 else 'double'} Real;",
            f"#define REAL_BYTES {real_bytes}",
            f"#define CHANNELS {channels}",
            files(__package__).joinpath("vectors.h").read_text(),
        ]
    )


def generate(program: Program, real_bytes: int, channels: int) -> str:
    loop = _over_channels if program.channelled else _over_items
    return "\n".join(
        [
            preamble(real_bytes, channels if program.channelled else "LANES"),
            *_tables(program),
            files(__package__).joinpath("sharing.h").read_text(),
            "static void evaluate(Span items, const Owner owner, Real** inputs, Real** outputs,",
            "                     const int64_t** indices) {",
            "const int64_t begin = items.begin, end = items.end;",
            *loop(program),
            "}",
            files(__package__).joinpath("driver.h").read_text(),
        ]
    )


def _row_size(operand: Operand) -> str:
    return f"{operand.components}{' * CHANNELS' if operand.channelled else ''}"


def _tables(program: Program) -> Iterator[str]:
    operands = program.inputs + program.outputs
    uses = [sum(1 << tensor + 1 for tensor in tensors) for tensors in program.addressed_by]
    yield f"constexpr int INPUTS = {len(program.inputs)}, OUTPUTS = {len(program.outputs)};"
    yield f"constexpr int INDICES = {len(program.index_widths)};"
    tables: dict[str, Iterable[object]] = {
        "WIDTH": [*program.index_widths, 0],  # an array may not be empty
        "USES": uses,
        "SUMMED": map(int, program.summed),
        "ROW_SIZE": map(_row_size, operands),
    }
    for name, values in tables.items():
        yield f"constexpr int64_t {name}[] = {{{', '.join(map(str, values))}}};"


def _statements(
    program: Program,
    numbers: Iterable[int],
    load: Callable[[Place], str],
    store: Callable[[Place, str], str] | None,
    early: Container[int] = (),
) -> Iterator[str]:
    """The given nodes in order, each load just before its first use and each store at once."""
    stores = defaultdict(list)
    for place, number in program.stores:
        stores[number].append(place)
    pending: dict[int, str] = {}
    for number in numbers:
        operation, *arguments = program.nodes[number]
        if number in early:
            pending[number] = f"const Vector v{number} = early{number}[c / LANES];"
        elif operation == "load":
            pending[number] = f"const auto v{number} = {load(arguments[0])};"
        elif operation == "constant":
            yield f"constexpr Real v{number} = {arguments[0]!r};"
        else:
            yield from (pending.pop(argument) for argument in arguments if argument in pending)
            form = _ARITHMETIC.get(operation, f"vector_{operation}(splat({{}}))")
            yield f"const auto v{number} = {form.format(*(f'v{a}' for a in arguments))};"
        if store and stores[number]:
            if number in pending:
                yield pending.pop(number)
            yield from (store(place, f"splat(v{number})") for place in stores[number])
    yield from pending.values()


def _slow_nodes(program: Program) -> list[int]:
    """Functions with a long chain of dependent steps.

    In a long loop body the processor waits for each. In a short loop of their own, it overlaps
    those of several vectors.
    """
    return [n for n, node in enumerate(program.nodes) if node[0] not in (*LEAVES, *_ARITHMETIC)]


def _each_vector(body: list[str]) -> Iterator[str]:
    """`body` for each vector of a row: it starts at channel `c`, and has `active` lanes in use."""
    yield "#pragma GCC unroll 1"
    yield "for (int c = 0; c + LANES <= CHANNELS; c += LANES) {"
    yield from ("constexpr int active = LANES;", *body, "}")
    yield "#if CHANNELS % LANES"
    yield from ("{ constexpr int active = CHANNELS % LANES, c = CHANNELS - active;", *body, "}")
    yield "#endif"


def _over_channels(program: Program) -> Iterator[str]:
    def pointer(kind: str, place: Place) -> str:
        return f"{kind}{place.operand}_{place.row.tensor + 1}_{place.row.column}"

    def row(row: Row) -> str:
        if row == OWN_ROW:
            return "item"
        return f"indices[{row.tensor}][item * {program.index_widths[row.tensor]} + {row.column}]"

    def load(place: Place) -> str:
        if program.inputs[place.operand].channelled:
            return f"load({pointer('in', place)} + {place.component} * CHANNELS + c, active)"
        return f"{pointer('in', place)}[{place.component}]"

    def store(place: Place, value: str) -> str:
        if not program.outputs[place.operand].channelled:
            return f"{pointer('sum', place)}_{place.component} += only({value}, active);"
        write = "accumulate" if program.summed[place.operand] else "store"
        target = f"{pointer('out', place)} + {place.component} * CHANNELS + c"
        return f"{write}({target}, {value}, active);"

    varies: list[bool] = []
    for operation, *arguments in program.nodes:
        if operation == "load":
            varies.append(program.inputs[arguments[0].operand].channelled)
        else:
            varies.append(operation != "constant" and any(varies[a] for a in arguments))
    places = [place for place, _ in program.stores]
    sums = [place for place in places if not program.outputs[place.operand].channelled]

    yield "for (int64_t item = begin; item < end; item++) {"
    yield "bool leads;"
    yield "if (!owner.visits(indices, item, leads)) continue;"
    for name, place in {pointer("in", place): place for place in program.loads}.items():
        start = f"{row(place.row)} * ROW_SIZE[{place.operand}]"
        yield f"Real* const {name} = inputs[{place.operand}] + {start};"
    for name, place in {pointer("out", place): place for place in places}.items():
        yield f"Real* const {name} = owner.row(outputs, {place.operand}, {row(place.row)}, leads);"
    yield from _statements(program, (n for n, v in enumerate(varies) if not v), load, None)
    yield from (f"Vector {pointer('sum', place)}_{place.component} = {{}};" for place in sums)
    early = [n for n in _slow_nodes(program) if varies[n]] if len(program.nodes) > _SHORT else []
    if early:
        yield from (f"Vector early{n}[(CHANNELS + LANES - 1) / LANES];" for n in early)
        steps = (n for n in needed_nodes(program.nodes, early) if varies[n])
        kept = (f"early{n}[c / LANES] = v{n};" for n in early)
        yield from _each_vector([*_statements(program, steps, load, None), *kept])
    results = [n for _, n in program.stores]
    steps = (n for n in needed_nodes(program.nodes, results, early) if varies[n])
    yield from _each_vector(
        [
            *_statements(program, steps, load, store, early),
            *(store(place, f"splat(v{n})") for place, n in program.stores if not varies[n]),
        ]
    )
    for place in sums:
        assign = "+=" if program.summed[place.operand] else "="
        total = f"sum_lanes({pointer('sum', place)}_{place.component})"
        yield f"{pointer('out', place)}[{place.component}] {assign} {total};"
    yield "}"


def _over_items(program: Program) -> Iterator[str]:
    """Rows are staged through small arrays with one lane per item, so the middle is all vectors."""

    def stage(kind: str, place: Place) -> str:
        return f"{kind}{place.operand}_{place.row.tensor + 1}"

    def staged(kind: str, place: Place) -> str:
        return f"*(Vector*)&{stage(kind, place)}[{place.row.column}][{place.component}][lane]"

    def width(place: Place) -> int:
        return 1 if place.row == OWN_ROW else program.index_widths[place.row.tensor]

    def copy(kind: str, place: Place, components: int, statement: str) -> Iterator[str]:
        row = f"indices[{place.row.tensor}][(first + lane) * {width(place)} + column]"
        row = "(first + lane)" if place.row == OWN_ROW else row
        yield "for (int lane = 0; lane < count; lane++)"
        yield f"for (int column = 0; column < {width(place)}; column++) {{"
        yield f"Real* const row = {kind}puts[{place.operand}] + {row} * {components};"
        yield "#pragma GCC unroll 16"
        yield f"for (int k = 0; k < {components}; k++)"
        yield statement.format(stage=f"{stage(kind, place)}[column][k][lane]") + "; }"

    reads = {stage("in", place): place for place in program.loads}
    writes = {stage("out", place): place for place, _ in program.stores}
    yield "constexpr int BLOCK = 32;"
    for operands, used in ((program.inputs, reads), (program.outputs, writes)):
        for name, place in used.items():
            shape = f"[{width(place)}][{operands[place.operand].components}][BLOCK]"
            yield f"alignas(VECTOR_BYTES) Real {name}{shape} = {{}};"
    yield "for (int64_t first = begin; first < end; first += BLOCK) {"
    yield "const int count = end - first < BLOCK ? end - first : BLOCK;"
    for place in reads.values():
        yield from copy("in", place, program.inputs[place.operand].components, "{stage} = row[k]")
    yield "for (int lane = 0; lane < count; lane += LANES) {"
    yield from _statements(
        program,
        range(len(program.nodes)),
        lambda place: staged("in", place),
        lambda place, value: f"{staged('out', place)} = {value};",
    )
    yield "}"
    for place in writes.values():
        statement = "row[k] += {stage}" if program.summed[place.operand] else "row[k] = {stage}"
        yield from copy("out", place, program.outputs[place.operand].components, statement)
    yield "}"
