#include "ir/scalar/strides.h"

#include <algorithm>
#include <numeric>

#include "ir/support/error.h"

namespace tiercel {
namespace {

// Positive if dimension `a` should lie outside `b`, negative if inside, and 0 if no operand says.
int compare_dims(int a, int b, const Sizes& sizes, const std::vector<Sizes>& operand_strides) {
  for (const Sizes& strides : operand_strides) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] < strides[b]) return -1;
    if (strides[a] > strides[b] || sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

}  // namespace

bool Geometry::empty() const {
  return std::ranges::any_of(sizes, [](const Sym& size) { return static_cast<bool>(size == 0); });
}

std::vector<int> row_major_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int> channels_last_order(int rank) {
  std::vector<int> order = row_major_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<int> order_by_stride(const Geometry& geometry) {
  std::vector<int> order = row_major_order(geometry.rank());
  std::ranges::stable_sort(order, std::greater<>(), [&](int dim) { return geometry.strides[dim].hint(); });
  return order;
}

Sizes dense_strides(const Sizes& sizes, const std::vector<int>& order) {
  Sizes strides(sizes.size());
  Sym step = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = step;
    if (!sizes[*dim].is(0)) step = step * sizes[*dim];
  }
  return strides;
}

Sizes contiguous_strides(const Sizes& sizes) {
  return dense_strides(sizes, row_major_order(static_cast<int>(sizes.size())));
}

Sizes channels_last_strides(const Sizes& sizes) {
  return dense_strides(sizes, channels_last_order(static_cast<int>(sizes.size())));
}

bool is_dense_in(const Geometry& geometry, const std::vector<int>& order) {
  const Sizes dense = dense_strides(geometry.sizes, order);
  return std::all_of(order.rbegin(), order.rend(),
                     [&](int dim) { return geometry.sizes[dim] == 1 || geometry.strides[dim] == dense[dim]; });
}

bool is_contiguous(const Geometry& geometry) {
  return geometry.empty() || is_dense_in(geometry, row_major_order(geometry.rank()));
}

bool is_channels_last(const Geometry& geometry) {
  return (geometry.rank() == 4 || geometry.rank() == 5) && is_dense_in(geometry, channels_last_order(geometry.rank()));
}

bool is_dense(const Geometry& geometry) { return geometry.empty() || is_dense_in(geometry, order_by_stride(geometry)); }

bool has_no_overlap(const Geometry& geometry) {
  const std::vector<int> order = order_by_stride(geometry);
  Sym reach = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (geometry.sizes[*dim] <= 1) continue;
    if (geometry.strides[*dim] <= reach) return false;
    reach = reach + (geometry.sizes[*dim] - 1) * geometry.strides[*dim];
  }
  return true;
}

Sym span_of(const Geometry& geometry) {
  if (geometry.empty()) return 0;
  Sym span = 1;
  for (int dim = 0; dim < geometry.rank(); ++dim) span = span + (geometry.sizes[dim] - 1) * geometry.strides[dim];
  return span;
}

bool suggests_channels_last(const Geometry& geometry) {
  if ((geometry.rank() != 4 && geometry.rank() != 5) || geometry.strides[1] == 0) return false;
  const std::vector<int> order = channels_last_order(geometry.rank());
  Sym least = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (geometry.sizes[*dim] == 0 || geometry.strides[*dim] < least) return false;
    // [N, 1, 1, 1] with equal strides could be either, and counts as contiguous.
    if (*dim == 0 && least == geometry.strides[1]) return false;
    least = geometry.strides[*dim] * geometry.sizes[*dim];
  }
  return true;
}

Sizes suggested_strides(const Geometry& like, const Sizes& sizes) {
  return suggests_channels_last(like) ? channels_last_strides(sizes) : contiguous_strides(sizes);
}

Sizes preserved_strides(const Geometry& geometry) {
  return is_dense(geometry) ? geometry.strides : nearest_dense_strides(geometry.sizes, {geometry.strides});
}

