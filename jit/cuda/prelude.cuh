// What Tiercel's CUDA kernels share. It includes nothing, since NVRTC has no headers. ir/scalar/scalar_op.h says what each t_ means.
#define HELPER __device__ __forceinline__

struct Bool { unsigned char bits; };
struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

#ifdef __CUDA_ARCH__
HELPER float from_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
HELPER unsigned short to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
HELPER char* dynamic_shared() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}
#endif

// Between memory and registers.
template <class T> HELPER T widen(T x) { return x; }
HELPER int widen(unsigned char x) { return x; }
HELPER int widen(signed char x) { return x; }
HELPER int widen(short x) { return x; }
HELPER bool widen(Bool x) { return x.bits != 0; }
HELPER float widen(Half x) { return from_half(x.bits); }
HELPER float widen(BFloat x) { return __uint_as_float((unsigned)x.bits << 16); }

template <class To, class T> HELPER To narrow(T x) { return (To)x; }
template <> HELPER Bool narrow<Bool>(bool x) { return {x}; }
template <> HELPER Half narrow<Half>(float x) { return {to_half(x)}; }
template <> HELPER BFloat narrow<BFloat>(float x) {
  const unsigned bits = __float_as_uint(x);
  return {(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T lane[N]; };
template <int N, class T> HELPER bool is_aligned(const T* p) { return (unsigned long long)p % alignof(Pack<T, N>) == 0; }

// Arithmetic. `Wrapping` is the type in which a sum or a product may overflow.
template <class T> struct Traits { using Wrapping = T; static constexpr bool is_integer = false; };
template <> struct Traits<int> { using Wrapping = unsigned; static constexpr bool is_integer = true; };
template <> struct Traits<long long> { using Wrapping = unsigned long long; static constexpr bool is_integer = true; };
template <class T> using Wrapping = typename Traits<T>::Wrapping;

// As in eager on a GPU, a float that no integer can hold saturates.
template <class To, class T> HELPER To convert(T x) { return (To)x; }
template <> HELPER int convert<int>(float x) { return __float2int_rz(x); }
template <> HELPER int convert<int>(double x) { return __double2int_rz(x); }
template <> HELPER long long convert<long long>(float x) { return __float2ll_rz(x); }
template <> HELPER long long convert<long long>(double x) { return __double2ll_rz(x); }

HELPER int t_bits(float x) { return __float_as_uint(x); }
HELPER float t_bits(int x) { return __uint_as_float(x); }
HELPER long long t_bits(double x) { return __double_as_longlong(x); }
HELPER double t_bits(long long x) { return __longlong_as_double(x); }

template <class T> HELPER T t_add(T a, T b) { return (Wrapping<T>)a + (Wrapping<T>)b; }
template <class T> HELPER T t_sub(T a, T b) { return (Wrapping<T>)a - (Wrapping<T>)b; }
template <class T> HELPER T t_mul(T a, T b) { return (Wrapping<T>)a * (Wrapping<T>)b; }
template <class T> HELPER T t_neg(T a) { return -(Wrapping<T>)a; }
template <class T> HELPER T t_abs(T a) { return a < 0 ? t_neg(a) : a; }
template <class T> HELPER T t_div(T a, T b) {
  if constexpr (Traits<T>::is_integer) {
    return b == -1 ? t_neg(a) : b == 0 ? 0 : a / b;
  } else {
    return a / b;
  }
}
template <class T> HELPER T t_rem(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T> HELPER T t_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> HELPER T t_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> HELPER T t_and(T a, T b) { return a & b; }
template <class T> HELPER T t_or(T a, T b) { return a | b; }
template <class T> HELPER T t_xor(T a, T b) { return a ^ b; }
template <class T> HELPER T t_shl(T a, T b) { return (Wrapping<T>)b < 8 * sizeof(T) ? (Wrapping<T>)a << b : 0; }
template <class T> HELPER T t_shr(T a, T b) { return a >> ((Wrapping<T>)b < 8 * sizeof(T) ? b : (T)(8 * sizeof(T) - 1)); }
template <class T> HELPER bool t_eq(T a, T b) { return a == b; }
template <class T> HELPER bool t_ne(T a, T b) { return a != b; }
template <class T> HELPER bool t_lt(T a, T b) { return a < b; }
template <class T> HELPER bool t_le(T a, T b) { return a <= b; }
template <class T> HELPER T t_pow(T base, T exponent) {
  if (exponent < 0) return base == -1 ? 1 - 2 * (exponent & 1) : base == 1;
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = t_mul(base, base)) result = exponent & 1 ? t_mul(result, base) : result;
  return result;
}
HELPER float t_scale(float x, float n) { return ldexpf(x, (int)fmaxf(-4096, fminf(n, 4096))); }
HELPER double t_scale(double x, double n) { return ldexp(x, (int)fmax(-4096.0, fmin(n, 4096.0))); }
template <class T> HELPER T divide_down(T a, T b) { return a / b - (a % b < 0); }

// An element narrower than a word is changed within the word that holds it.
template <class T, class F> HELPER void update_atomically(T* place, F change) {
  if constexpr (sizeof(T) == 8) {
    for (unsigned long long old = *(unsigned long long*)place, seen;; old = seen) {
      T element;
      unsigned long long fresh;
      memcpy(&element, &old, 8);
      element = change(element);
      memcpy(&fresh, &element, 8);
      if ((seen = atomicCAS((unsigned long long*)place, old, fresh)) == old) return;
    }
  } else {
    const unsigned within = (unsigned long long)place % 4, mask = 0xffffffffu >> (32 - 8 * sizeof(T)) << 8 * within;
    unsigned* word = (unsigned*)((char*)place - within);
    for (unsigned old = *word, seen;; old = seen) {
      T element;
      unsigned bits = old >> 8 * within;
      memcpy(&element, &bits, sizeof(T));
      element = change(element);
      memcpy(&bits, &element, sizeof(T));
      if ((seen = atomicCAS(word, old, (old & ~mask) | (bits << 8 * within & mask))) == old) return;
    }
  }
}

// Teams. Every thread of the block calls these, and every member gets the same bits. `+x` makes an int of a bool.
constexpr unsigned kWholeWarp = 0xffffffffu;

template <int kTeam, bool kInterleaves, class T, class F> HELPER T reduce_team(T x, F combine, long long* exchange) {
  if constexpr (!kInterleaves) {
    constexpr int width = kTeam < 32 ? kTeam : 32;
    for (int apart = width / 2; apart > 0; apart /= 2) x = combine(x, (T)__shfl_down_sync(kWholeWarp, +x, apart, width));
    x = (T)__shfl_sync(kWholeWarp, +x, 0, width);
  }
  if constexpr (kInterleaves || kTeam > 32) {
    T* shared = (T*)exchange;
    shared[threadIdx.x] = x;
    __syncthreads();
    x = shared[threadIdx.x % 32];
    for (int warp = 1; warp < (kInterleaves ? kTeam : kTeam / 32); ++warp) x = combine(x, shared[32 * warp + threadIdx.x % 32]);
    __syncthreads();
  }
  return x;
}

// For a team of one or of a warp. `carried` is the total so far.
template <int kTeam, class T, class F> HELPER T scan_team(T x, T& carried, F combine) {
  if constexpr (kTeam == 1) {
    return carried = combine(carried, x);
  } else {
    for (int apart = 1; apart < 32; apart *= 2) {
      const T earlier = (T)__shfl_up_sync(kWholeWarp, +x, apart);
      if ((int)threadIdx.x % 32 >= apart) x = combine(earlier, x);
    }
    x = combine(carried, x);
    carried = (T)__shfl_sync(kWholeWarp, +x, 31);
    return x;
  }
}
