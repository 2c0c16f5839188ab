// out = a b + bias. A tile of the output stays in registers while b streams by from packed panels.
#include <omp.h>

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int VECTORS = 4;  // of 32 registers, 24 hold the tile
#else
constexpr int VECTORS = 2;
#endif
constexpr int ROWS = 6;
// How much of b is packed at once: under half of the second-level cache that such cores have.
constexpr int64_t PACKED = (VECTORS * 96 << 10) / REAL_BYTES, WIDEST = 1280;
// Where a's rows are not contiguous, a short sum keeps the lines that a tile reads in the cache.
constexpr int64_t DEEPEST_STRIDED = 96;

struct Strides { int64_t batch, row, column; };
struct Layout { int64_t batches, m, k, n; Strides a, b; };

static int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static int64_t parts(int64_t count, int64_t size) { return (count + size - 1) / size; }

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

// Panels of VECTORS vectors, one after the other, each padded with zeros to whole vectors.
static void pack(const Real* b, Strides strides, int64_t depth, int64_t width, Real* packed) {
  for (int64_t left = 0; left < width; left += VECTORS * LANES) {
    const int64_t columns = least(VECTORS * LANES, width - left);
    for (int64_t k = 0; k < depth; k++)
      for (int64_t column = 0; column < columns; column += LANES, packed += LANES) {
        const Real* from = b + k * strides.row + (left + column) * strides.column;
        const int lanes = least(LANES, columns - column);
        if (strides.column == 1) *(Vector*)packed = load(from, lanes);
        else for (int j = 0; j < LANES; j++) packed[j] = j < lanes ? from[j * strides.column] : 0;
      }
  }
}

// One thread's (m, k) by (k, n) product.
static void product(const Layout& l, int64_t m, int64_t k, const Real* a, const Real* b,
                    const Real* bias, Real* out, Real* packed) {
  for (int64_t left = 0; left < l.n && m; left += WIDEST) {
    const int64_t width = least(WIDEST, l.n - left);
    int64_t deepest = PACKED / (parts(width, LANES) * LANES);
    if (l.a.column != 1) deepest = least(deepest, DEEPEST_STRIDED);
    for (int64_t done = 0; done == 0 || done < k; done += deepest) {
      Tile tile;
      tile.a_row = l.a.row, tile.a_column = l.a.column, tile.out_row = l.n;
      tile.depth = least(deepest, k - done), tile.addend_row = done ? l.n : 0;
      pack(b + done * l.b.row + left * l.b.column, l.b, tile.depth, width, packed);
      // A long sum goes on to the next rows of b, and a tall product to the next rows of a.
      const bool long_sum = l.a.column != 1;
      const int64_t panels = parts(width, VECTORS * LANES);
      const int64_t reals = long_sum ? parts(l.b.row, parts(m, ROWS) * panels) : parts(ROWS, panels);
      tile.soon_step = least(reals * REAL_BYTES, 64);
      tile.soon = (const char*)(b + (done + deepest) * l.b.row);
      for (int64_t row = 0; row < m; row += ROWS) {
        if (!long_sum) tile.soon = (const char*)(a + (row + 2 * ROWS) * l.a.row + done);
        for (int64_t column = 0; column < width; column += VECTORS * LANES) {
          const int columns = least(VECTORS * LANES, width - column);
          tile.a = a + row * l.a.row + done * l.a.column;
          tile.panel = packed + column * tile.depth;
          tile.out = out + row * l.n + left + column;
          tile.addend = done ? tile.out : bias ? bias + left + column : nullptr;
          tile.last_lanes = (columns - 1) % LANES + 1;
          multiply_any(least(ROWS, m - row), parts(columns, LANES), tile);
          tile.soon += tile.soon_step * tile.depth;
        }
      }
    }
  }
}

// A weight's gradient has few rows and a long sum, so the threads share the sum instead.
static bool shares_sum(const Layout& l) { return l.k > 4 * l.m; }

extern "C" int64_t scratch_size(const Layout& l, int threads) {
  return threads * PACKED + shares_sum(l) * (threads - 1) * l.batches * l.m * l.n;
}

extern "C" void run(const Layout& l, int most_threads, const Real* a, const Real* b,
                    const Real* bias, Real* out, Real* scratch) {
  const int64_t size = l.batches * l.m * l.n;
  Real* const copies = scratch + most_threads * PACKED;
#pragma omp parallel num_threads(most_threads)
  {
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    Real* const packed = scratch + thread * PACKED;
    const int64_t each = shares_sum(l) ? l.k : l.m, total = l.batches * each;
    const int64_t begin = total * thread / threads, end = total * (thread + 1) / threads;
    for (int64_t batch = 0; batch < l.batches; batch++) {
      const int64_t first = begin > batch * each ? least(begin - batch * each, each) : 0;
      const int64_t count = (end > batch * each ? least(end - batch * each, each) : 0) - first;
      const Real *my_a = a + batch * l.a.batch, *my_b = b + batch * l.b.batch;
      const Real* my_bias = bias ? bias + batch * l.n : nullptr;
      if (shares_sum(l)) {
        Real* const sum = (thread ? copies + (thread - 1) * size : out) + batch * l.m * l.n;
        product(l, l.m, count, my_a + first * l.a.column, my_b + first * l.b.row,
                thread ? nullptr : my_bias, sum, packed);
      } else {
        product(l, count, l.k, my_a + first * l.a.row, my_b, my_bias,
                out + (batch * l.m + first) * l.n, packed);
      }
    }
    if (shares_sum(l) && threads > 1) {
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
