#include "runtime/recorder/segment_inputs.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/builder/refusals.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// It comes after the guards, so that the refusal is for such tensors alone.
void require_ranks(const Arg& arg) {
  if (arg.is_tensor()) require_rank(arg.tensor().sizes.size());
  if (arg.is_list()) std::ranges::for_each(arg.list(), require_ranks);
}

}  // namespace

void History::declare_symbolic(const std::string& path, std::string_view label) {
  Entry& entry = entries_[path];
  if (std::exchange(entry.symbolic, true)) return;
  if (!label.empty()) entry.trail = Hasher().add(std::hash<std::string_view>()(label)).finish();
}

// A path may hold a key, and a server's keys never end. So one that has not been seen for long is forgotten.
void History::begin_recording() {
  ++recordings_;
  std::erase_if(entries_, [&](const auto& named) {
    return named.second.recording != 0 && recordings_ - named.second.recording > policy::kRecordingsRemembered;
  });
}

const History::Entry& History::observe(const std::string& path, int64_t value) {
  Entry& entry = entries_[path];
  if (entry.recording == recordings_) return entry;
  entry.symbolic = entry.symbolic || (entry.recording != 0 && entry.value != value) || is_inherited(path);
  entry.value = value;
  entry.trail = Hasher().add(entry.trail).add(value).finish();
  entry.recording = recordings_;
  return entry;
}

Arg SegmentInputs::import_register(int id, const std::string& path, const Value& value) {
  if (!value.is_bound()) fail("'{}' is read before it is assigned", path);
  Guard guard{.path = path};
  Arg arg = import(value, guard);
  if (arg.is_tensor()) guards_.slot_registers.emplace_back(references_.size() - 1, id);
  guards_.reads.push_back({{Source::Kind::Register, id}, std::move(guard)});
  require_ranks(arg);
  return arg;
}

Arg SegmentInputs::import_element(int slot) {
  const Source source{Source::Kind::Element, slot};
  history_.declare_symbolic(path_of(source), path_of(source));
  return import(source).value();
}

Arg::List SegmentInputs::import_answers(int register_id, const Value& answers) {
  const std::string name = "data";
  if (!answers.is_bound()) {
    guards_.reads.push_back({{Source::Kind::Register, register_id}, Guard{Guard::Kind::Absent, name}});
    return {};
  }
  for (size_t i = 0; i < answers.list()->size(); ++i) {
    const std::string path = fmt::format(kItemPath, name, i);
    history_.declare_symbolic(path, path);
  }
  return import_register(register_id, name, answers).list();
}

std::string SegmentInputs::path_of(const Source& source) const {
  if (source.kind == Source::Kind::Element) return guards_.slot_paths[source.id] + ".item()";
  if (source.kind == Source::Kind::Distance) {
    return fmt::format("{}.data_ptr() - {}.data_ptr()", guards_.slot_paths[std::get<int64_t>(source.key)],
                       guards_.slot_paths[source.id]);
  }
  const std::string& object = guards_.object_paths[source.id];
  if (source.kind == Source::Kind::Size) return fmt::format("len({})", object);
  if (source.kind == Source::Kind::Keys) return object + ".keys()";
  if (source.access == Access::Attribute) return object + "." + std::get<std::string>(source.key);
  const auto symbol_path = [&](int id) { return guards_.symbol_paths[id]; };
  return fmt::format(kItemPath, object, source.index ? to_string(*source.index, symbol_path) : to_string(source.key));
}

std::optional<Arg> SegmentInputs::import(const Source& source) {
  std::optional<Value> value = source.read(bindings_);
  Guards::Read read{source, Guard{value ? Guard::Kind::Absent : Guard::Kind::NotPlain, path_of(source)}};
  if (source.index) read.conditions_first = assumptions_.conditions().size();
  std::optional<Arg> arg;
  if (value && value->is_bound()) arg = import(bindings_.found.emplace_front(*value), read.guard);
  guards_.reads.push_back(std::move(read));
  if (!value) throw HostAccess(path_of(source) + " is not a plain field", source.use != Object::Use::Read);
  if (arg) require_ranks(*arg);
  return arg;
}

void SegmentInputs::require_distinct(int object) {
  if (std::ranges::count(guards_.distinct_objects, object) == 0) guards_.distinct_objects.push_back(object);
}

ObjectRef SegmentInputs::import_object(const Value& value, Guard& guard) {
  const Object* object = value.object();
  const int id = static_cast<int>(bindings_.objects.size());
  guard.kind = object ? Guard::Kind::Object : Guard::Kind::Opaque;
  if (object) {
    guard.object_kind = object->kind();
    const auto [entry, fresh] = objects_.try_emplace(object->identity(), id);
    if (!fresh) return {guard.same_as = entry->second, object->kind()};
  }
  bindings_.objects.push_back(value);
  guards_.object_paths.push_back(guard.path);
  return {id, object ? std::optional(object->kind()) : std::nullopt};
}

Arg SegmentInputs::import(const Value& value, Guard& guard) {
  if (value.object() || std::get_if<Opaque>(value.literal())) return import_object(value, guard);
  if (const Literal* literal = value.literal()) return import_literal(*literal, guard);
  if (const Tensor* tensor = value.tensor()) return import_tensor(*tensor, guard);
  guard.kind = Guard::Kind::Tuple;
  Arg::List items;
  for (const Value& item : *value.list()) {
    guard.items.push_back({.path = fmt::format(kItemPath, guard.path, items.size())});
    items.push_back(import(item, guard.items.back()));
  }
  return items;
}

Arg SegmentInputs::import_literal(const Literal& literal, Guard& guard) {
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
  guard.kind = Guard::Kind::Literal;
  guard.literal = literal;
  return literal;
}

int SegmentInputs::add_symbol(const std::string& path, int64_t value) {
  guards_.symbol_paths.push_back(path);
  bindings_.symbols.push_back(value);
  return builder_.add_symbol(value);
}

IntegerGuard SegmentInputs::import_integer(const std::string& path, int64_t value, Role role) {
  const History::Entry& entry = history_.observe(path, value);
  if (!entry.symbolic || (role == Role::Dimension && value < 2)) return {value};
  if (const auto found = symbols_.find(entry.trail); found != symbols_.end()) return {found->second};
  return {symbols_[entry.trail] = Sym::symbol(add_symbol(path, value), value, value >= 2), true};
}

TensorRef SegmentInputs::import_tensor(const Tensor& tensor, Guard& guard) {
  const auto negative = [](int64_t x) { return x < 0; };
  if (tensor->sizes.size() != tensor->strides.size() || std::ranges::any_of(tensor->sizes, negative) ||
      std::ranges::any_of(tensor->strides, negative)) {
    fail(ErrorKind::Value, "{} needs a stride for each size, and neither can be negative", guard.path);
  }
  guard.kind = Guard::Kind::Tensor;
  guard.dtype = tensor->dtype;
  guard.device = tensor->device;
  guard.is_conjugated = tensor->is_conjugated;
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
  bindings_.tensors.push_back(&tensor);
  TensorRef input =
      builder_.input(static_cast<int>(references_.size()), tensor->dtype, std::move(geometry), tensor->device);
  input.conjugated = tensor->is_conjugated;
  return references_.emplace_back(std::move(input));
}

}  // namespace tiercel
