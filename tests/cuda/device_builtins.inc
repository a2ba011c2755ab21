// What CUDA gives a kernel, for g++. It includes no header of the system's, to compile quickly.
#include "emulation.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static  // blocks run one at a time
#define __launch_bounds__(threads)
#define threadIdx (current->thread)
#define blockIdx (current->block)
#define gridDim (current->grid)
#define memcpy __builtin_memcpy

static const stand_in::Thread* current;

#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos) UNARY(exp2) UNARY(log2) UNARY(log10) UNARY(erfc) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(logb)
BINARY(fmod) BINARY(copysign) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmin) BINARY(fmax)
extern "C" float fmaf(float, float, float), ldexpf(float, int);
extern "C" double fma(double, double, double), ldexp(double, int), lgamma(double);
static float lgammaf(float x) { return lgamma(x); }  // as the interpreter has it

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
template <class To, class T> To saturated(T x, To least, To of_nan) { return x != x ? of_nan : x < (T)least ? least : x >= -(T)least ? ~least : (To)x; }
inline int __float2int_rz(float x) { return saturated(x, 1 << 31, 0); }
inline int __double2int_rz(double x) { return saturated(x, 1 << 31, 1 << 31); }
inline long long __float2ll_rz(float x) { return saturated(x, 1LL << 63, 1LL << 63); }
inline long long __double2ll_rz(double x) { return saturated(x, 1LL << 63, 1LL << 63); }
inline char* dynamic_shared() { return current->dynamic_shared; }

// A thread runs until it meets others, so these need no lock.
template <class T> T atomicAdd(T* place, T x) { const T old = *place; *place = old + x; return old; }
template <class T> T atomicCAS(T* place, T expected, T fresh) { const T old = *place; if (old == expected) *place = fresh; return old; }

template <class T> T from_lane(const void* site, unsigned mask, T x, int lane) {
  if (mask != 0xffffffffu) __builtin_trap();
  const stand_in::Thread* self = current;
  unsigned long long bits = 0;
  memcpy(&bits, &x, sizeof(T));
  bits = self->exchange(site, bits, lane);
  current = self;
  memcpy(&x, &bits, sizeof(T));
  return x;
}

#define SITE __builtin_return_address(0)
#define LANE ((int)threadIdx.x % 32)

// A lane outside the caller's group of `width` leaves the caller its own value.
template <class T> T __shfl_sync(unsigned mask, T x, int lane, int width = 32) {
  return from_lane(SITE, mask, x, LANE / width * width + lane % width);
}
template <class T> T __shfl_down_sync(unsigned mask, T x, int apart, int width = 32) {
  return from_lane(SITE, mask, x, LANE % width + apart < width ? LANE + apart : LANE);
}
template <class T> T __shfl_up_sync(unsigned mask, T x, int apart, int width = 32) {
  return from_lane(SITE, mask, x, LANE % width >= apart ? LANE - apart : LANE);
}
inline void __syncwarp() { from_lane(SITE, 0xffffffffu, 0, LANE); }
inline void __syncthreads() {
  const stand_in::Thread* self = current;
  self->meet_block(SITE);
  current = self;
}

template <class T> constexpr bool kIsPointer = false;
template <class T> constexpr bool kIsPointer<T*> = true;

template <auto kKernel, class... Ts> stand_in::Entry entry_of(void (*)(Ts...), int most_threads) {
  static_assert(((sizeof(Ts) == 8) && ...));
  static constexpr bool kPointers[] = {kIsPointer<Ts>...};
  struct InOrder { InOrder(Ts... values) { kKernel(values...); } };
  const auto run = [](const stand_in::Thread* thread, const long long* arguments) {
    current = thread;
    InOrder{__builtin_bit_cast(Ts, *arguments++)...};
  };
  return {run, sizeof...(Ts), most_threads, kPointers};
}
