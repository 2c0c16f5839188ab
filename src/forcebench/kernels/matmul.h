// out = a b + bias. A tile of the output stays in registers while b streams by from packed panels.
#include <omp.h>

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int VECTORS = 4;  // of 32 registers, 24 hold the tile
#else
constexpr int VECTORS = 2;
#endif
constexpr int ROWS = 6, COPIED = 8;  // the rows, in a whole number of vectors
// How much of b is packed at once: under half of the second-level cache that such cores have.
constexpr int64_t PACKED = (VECTORS * 96 << 10) / REAL_BYTES, PANEL = VECTORS * LANES;
// Terms of the sum between two visits to the output. Fewer where a's rows are not contiguous,
// which keeps the lines that a tile reads in the cache.
constexpr int64_t DEEPEST = 256, DEEPEST_STRIDED = 96;

struct Strides { int64_t batch, row, column; };
struct Layout { int64_t batches, m, k, n; Strides a, b; };

static int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static int64_t parts(int64_t count, int64_t size) { return (count + size - 1) / size; }
// The size, at least 1, of the fewest equal parts that are at most `most`.
static int64_t evenly(int64_t count, int64_t most) {
  return count ? parts(count, parts(count, most)) : 1;
}
static const Real* at(const Real* x, Strides s, int64_t batch, int64_t row, int64_t column) {
  return x + batch * s.batch + row * s.row + column * s.column;
}

struct Tile {
  const Real *a, *panel;
  const Real* addend;  // the bias, with a stride of 0; the sum so far; or null
  Real* out;
  const char* soon;  // what later tiles will read, fetched a step for each term of the sum
  int64_t a_row, a_column, depth, addend_row, out_row, soon_step;
  int last_lanes;
};

template <int rows, int vectors> static void multiply(const Tile& t) {
  Vector sums[rows][vectors];
  EACH(i, rows) EACH(j, vectors) {
    sums[i][j] = Vector{};
    __builtin_prefetch(t.out + i * t.out_row + j * LANES, 1);
  }
  const Real *a = t.a, *b = t.panel;
  const char* soon = t.soon;
  for (const Real* end = b + t.depth * vectors * LANES; b < end; b += vectors * LANES) {
    Vector row[vectors];
    EACH(j, vectors) row[j] = *(const Vector*)(b + j * LANES);
    EACH(i, rows) {
      const Vector factor = splat(a[i * t.a_row]);
      EACH(j, vectors) sums[i][j] += factor * row[j];
    }
    a += t.a_column;
    __builtin_prefetch(soon += t.soon_step, 0, 2);
  }
  const Real* const addend = t.addend;
  Real* const out = t.out;
  const int64_t addend_row = t.addend_row, out_row = t.out_row, last_lanes = t.last_lanes;
  EACH(i, rows) EACH(j, vectors) {
    const int lanes = j + 1 < vectors ? LANES : last_lanes;
    if (addend) sums[i][j] += load(addend + i * addend_row + j * LANES, lanes);
    store(out + i * out_row + j * LANES, sums[i][j], lanes);
  }
}

template <int rows = ROWS, int vectors = VECTORS>
INLINE void multiply_any(int wanted_rows, int wanted_vectors, const Tile& tile) {
  if constexpr (rows > 1)
    if (wanted_rows < rows) return multiply_any<rows - 1, vectors>(wanted_rows, wanted_vectors, tile);
  if constexpr (vectors > 1)
    if (wanted_vectors < vectors) return multiply_any<rows, vectors - 1>(rows, wanted_vectors, tile);
  multiply<rows, vectors>(tile);
}

// Panels, one after the other, each padded with zeros to whole vectors.
static void pack(const Real* b, Strides strides, int64_t depth, int64_t width, Real* packed) {
  for (int64_t left = 0; left < width; left += PANEL, packed += PANEL * depth) {
    const int64_t columns = least(PANEL, width - left), padded = parts(columns, LANES) * LANES;
    for (int64_t column = 0; column < columns; column += LANES) {
      const Real* from = b + (left + column) * strides.column;
      Real* to = packed + column;
      const int lanes = least(LANES, columns - column);
      for (int64_t k = 0; k < depth; k++, from += strides.row, to += padded) {
        if (strides.column == 1) *(Vector*)to = load(from, lanes);
        else if (lanes == LANES) EACH(j, LANES) to[j] = from[j * strides.column];
        else for (int j = 0; j < LANES; j++) to[j] = j < lanes ? from[j * strides.column] : 0;
      }
    }
  }
}

