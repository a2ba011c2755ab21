#include "ir/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tiercel {

Fingerprint Hasher::finish() const {
  const XXH128_hash_t hash = XXH3_128bits(words_.data(), words_.size() * sizeof(uint64_t));
  return {hash.low64, hash.high64};
}

}  // namespace tiercel
