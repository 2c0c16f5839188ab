// Shares a block's atoms among threads, and lays the senders' features out by vectors of channels.
// The generated source defines the tables first.
#include <omp.h>

// Edges that one vector of channels passes over before the next. What they hold stays in the cache.
constexpr int64_t RUN = 1024;

struct Sizes { int64_t threads, most_edges_of_an_atom, atoms, senders, pieces, species; };
struct Tensors {
  Vector* scratch;
  const int64_t *starts, *senders, *species, *sender_species;
  const double (*borders)[2];
  const int64_t *firsts, *slots;
  const Real *x, *harmonics, *distances;
  Real *of_x, *of_harmonics, *of_distances;
  const Vector* powers[SOURCES];
  Real* targets[TARGETS];
};
struct Step { int32_t piece, sender; Real offset, scale; };

// One vector of a source's channels, on one run of edges, which are numbered from its start.
struct Slab {
  const Vector *table, *features;
  Vector *of_features, *room;
  const Step* steps;
  const Real* harmonics;
  Real* const* targets;
  int64_t table_size, features_size;  // and so the distance to the next slab's
  int channel, active;
};

template <int source> void forwards(const Slab& slab, int64_t atom, int64_t begin, int64_t end);
template <int source, bool of_features> struct Backwards;

// The compiler would keep what it has loaded, and put off what it can, until registers run out.
template <class Value> INLINE Value* anew(Value* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}
INLINE Vector at_once(Vector x) {
#if defined(__AVX__)
  asm volatile("" : "+v"(x));
#endif
  return x;
}

// What the next slab will read for this edge. Edges share their piece, so each fetches a part.
template <int source, bool of_features> INLINE void fetch_ahead(const Slab& slab, int64_t edge) {
  constexpr int64_t LINE = 64 / VECTOR_BYTES, PIECE = PATHS[source] * POWERS, PART = PIECE / 8 + 1;
  const int64_t sender = slab.features_size + slab.steps[edge].sender * COMPONENTS[source];
  const int64_t part = slab.table_size + slab.steps[edge].piece * PIECE + (edge & 7) * PART;
  EACH(k, (COMPONENTS[source] + LINE - 1) / LINE) {
    __builtin_prefetch(slab.features + sender + k * LINE, 0, 2);
    if (of_features) __builtin_prefetch(slab.of_features + sender + k * LINE, 0, 2);
  }
  EACH(k, (PART + LINE - 1) / LINE) __builtin_prefetch(slab.table + part + k * LINE, 0, 2);
}

// The generated functions go here.

constexpr int64_t vectors_for(int64_t reals) { return (reals + LANES - 1) / LANES; }
constexpr int64_t vectors_before(int source) {
  if (!source--) return 0;
  return vectors_before(source) + COMPONENTS[source] * vectors_for(WIDTHS[source]);
}
constexpr int64_t reals_before(int source) {
  return source ? reals_before(source - 1) + COMPONENTS[source - 1] * WIDTHS[source - 1] : 0;
}
INLINE int active_lanes(int source, int channel) {
  return WIDTHS[source] - channel < LANES ? WIDTHS[source] - channel : LANES;
}

// In vectors: the features, then for each thread their gradient, the steps, and room for each edge.
static int64_t features_size(const Sizes& n) { return n.senders * vectors_before(SOURCES); }
static int64_t steps_size(const Sizes& n) {
  return vectors_for((RUN + n.most_edges_of_an_atom) * sizeof(Step) / REAL_BYTES);
}
static int64_t thread_size(const Sizes& n) {
  constexpr int64_t each = MOST_PATHS > HARMONICS ? MOST_PATHS : HARMONICS + 1;
  return features_size(n) + steps_size(n) + (RUN + n.most_edges_of_an_atom) * each;
}
extern "C" int64_t scratch_size(const Sizes& n) {
  return (features_size(n) + n.threads * thread_size(n)) * LANES;
}
extern "C" int lanes() { return LANES; }

// Calls `visit` with each vector's place among the rows, its place by vectors, and its lanes.
template <class Visit> INLINE void each_vector(const Sizes& n, Visit visit) {
#pragma omp for schedule(static)
  for (int64_t sender = 0; sender < n.senders; sender++)
    EACH(source, SOURCES)
      for (int component = 0; component < COMPONENTS[source]; component++)
        for (int channel = 0; channel < WIDTHS[source]; channel += LANES) {
          const int64_t in_row = reals_before(source) + component * WIDTHS[source] + channel;
          const int64_t slab = vectors_before(source) + channel / LANES * COMPONENTS[source];
          visit(sender * reals_before(SOURCES) + in_row,
                slab * n.senders + sender * COMPONENTS[source] + component,
                active_lanes(source, channel));
        }
}

