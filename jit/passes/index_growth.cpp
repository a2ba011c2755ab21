#include "jit/passes/index_growth.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "ir/scalar/rewrite.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// As a tree, which is how its bounds are worked out. Only atoms that vary count.
int64_t size_of(const Sym& index) {
  int64_t size = 0;
  for (const Term& term : index.terms()) {
    for (const AtomPtr& atom : term.factors) size += atom->vars ? 1 + size_of(atom->a) + size_of(atom->b) : 0;
  }
  return size;
}

// A remainder is a difference, whose terms may be far larger than the index that they add up to.
bool has_small_terms(const Sym& index) {
  return fits_int32(index) && std::ranges::all_of(index.terms(), [](const Term& term) {
           return std::ranges::all_of(term.factors, [](const AtomPtr& atom) { return has_small_terms(atom->a); });
         });
}

}  // namespace

void IndexGrowth::add(const Index& coords) {
  for (const Sym& coord : coords) {
    size_ = std::max(size_, size_of(coord));
    if (!divides_a_var(coord)) continue;
    divides_ = true;
    has_large_terms_ = has_large_terms_ || !has_small_terms(coord);
  }
}

void IndexGrowth::add(const Expr& body) {
  for_each_node({&body, 1}, [&](const Expr& x) { add(x->coords); });
}

bool IndexGrowth::admits(const IndexGrowth& reader) const {
  return size_ * reader.size_ <= policy::kLargestInlinedIndex && !(has_large_terms_ && reader.divides_);
}

}  // namespace tiercel