Sizes broadcast_sizes(const Sizes& a, const Sizes& b) {
  Sizes sizes = a.size() >= b.size() ? a : b;
  const Sizes& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = sizes.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    Sym& size = sizes[skipped + i];
    if (shorter[i] == 1) continue;
    if (size != 1 && size != shorter[i]) {
      fail("sizes {} and {} do not broadcast: they differ at dimension {}", describe(a), describe(b), skipped + i);
    }
    if (size == 1) size = shorter[i];
  }
  return sizes;
}

Sizes broadcast_strides(const Geometry& geometry, const Sizes& sizes) {
  Sizes strides(sizes.size());
  const size_t skipped = sizes.size() - geometry.sizes.size();
  for (int dim = 0; dim < geometry.rank(); ++dim) {
    const bool stretched = geometry.sizes[dim] == 1 && sizes[skipped + dim] != 1;
    strides[skipped + dim] = stretched ? Sym(0) : geometry.strides[dim];
  }
  return strides;
}

Sizes nearest_dense_strides(const Sizes& sizes, const std::vector<Sizes>& operand_strides) {
  // An insertion sort, innermost first, that steps over pairs which no operand orders.
  std::vector<int> order = row_major_order(static_cast<int>(sizes.size()));
  std::ranges::reverse(order);
  for (int i = 1; i < std::ssize(order); ++i) {
    int moving = i;
    for (int j = i - 1; j >= 0; --j) {
      const int comparison = compare_dims(order[j], order[moving], sizes, operand_strides);
      if (comparison < 0) break;
      if (comparison > 0) {
        std::swap(order[j], order[moving]);
        moving = j;
      }
    }
  }
  std::ranges::reverse(order);
  return dense_strides(sizes, order);
}

Sizes elementwise_strides(const Sizes& sizes, const std::vector<Geometry>& operands) {
  const auto all = [&](auto&& test) { return std::ranges::all_of(operands, test); };
  if (all([&](const Geometry& operand) { return equal(operand.sizes, sizes); })) {
    if (all(is_contiguous)) return contiguous_strides(sizes);
    if (sizes.size() == 4 && all(is_channels_last)) return channels_last_strides(sizes);
    const Sizes& first = operands.front().strides;
    if (all([&](const Geometry& operand) { return is_dense(operand) && equal(operand.strides, first); })) return first;
  }
  std::vector<Sizes> strides;
  strides.reserve(operands.size());
  for (const Geometry& operand : operands) strides.push_back(broadcast_strides(operand, sizes));
  return nearest_dense_strides(sizes, strides);
}

std::optional<Sizes> view_strides(const Geometry& geometry, const Sizes& sizes) {
  if (geometry.rank() == 0) return Sizes(sizes.size(), 1);
  if (geometry.empty()) return equal(geometry.sizes, sizes) ? geometry.strides : contiguous_strides(sizes);
  // Each run of old dimensions that is contiguous within itself must be covered by a run of new ones.
  Sizes strides(sizes.size());
  int next = static_cast<int>(sizes.size()) - 1;
  Sym unit = geometry.strides.back();
  Sym run = 1;
  for (int dim = geometry.rank() - 1; dim >= 0; --dim) {
    run = run * geometry.sizes[dim];
    if (dim > 0 && (geometry.sizes[dim - 1] == 1 || geometry.strides[dim - 1] == run * unit)) continue;
    Sym covered = 1;
    for (; next >= 0 && (covered < run || sizes[next] == 1); --next) {
      strides[next] = covered * unit;
      covered = covered * sizes[next];
    }
    if (covered != run) return std::nullopt;
    if (dim > 0) unit = geometry.strides[dim - 1];
    run = 1;
  }
  return next < 0 ? std::optional(strides) : std::nullopt;
}

}  // namespace tiercel