INLINE Step step_of(const Sizes& n, const Tensors& t, int64_t atom, int64_t edge) {
  const int64_t sender = t.senders[edge];
  const int64_t kind = t.slots[t.species[atom] * n.species + t.sender_species[sender]];
  const double distance = t.distances[edge];
  int64_t piece = t.firsts[kind];
  for (int64_t left = t.firsts[kind + 1] - piece; left > 1; left -= left / 2)
    piece += left / 2 & -int64_t(t.borders[piece + left / 2][0] <= distance);
  const double start = t.borders[piece][0], scale = 2 / (t.borders[piece][1] - start);
  return {int32_t(piece), int32_t(sender), Real((distance - start) * scale - 1), Real(scale)};
}

template <int source = 0>
static void each_slab(const Sizes& n, const Tensors& t, Slab slab, Vector* of_features,
                      int64_t first, int64_t last) {
  slab.table_size = n.pieces * PATHS[source] * POWERS;
  slab.features_size = n.senders * COMPONENTS[source];
  for (slab.channel = 0; slab.channel < WIDTHS[source]; slab.channel += LANES) {
    const int64_t vector = slab.channel / LANES;
    const int64_t start = (vectors_before(source) + vector * COMPONENTS[source]) * n.senders;
    slab.table = t.powers[source] + vector * slab.table_size;
    slab.features = t.scratch + start, slab.of_features = of_features + start;
    slab.active = active_lanes(source, slab.channel);
    const auto step = !t.of_distances ? forwards<source>
                      : t.of_x        ? Backwards<source, true>::of
                                      : Backwards<source, false>::of;
    for (int64_t atom = first; atom < last; atom++)
      step(slab, atom, t.starts[atom] - t.starts[first], t.starts[atom + 1] - t.starts[first]);
  }
  if constexpr (source + 1 < SOURCES) each_slab<source + 1>(n, t, slab, of_features, first, last);
}

static void run_of_atoms(const Sizes& n, const Tensors& t, Vector* own, int64_t first,
                         int64_t last) {
  const int64_t begin = t.starts[first], edges = t.starts[last] - begin;
  Step* const steps = (Step*)(own + features_size(n));
  Vector* const room = own + features_size(n) + steps_size(n);
  const Real* const harmonics = t.harmonics + begin * HARMONICS;
  for (int64_t atom = first; atom < last; atom++)
    for (int64_t edge = t.starts[atom]; edge < t.starts[atom + 1]; edge++)
      steps[edge - begin] = step_of(n, t, atom, edge);
  if (t.of_distances) memset(room, 0, edges * (HARMONICS + 1) * sizeof(Vector));
  each_slab(n, t, {0, 0, 0, room, steps, harmonics, t.targets}, own, first, last);
  for (int64_t edge = 0; t.of_distances && edge < edges; edge++) {
    const Vector* const sums = room + edge * (HARMONICS + 1);
    EACH(k, HARMONICS) t.of_harmonics[(begin + edge) * HARMONICS + k] = sum_lanes(sums[k]);
    t.of_distances[begin + edge] = sum_lanes(sums[HARMONICS]) * steps[edge].scale;
  }
}

// Each thread adds to its own gradient of the features, and those are merged in a fixed order.
static void share(const Sizes& n, const Tensors& t) {
  const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
  auto room_of = [&](int user) { return t.scratch + features_size(n) + user * thread_size(n); };
  auto first_atom = [&](int user) {
    int64_t atom = 0;
    while (t.starts[atom] * threads < t.starts[n.atoms] * user) atom++;
    return user < threads ? atom : n.atoms;
  };
  if (t.of_x) memset(room_of(thread), 0, features_size(n) * sizeof(Vector));
  each_vector(n, [&](int64_t in_rows, int64_t place, int active) {
    t.scratch[place] = load(t.x + in_rows, active);
  });
  for (int64_t first = first_atom(thread), end = first_atom(thread + 1); first < end;) {
    int64_t last = first + 1;
    while (last < end && t.starts[last] - t.starts[first] < RUN) last++;
    run_of_atoms(n, t, room_of(thread), first, last);
    first = last;
  }
  if (!t.of_x) return;
#pragma omp barrier
  each_vector(n, [&](int64_t in_rows, int64_t place, int active) {
    Vector sum = {};
    for (int user = 0; user < threads; user++) sum += room_of(user)[place];
    store(t.of_x + in_rows, sum, active);
  });
}

extern "C" void run(const Sizes& n, const Tensors& t) {
#pragma omp parallel num_threads(n.threads)
  share(n, t);
}
