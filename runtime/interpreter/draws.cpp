#include "runtime/interpreter/draws.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "runtime/interpreter/box_muller.h"
#include "runtime/values/elements.h"

namespace tiercel {
namespace {

using Distribution = routine::Draw::Distribution;

constexpr int kBatch = 1024;

template <typename Work>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Work& work) {
  work();
}

template <typename Work>
void vectorised(const Work& work) {
  __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? with_avx2(work) : work();
}

// Calls work(first, size) for each batch.
template <typename Work>
void in_batches(int64_t count, const Work& work) {
  vectorised([&] {
    for (int64_t first = 0; first < count; first += kBatch)
      work(first, static_cast<int>(std::min<int64_t>(kBatch, count - first)));
  });
}

uint64_t joined(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }
int64_t low_53_bits(const uint32_t* words) { return static_cast<int64_t>(joined(words[0] & 0x1fffff, words[1])); }

// From 0 up to 1: the low bits of one word, or of two.
void fill_fractions(Generator& generator, float* out, int count) {
  std::array<uint32_t, kBatch> words;
  generator.fill({words.data(), static_cast<size_t>(count)});
  for (int i = 0; i < count; ++i) out[i] = static_cast<float>(static_cast<int32_t>(words[i] & 0xffffff)) * 0x1p-24F;
}

void fill_fractions(Generator& generator, double* out, int count) {
  std::array<uint32_t, size_t{2} * kBatch> words;
  generator.fill({words.data(), size_t{2} * count});
  for (ptrdiff_t i = 0; i < count; ++i) out[i] = static_cast<double>(low_53_bits(&words[2 * i])) * 0x1p-53;
}

template <typename Real>
Real rounded(Real x, DType dtype) {
  if (dtype == DType::Float16) return float16_to_float(float_to_float16(static_cast<float>(x)));
  return dtype == DType::BFloat16 ? bfloat16_to_float(float_to_bfloat16(static_cast<float>(x))) : x;
}

// The distributions of floats. `Real` is the dtype's compute type.
template <typename Real>
class Floats {
 public:
  Floats(const Drawing& drawing, std::byte* out, Generator& generator)
      : dtype_(drawing.dtype),
        first_(std::bit_cast<double>(drawing.first)),
        second_(std::bit_cast<double>(drawing.second)),
        out_(out),
        generator_(generator) {}

  void uniform(int64_t count) {
    const auto low = static_cast<Real>(first_), high = static_cast<Real>(second_);
    const Real excluded = rounded(high, dtype_);
    in_batches(count, [&](int64_t first, int size) {
      fill_fractions(generator_, batch_.data(), size);
      for (int i = 0; i < size; ++i) batch_[i] = std::fma(batch_[i], high - low, low);
      for (const DType half : {DType::Float16, DType::BFloat16}) {
        for (int i = 0, end = dtype_ == half ? size : 0; i < end; ++i) batch_[i] = rounded(batch_[i], half);
      }
      for (int i = 0; i < size; ++i) batch_[i] = batch_[i] == excluded ? low : batch_[i];
      store(first, size);
    });
  }

  void normal(int64_t count) {
    in_batches(count, [&](int64_t first, int size) {
      for (int i = 0; i < size; ++i) batch_[i] = static_cast<Real>(std::fma(next_normal(), second_, first_));
      store(first, size);
    });
  }

  void exponential(int64_t count) {
    in_batches(count, [&](int64_t first, int size) {
      std::array<double, kBatch> fractions;
      fill_fractions(generator_, fractions.data(), size);
      for (int i = 0; i < size; ++i) batch_[i] = static_cast<Real>(-1 / first_ * std::log1p(-fractions[i]));
      store(first, size);
    });
  }

  // A last block is drawn over the end. Before that, the wider floats use up numbers for the part of a block that is
  // left.
  void blocked_normal(int64_t count) {
    const auto fill_blocks = [&](int64_t start, int64_t length) {
      in_batches(length, [&](int64_t first, int size) {
        fill_fractions(generator_, batch_.data(), size);
        for (int i = 0; i < size; i += box_muller::kBlock)
          box_muller::transform(&batch_[i], static_cast<Real>(first_), static_cast<Real>(second_));
        store(start + first, size);
      });
    };
    const int rest = static_cast<int>(count % box_muller::kBlock);
    fill_blocks(0, count - rest);
    if (rest == 0) return;
    if (!is_half(dtype_)) fill_fractions(generator_, batch_.data(), rest);
    fill_blocks(count - box_muller::kBlock, box_muller::kBlock);
  }

 private:
  double next_normal() {
    if (generator_.spare_normal) return *std::exchange(generator_.spare_normal, std::nullopt);
    std::array<double, 2> fractions;
    fill_fractions(generator_, fractions.data(), 2);
    const double radius = std::sqrt(-2 * std::log1p(-fractions[1]));
    const auto [cosine, sine] = box_muller::on_circle(fractions[0]);
    generator_.spare_normal = radius * sine;
    return radius * cosine;
  }

  void store(int64_t first, int size) { write_elements(dtype_, out_, {first, 1}, batch_.data(), size); }

