// Shares the items among threads. The generated source defines the tables and `evaluate` first.
//
// Threads that add to one output either own its rows, if it is `grouped`, or get private copies
// that are merged in a fixed order. There are no atomics, and a result does not change between runs.
#include <omp.h>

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
extern "C" int run(int64_t items, int most_threads, int64_t grouped, Real** tensors,
                   const int64_t* rows, const int64_t** indices, Real** copies, Real* spare) {
  Owner any{grouped};
  int64_t most_rows = 0, widest = 0;
  for (int t = INPUTS; t < INPUTS + OUTPUTS; t++) {
    if (ROW_SIZE[t] > widest) widest = ROW_SIZE[t];
    if (!(grouped >> (t - INPUTS) & 1)) continue;
    any.indices |= USES[t] >> 1;
    if (rows[t] > most_rows) most_rows = rows[t];
  }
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
      Owner owner = any;
      owner.rows = share(most_rows, thread, threads);
      owner.spare = spare + thread * widest;
      auto is_copied = [&](int t) { return SUMMED[t - INPUTS] && !(grouped >> (t - INPUTS) & 1); };
      auto copy_of = [&](int t, int user) {
        if (user == 0 || !is_copied(t)) return tensors[t];
        return copies[t - INPUTS] + (user - 1) * rows[t] * ROW_SIZE[t];
      };
      auto added_to = [&](int t, int user) {
        return user && !grouped ? touched[user][t] : Span{0, rows[t]};
      };
      Real* outputs[OUTPUTS];
      for (int t = INPUTS; t < INPUTS + OUTPUTS; t++) {
        Real* output = outputs[t - INPUTS] = copy_of(t, thread);
        Span span = is_copied(t) ? added_to(t, thread) : owner.rows;
        if (span.end > rows[t]) span.end = rows[t];
        if (SUMMED[t - INPUTS] && span.begin < span.end)
          memset(output + span.begin * ROW_SIZE[t], 0,
                 (span.end - span.begin) * ROW_SIZE[t] * sizeof(Real));
      }
      evaluate(grouped ? Span{0, items} : mine, owner, tensors, outputs, indices);
#pragma omp barrier
      for (int t = INPUTS; t < INPUTS + OUTPUTS; t++) {
        const Span part = share(rows[t], thread, threads);
        for (int user = 1; is_copied(t) && user < threads; user++) {
          const Span span = added_to(t, user);
          const int64_t begin = span.begin > part.begin ? span.begin : part.begin;
          const int64_t end = span.end < part.end ? span.end : part.end;
          if (begin >= end) continue;
          Real *total = tensors[t], *copy = copy_of(t, user);
#pragma omp simd
          for (int64_t k = begin * ROW_SIZE[t]; k < end * ROW_SIZE[t]; k++) total[k] += copy[k];
        }
      }
    }
  }
  return out_of_range;
}
