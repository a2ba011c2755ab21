#include "ir/support/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tiercel {

Fingerprint fingerprint_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Fingerprint Hasher::finish() const {
  return fingerprint_of({reinterpret_cast<const char*>(words_.data()), count_ * sizeof(uint64_t)});
}

void Hasher::absorb() {
  const Fingerprint print = finish();
  count_ = 0;
  add(print);
}

}  // namespace tiercel
