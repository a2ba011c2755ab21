// 128-bit content hashes. Expressions are shared DAGs, so comparing them node by node could take exponential time;
// two things with one fingerprint are taken to be the same.
#pragma once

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
  Hasher() { words_.reserve(16); }
  template <typename T>
  Hasher& add(T word) {
    words_.push_back(static_cast<uint64_t>(word));
    return *this;
  }
  Hasher& add(Fingerprint print) { return add(print.low).add(print.high); }
  Fingerprint finish() const;

 private:
  std::vector<uint64_t> words_;
};

}  // namespace tiercel