// One thread's product of one batch.
static void product(const Layout& l, const Real* a, const Real* b, const Real* bias, Real* out,
                    int64_t out_row, Real* packed) {
  if (!l.m || !l.n) return;
  const bool long_sum = l.a.column != 1;
  // A transposed a is copied a tile's rows at a time, if enough tiles read them.
  const bool copies_a = long_sum && l.a.row == 1 && l.n >= 128;
  const int64_t deepest = evenly(l.k, long_sum && !copies_a ? DEEPEST_STRIDED : DEEPEST);
  const int64_t widest = PANEL * evenly(parts(l.n, PANEL), PACKED / deepest / PANEL);
  Tile tile;
  tile.out_row = out_row;
  Real copy[DEEPEST * COPIED];
  for (int64_t done = 0; done == 0 || done < l.k; done += deepest) {
    tile.depth = least(deepest, l.k - done), tile.addend_row = done ? out_row : 0;
    const Real* const so_far = done ? out : bias;
    // A long sum goes on to the next rows of b, and a tall product to the next rows of a.
    const int64_t tiles = parts(l.m, ROWS) * parts(l.n, PANEL);
    tile.soon = (const char*)(b + (done + deepest) * l.b.row);
    for (int64_t left = 0; left < l.n; left += widest) {
      const int64_t width = least(widest, l.n - left);
      pack(b + done * l.b.row + left * l.b.column, l.b, tile.depth, width, packed);
      const int64_t reals = long_sum ? parts(l.b.row, tiles) : parts(ROWS, parts(width, PANEL));
      tile.soon_step = least(reals * REAL_BYTES, 64);
      for (int64_t row = 0; row < l.m; row += ROWS) {
        if (!long_sum) tile.soon = (const char*)(a + (row + 2 * ROWS) * l.a.row + done);
        tile.a = at(a, l.a, 0, row, done), tile.a_row = l.a.row, tile.a_column = l.a.column;
        if (copies_a && row + COPIED <= l.m) {
          for (int64_t k = 0; k < tile.depth; k++) {
            const Real* const from = tile.a + k * l.a.column;
            memcpy(copy + k * COPIED, from, COPIED * REAL_BYTES);
            __builtin_prefetch(from + COPIED + 64 / REAL_BYTES, 0, 2);
          }
          tile.a = copy, tile.a_column = COPIED;
        }
        for (int64_t column = 0; column < width; column += PANEL) {
          const int columns = least(PANEL, width - column);
          tile.panel = packed + column * tile.depth;
          tile.out = out + row * out_row + left + column;
          tile.addend = so_far ? so_far + row * tile.addend_row + left + column : nullptr;
          tile.last_lanes = (columns - 1) % LANES + 1;
          multiply_any(least(ROWS, l.m - row), parts(columns, LANES), tile);
          tile.soon += tile.soon_step * tile.depth;
        }
      }
    }
  }
}

enum Axis { BY_ROWS, BY_COLUMNS, BY_TERMS };

// The threads share the axis along which they repeat the least: each packs all of b, reads all of
// a, or has a sum of its own.
static Axis shared_axis(const Layout& l, int threads) {
  const int64_t rows = l.k * l.n, columns = l.m * l.k, terms = 4 * l.m * l.n;
  if (l.n >= 4 * PANEL * threads && columns < 2 * rows && columns <= terms) return BY_COLUMNS;
  return terms < rows ? BY_TERMS : BY_ROWS;
}

extern "C" int64_t scratch_size(const Layout& l, int threads) {
  const bool has_copies = shared_axis(l, threads) == BY_TERMS;
  return threads * PACKED + has_copies * (threads - 1) * l.batches * l.m * l.n;
}

extern "C" void run(const Layout& l, int most_threads, const Real* a, const Real* b,
                    const Real* bias, Real* out, Real* scratch) {
  const Axis axis = shared_axis(l, most_threads);
  const int64_t each = axis == BY_ROWS ? l.m : axis == BY_TERMS ? l.k : parts(l.n, PANEL);
  const int64_t size = l.batches * l.m * l.n, total = l.batches * each;
  Real* const copies = scratch + most_threads * PACKED;
#pragma omp parallel num_threads(most_threads)
  {
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const int64_t begin = total * thread / threads, end = total * (thread + 1) / threads;
    for (int64_t batch = 0; batch < l.batches; batch++) {
      const int64_t first = begin > batch * each ? least(begin - batch * each, each) : 0;
      const int64_t count = (end > batch * each ? least(end - batch * each, each) : 0) - first;
      Layout my = l;
      int64_t row = 0, term = 0, column = 0;
      if (axis == BY_ROWS) row = first, my.m = count;
      else if (axis == BY_TERMS) term = first, my.k = count;
      else column = least(first * PANEL, l.n), my.n = least(count * PANEL, l.n - column);
      const bool is_copy = axis == BY_TERMS && thread;
      Real* const sums = is_copy ? copies + (thread - 1) * size : out;
      product(my, at(a, l.a, batch, row, term), at(b, l.b, batch, term, column),
              bias && !is_copy ? bias + batch * l.n + column : nullptr,
              sums + (batch * l.m + row) * l.n + column, l.n, scratch + thread * PACKED);
    }
    if (axis == BY_TERMS && threads > 1) {
#pragma omp barrier
      const int64_t first = size * thread / threads, last = size * (thread + 1) / threads;
      for (int owner = 1; owner < threads; owner++) {
#pragma omp simd
        for (int64_t place = first; place < last; place++)
          out[place] += copies[(owner - 1) * size + place];
      }
    }
  }
}
