// Vector arithmetic in the compiler's own vector types, which lower to AVX-512, AVX2 or NEON.
// The generated source defines Real, REAL_BYTES and CHANNELS first.
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)
#define INLINE static inline __attribute__((always_inline))
#define EACH(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < count; index++)

#if REAL_BYTES == 4
typedef int32_t Whole;
#define BY_PRECISION(single, twice) single
#else
typedef int64_t Whole;
#define BY_PRECISION(single, twice) twice
#endif
typedef Real Vector __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef Whole Bits __attribute__((vector_size(VECTOR_BYTES)));

INLINE Vector splat(Real x) { return x - Vector{}; }
INLINE Vector splat(Vector x) { return x; }

template <int bytes> struct Part { typedef Real Type __attribute__((vector_size(bytes))); };
template <int bytes> union Halves {
  typename Part<bytes>::Type whole;
  typename Part<bytes / 2>::Type half[2];
};

INLINE Bits first_lanes(int count) {
  constexpr Whole numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Bits lanes;
  memcpy(&lanes, numbers, sizeof lanes);
  return lanes < count;
}

// The first `count` lanes, fewer than all, for the end of a row. The others load as zero.
#if defined(__AVX512F__)
// GCC's and Clang's builtins, as immintrin.h would take most of the time of a build.
INLINE Vector load_first(const Real* from, int count) {
  return BY_PRECISION(__builtin_ia32_loadups512_mask, __builtin_ia32_loadupd512_mask)(
      from, Vector{}, (1 << count) - 1);
}
INLINE void store_first(Real* to, Vector x, int count) {
  BY_PRECISION(__builtin_ia32_storeups512_mask, __builtin_ia32_storeupd512_mask)(
      to, x, (1 << count) - 1);
}
#else
#if defined(__AVX__)
INLINE Vector load_first(const Real* from, int count) {
  Vector x;
  asm(BY_PRECISION("vmaskmovps", "vmaskmovpd") " %1, %2, %0"
      : "=x"(x)
      : "m"(*(const Vector*)from), "x"(first_lanes(count)));
  return x;
}
#else
INLINE Vector load_first(const Real* from, int count) {
  Vector x = {};
  EACH(lane, LANES) if (lane < count) x[lane] = from[lane];
  return x;
}
#endif
// By halves. AVX has a masked store too, but it is microcoded on AMD's processors.
template <int bytes = VECTOR_BYTES>
INLINE void store_first(Real* to, typename Part<bytes>::Type x, int count) {
  if constexpr (bytes == 2 * REAL_BYTES) {
    if (count) *to = x[0];
  } else {
    constexpr int half = bytes / 2 / REAL_BYTES;
    const Halves<bytes> both = {x};
    if (count < half) return store_first<bytes / 2>(to, both.half[0], count);
    memcpy(to, &both.half[0], bytes / 2);
    store_first<bytes / 2>(to + half, both.half[1], count - half);
  }
}
#endif

INLINE Vector load(const Real* from, int count) {
  return count == LANES ? *(const Vector*)from : load_first(from, count);
}
INLINE void store(Real* to, Vector x, int count) {
  if (count == LANES) *(Vector*)to = x;
  else store_first(to, x, count);
}
INLINE void accumulate(Real* to, Vector x, int count) { store(to, load(to, count) + x, count); }
INLINE Vector only(Vector x, int count) {
  return count == LANES ? x : (Vector)((Bits)x & first_lanes(count));
}

template <int bytes = VECTOR_BYTES> INLINE Real sum_lanes(typename Part<bytes>::Type x) {
  if constexpr (bytes == 2 * REAL_BYTES) {
    return x[0] + x[1];
  } else {
    const Halves<bytes> both = {x};
    return sum_lanes<bytes / 2>(both.half[0] + both.half[1]);
  }
}

// NaN stays NaN.
INLINE Vector clamped(Vector x, Vector low, Vector high) {
#if defined(__AVX__)  // GCC would compare and blend
  asm("vmaxp" BY_PRECISION("s", "d") " %0, %1, %0" : "+v"(x) : "v"(low));
  asm("vminp" BY_PRECISION("s", "d") " %0, %1, %0" : "+v"(x) : "v"(high));
  return x;
#else
  return x < low ? low : x > high ? high : x;
#endif
}

// exp(x) = scale * (1 + excess), kept apart so that tanh loses nothing near zero.
struct Exponential { Vector scale, excess; };

INLINE Exponential exponential(Vector x) {
  constexpr int mantissa = BY_PRECISION(23, 52), bias = BY_PRECISION(127, 1023);
  // Far from underflow, so that products of the result do not become slow subnormals.
  constexpr Real limit = BY_PRECISION(60, 600);
  constexpr Real rounder = Real(3) * (Whole(1) << (mantissa - 1));
  constexpr Real ln2_high = 0.693145751953125, ln2_low = 1.42860682030941723212e-6;
  x = clamped(x, splat(-limit), splat(limit));
  Vector rounded = x * Real(1.44269504088896340736) + rounder, n = rounded - rounder;
  Vector r = x - n * ln2_high - n * ln2_low;
  constexpr int degree = BY_PRECISION(7, 13);  // |r| <= ln(2) / 2: the next term is below rounding
  Real coefficient = 1 / BY_PRECISION(5040.0, 6227020800.0);
  Vector series = splat(coefficient);
#pragma GCC unroll 16
  for (int k = degree; k > 1; k--) series = series * r + (coefficient *= k);
  return {(Vector)(((Bits)rounded + bias) << mantissa), series * r};
}

INLINE Vector vector_exp(Vector x) {
  Exponential e = exponential(x);
  return e.scale + e.scale * e.excess;
}
INLINE Vector vector_sigmoid(Vector x) { return 1 / (1 + vector_exp(-x)); }
INLINE Vector vector_tanh(Vector x) {
  Exponential e = exponential(x + x);
  Vector minus_one = (e.scale - 1) + e.scale * e.excess;
  return minus_one / (minus_one + 2);
}
INLINE Vector vector_sqrt(Vector x) {
#pragma omp simd
  for (int lane = 0; lane < LANES; lane++)
    x[lane] = BY_PRECISION(__builtin_sqrtf, __builtin_sqrt)(x[lane]);
  return x;
}
#if REAL_BYTES == 4
// erfc(x) exp(x^2) / t is smooth in t = 2 / (2 + x). This is its Chebyshev interpolant for x in
// [0, 8], as a polynomial in t - 0.6. It errs by 5e-8, which is below float32's rounding.
INLINE Vector vector_erfc(Vector x) {
  constexpr Real coefficients[] = {-0.0575418263, 0.00105172617, 0.112145355,
                                   -0.0389714265, -0.207748966,  0.0687372838,
                                   0.591469696,   0.802588053,   0.58522449};
  const Vector t = 2 / (2 + (x < 0 ? -x : x));
  Vector series = {};
#pragma GCC unroll 16
  for (Real coefficient : coefficients) series = series * (t - Real(0.6)) + coefficient;
  const Vector tail = vector_exp(-(x * x)) * (t * series);
  return x < 0 ? 2 - tail : tail;
}
#else
static Vector vector_erfc(Vector x) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_erfc(x[lane]);
  return x;
}
#endif