  DType dtype_;
  double first_, second_;
  std::byte* out_;
  Generator& generator_;
  std::array<Real, kBatch> batch_;
};

template <typename Real>
void fill_floats(const Drawing& drawing, std::byte* out, int64_t count, Generator& generator) {
  Floats<Real> floats(drawing, out, generator);
  if (drawing.distribution == Distribution::Uniform) return floats.uniform(count);
  if (drawing.distribution == Distribution::Exponential) return floats.exponential(count);
  drawing.distribution == Distribution::Normal ? floats.normal(count) : floats.blocked_normal(count);
}

void fill_integers(uint64_t low, uint64_t range, uint64_t* out, int64_t count, Generator& generator) {
  const bool takes_two_words = range >= 1 << 28;
  in_batches(count, [&](int64_t first, int size) {
    std::array<uint32_t, size_t{2} * kBatch> words;
    generator.fill({words.data(), static_cast<size_t>(size) << takes_two_words});
    for (ptrdiff_t i = 0; i < size; ++i)
      out[first + i] = low + (takes_two_words ? joined(words[2 * i], words[2 * i + 1]) % range
                                              : words[i] % static_cast<uint32_t>(range));
  });
}

void fill_permutation(int64_t* out, int64_t count, Generator& generator) {
  std::iota(out, out + count, 0);
  in_batches(count - 1, [&](int64_t first, int size) {
    std::array<uint32_t, kBatch> words;
    generator.fill({words.data(), static_cast<size_t>(size)});
    for (int64_t i = first; i < first + size; ++i)
      std::swap(out[i], out[i + words[i - first] % static_cast<uint32_t>(count - i)]);
  });
}

// Each takes a float64 fraction, whose 53 bits compare as an integer.
void fill_truths(double probability, uint8_t* out, int64_t count, Generator& generator) {
  const auto bound = static_cast<int64_t>(std::ceil(probability * 0x1p53));
  in_batches(count, [&](int64_t first, int size) {
    std::array<uint32_t, size_t{2} * kBatch> words;
    generator.fill({words.data(), size_t{2} * size});
    const int64_t own_bound = bound;  // a store of bytes could change anything that is not local
    uint8_t* const batch = out + first;
    for (ptrdiff_t i = 0; i < size; ++i) batch[i] = low_53_bits(&words[2 * i]) < own_bound;
  });
}

// Compares one draw, and the generator after it, with the host's.
bool agrees(Host& host, Distribution distribution, DType dtype, const std::vector<Literal>& numbers,
            Generator generator) {
  static constexpr std::array kOps = {"uniform_",   "normal_", "normal_", "exponential_",
                                      "bernoulli_", "random_", "randperm"};
  const int64_t count = distribution == Distribution::Normal ? box_muller::kBlock - 1 : kBatch + 13;
  const Tensor theirs = host.allocate(dtype, {count}, {1}, kCpu);
  Value::List args = {{theirs}};
  std::array<Bits, 2> bits{};
  for (const Literal& number : numbers) {
    const auto* real = std::get_if<double>(&number);
    bits[args.size() - 1] = real ? std::bit_cast<Bits>(*real) : std::get<int64_t>(number);
    args.push_back({number});
  }
  Generator own = generator;
  if (!host.fill_from(generator, kOps[static_cast<size_t>(distribution)], args)) return false;
  std::vector<int64_t> ours(count);
  draw({distribution, dtype, bits[0], bits[1]}, reinterpret_cast<std::byte*>(ours.data()), count, own);
  return own == generator && std::memcmp(ours.data(), theirs->data, count * size_of(dtype)) == 0;
}

bool samples_agree(Host& host, Distribution distribution, DType dtype) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    std::vector<Literal> numbers = {-0.3 * seed, 1.7};
    if (distribution == Distribution::Permutation) numbers.clear();
    if (distribution == Distribution::Integers) numbers = {int64_t{-5}, int64_t{1} << (6 * seed + 5)};
    if (distribution == Distribution::Bernoulli || distribution == Distribution::Exponential)
      numbers = {0.11 * (seed + 1)};
    if (!agrees(host, distribution, dtype, numbers, Generator::seeded(seed))) return false;
  }
  return true;
}

}  // namespace

void draw(const Drawing& drawing, std::byte* out, int64_t count, Generator& generator) {
  const auto [distribution, dtype, first, second] = drawing;
  switch (distribution) {
    case Distribution::Bernoulli:
      return fill_truths(std::bit_cast<double>(first), reinterpret_cast<uint8_t*>(out), count, generator);
    case Distribution::Integers:
      return fill_integers(first, second - first, reinterpret_cast<uint64_t*>(out), count, generator);
    case Distribution::Permutation: return fill_permutation(reinterpret_cast<int64_t*>(out), count, generator);
    default: (dtype == DType::Float64 ? fill_floats<double> : fill_floats<float>)(drawing, out, count, generator);
  }
}

bool draws_as_host_does(Distribution distribution, DType dtype, Host& host) {
  enum class Verdict : uint8_t { Unknown, Same, Other };
  constexpr size_t kDistributions = static_cast<size_t>(Distribution::Permutation) + 1;
  static std::array<std::array<std::atomic<Verdict>, kDTypes.size()>, kDistributions> verdicts{};
  if (!host.has_ops()) return true;
  std::atomic<Verdict>& verdict = verdicts[static_cast<size_t>(distribution)][static_cast<size_t>(dtype)];
  if (verdict == Verdict::Unknown) verdict = samples_agree(host, distribution, dtype) ? Verdict::Same : Verdict::Other;
  return verdict == Verdict::Same;
}

}  // namespace tiercel
