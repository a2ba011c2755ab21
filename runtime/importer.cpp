#include "runtime/importer.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tiercel {

void History::declare_symbolic(const std::string& path, std::string_view label) {
  Entry& entry = entries_[path];
  if (std::exchange(entry.symbolic, true)) return;
  if (!label.empty()) entry.trail = Hasher().add(std::hash<std::string_view>()(label)).finish();
}

const History::Entry& History::observe(const std::string& path, int64_t value) {
  Entry& entry = entries_[path];
  if (entry.recording == recordings_) return entry;
  entry.symbolic = entry.symbolic || (entry.recording != 0 && entry.value != value);
  entry.value = value;
  entry.trail = Hasher().add(entry.trail).add(value).finish();
  entry.recording = recordings_;
  return entry;
}

Arg Importer::import(int register_id, const std::string& path, const Value& value) {
  Guard guard{.path = path};
  Arg arg = import(value, guard);
  guards_.roots.push_back({register_id, std::move(guard)});
  return arg;
}

Arg Importer::import_item(int slot) {
  Guard number{.path = guards_.slot_paths[slot] + ".item()"};
  history_.declare_symbolic(number.path, number.path);
  Arg arg = import_literal(element_at(**tensors_[slot], 0), number);
  guards_.roots.push_back({guards_.roots.front().register_id, {.kind = Guard::Kind::Item, .items = {number}, .slot = slot}});
  return arg;
}

Arg Importer::import(const Value& value, Guard& guard) {
  if (const Literal* literal = value.literal()) return import_literal(*literal, guard);
  if (const Tensor* tensor = value.tensor()) return import_tensor(*tensor, guard);
  guard.kind = Guard::Kind::List;
  Arg::List items;
  for (const Value& item : *value.list()) {
    guard.items.push_back({.path = fmt::format(kItemPath, guard.path, items.size())});
    items.push_back(import(item, guard.items.back()));
  }
  return items;
}

Arg Importer::import_literal(const Literal& literal, Guard& guard) {
  if (const auto* integer = std::get_if<int64_t>(&literal)) {
    guard.kind = Guard::Kind::Int;
    guard.integer = import_integer(guard.path, *integer, Role::Scalar);
    return guard.integer.expected;
  }
  if (const auto* real = std::get_if<double>(&literal);
      real && history_.observe(guard.path, std::bit_cast<int64_t>(*real)).symbolic) {
    guard.kind = Guard::Kind::Float;
    return param(add_symbol(guard.path, std::bit_cast<int64_t>(*real)));
  }
  if (std::holds_alternative<Opaque>(literal)) {
    guard.kind = Guard::Kind::Opaque;
    return Literal(Opaque{});
  }
  guard.kind = Guard::Kind::Literal;
  guard.literal = literal;
  return literal;
}

int Importer::add_symbol(const std::string& path, int64_t value) {
  guards_.symbol_paths.push_back(path);
  return builder_.add_symbol(value);
}

IntegerGuard Importer::import_integer(const std::string& path, int64_t value, Role role) {
  const History::Entry& entry = history_.observe(path, value);
  if (!entry.symbolic || (role == Role::Dimension && value < 2)) return {value};
  if (const auto found = symbols_.find(entry.trail); found != symbols_.end()) return {found->second};
  return {symbols_[entry.trail] = Sym::symbol(add_symbol(path, value), value, value >= 2), true};
}

TensorRef Importer::import_tensor(const Tensor& tensor, Guard& guard) {
  const auto negative = [](int64_t x) { return x < 0; };
  if (tensor->sizes.size() != tensor->strides.size() || std::ranges::any_of(tensor->sizes, negative) ||
      std::ranges::any_of(tensor->strides, negative)) {
    fail(ErrorKind::Value, "{} needs a stride for each size, and neither can be negative", guard.path);
  }
  guard.kind = Guard::Kind::Tensor;
  guard.dtype = tensor->dtype;
  Geometry geometry{{}, {tensor->strides.begin(), tensor->strides.end()}};
  for (const int64_t size : tensor->sizes) {
    guard.sizes.push_back(
        import_integer(fmt::format(kSizePath, guard.path, guard.sizes.size()), size, Role::Dimension));
    geometry.sizes.push_back(guard.sizes.back().expected);
  }
  // A stride that steps over a whole symbolic dimension is written as that product, so it needs no symbol of its own.
  std::unordered_map<int64_t, Sym> products;
  const std::vector<int> order = order_by_stride(geometry);
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (const auto found = products.find(tensor->strides[*dim]); found != products.end())
      geometry.strides[*dim] = found->second;
    const Sym reach = geometry.strides[*dim] * geometry.sizes[*dim];
    if (!reach.is_constant()) products.emplace(reach.hint(), reach);
  }
  for (Sym& stride : geometry.strides) {
    const std::string path = fmt::format(kStridePath, guard.path, guard.strides.size());
    if (!stride.is_constant()) history_.observe(path, stride.hint());
    guard.strides.push_back(stride.is_constant() ? import_integer(path, stride.hint(), Role::Dimension)
                                                 : IntegerGuard{stride});
    stride = guard.strides.back().expected;
  }
  guards_.slot_paths.push_back(guard.path);
  tensors_.push_back(&tensor);
  return references_.emplace_back(
      builder_.input(static_cast<int>(references_.size()), tensor->dtype, std::move(geometry)));
}

}  // namespace tiercel
