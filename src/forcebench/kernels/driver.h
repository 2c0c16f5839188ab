// Shares the items among threads. The generated source defines the tables and `evaluate` first.
//
// Threads that add into the same rows get private copies, merged in a fixed order: there are no
// atomics, and a result does not change from run to run.
#include <omp.h>

struct Span {
  int64_t begin = INT64_MAX, end = INT64_MIN;
  void cover(Span other) {
    if (other.begin < begin) begin = other.begin;
    if (other.end > end) end = other.end;
  }
};

static Span share(int64_t count, int thread, int threads) {
  return {count * thread / threads, count * (thread + 1) / threads};
}

static Span addressed_rows(const int64_t* index, int64_t begin, int64_t end) {
  int64_t low = INT64_MAX, high = INT64_MIN;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (int64_t k = begin; k < end; k++) {
    low = index[k] < low ? index[k] : low;
    high = index[k] > high ? index[k] : high;
  }
  return {low, high < INT64_MAX ? high + 1 : high};
}

// `tensors` and `rows` list the inputs, then the outputs. Returns 1 if an index is out of range.
extern "C" int run(int64_t items, int most_threads, Real** tensors, const int64_t* rows,
                   const int64_t** indices, Real** copies) {
  Span touched[most_threads][INPUTS + OUTPUTS];
  int out_of_range = 0;
#pragma omp parallel num_threads(most_threads)
  {
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const Span mine = share(items, thread, threads);
    Span addressed[1 + INDICES];  // the item's own row comes first
    if (mine.begin < mine.end) addressed[0] = mine;
    for (int k = 0; k < INDICES; k++)
      addressed[1 + k] = addressed_rows(indices[k], mine.begin * WIDTH[k], mine.end * WIDTH[k]);
    for (int t = 0; t < INPUTS + OUTPUTS; t++) {
      Span& span = touched[thread][t];
      for (int k = 0; k <= INDICES; k++)
        if (USES[t] >> k & 1) span.cover(addressed[k]);
      if (span.begin < 0 || span.end > rows[t]) {
#pragma omp atomic write
        out_of_range = 1;
      }
    }
#pragma omp barrier
    if (!out_of_range) {
      auto copy_of = [&](int t, int owner) {
        if (owner == 0 || !SUMMED[t - INPUTS]) return tensors[t];
        return copies[t - INPUTS] + (owner - 1) * rows[t] * ROW_SIZE[t];
      };
      Real* outputs[OUTPUTS];
      for (int t = INPUTS; t < INPUTS + OUTPUTS; t++) {
        Real* output = outputs[t - INPUTS] = copy_of(t, thread);
        const Span span = thread ? touched[thread][t] : Span{0, rows[t]};
        if (SUMMED[t - INPUTS] && span.begin < span.end)
          memset(output + span.begin * ROW_SIZE[t], 0,
                 (span.end - span.begin) * ROW_SIZE[t] * sizeof(Real));
      }
      evaluate(mine.begin, mine.end, tensors, outputs, indices);
#pragma omp barrier
      for (int t = INPUTS; t < INPUTS + OUTPUTS; t++) {
        const Span part = share(rows[t], thread, threads);
        for (int owner = 1; SUMMED[t - INPUTS] && owner < threads; owner++) {
          const Span span = touched[owner][t];
          const int64_t begin = span.begin > part.begin ? span.begin : part.begin;
          const int64_t end = span.end < part.end ? span.end : part.end;
          if (begin >= end) continue;
          Real *total = tensors[t], *copy = copy_of(t, owner);
#pragma omp simd
          for (int64_t k = begin * ROW_SIZE[t]; k < end * ROW_SIZE[t]; k++) total[k] += copy[k];
        }
      }
    }
  }
  return out_of_range;
}
