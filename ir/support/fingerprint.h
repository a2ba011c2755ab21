// 128-bit content hashes. Expressions are shared DAGs, so comparing them node by node could take exponential time;
// two things with one fingerprint are taken to be the same.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tiercel {

struct Fingerprint {
  uint64_t low = 0, high = 0;
  auto operator<=>(const Fingerprint&) const = default;
  struct Hash {
    size_t operator()(const Fingerprint& print) const { return print.low; }
  };
};

Fingerprint fingerprint_of(std::string_view bytes);

class Hasher {
 public:
  template <typename T>
  Hasher& add(T word) {
    if (count_ == words_.size()) absorb();
    words_[count_++] = static_cast<uint64_t>(word);
    return *this;
  }
  Hasher& add(Fingerprint print) { return add(print.low).add(print.high); }
  Fingerprint finish() const;

 private:
  // Replaces the words so far by their hash.
  void absorb();

  std::array<uint64_t, 32> words_;
  size_t count_ = 0;
};

}  // namespace tiercel
