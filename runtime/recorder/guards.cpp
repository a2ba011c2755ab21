#include "runtime/recorder/guards.h"

#include <algorithm>
#include <bit>

#include "ir/scalar/rewrite.h"
#include "ir/support/error.h"

namespace tiercel {
namespace {

class Checker {
 public:
  Checker(const Guards& guards, Bindings& bindings, std::string* why)
      : guards_(guards), bindings_(bindings), why_(why) {}

  bool check(const Guards::Read& read, std::span<const Value> frame) {
    const Guard& guard = read.guard;
    if (read.source.kind == Source::Kind::Register) return check(guard, frame[read.source.id]);
    if (!check_conditions(read.conditions_first)) return false;
    std::optional<Value> value = read.source.read(bindings_);
    if (value.has_value() != (guard.kind != Guard::Kind::NotPlain)) {
      const auto text = [](bool plain) { return plain ? "a plain field" : "a property or a custom method"; };
      return reject(guard.path, text(!value), text(value.has_value()));
    }
    return !value || check(guard, bindings_.found.emplace_front(std::move(*value)));
  }

  bool check_conditions(size_t count) {
    for (; conditions_checked_ < count; ++conditions_checked_) {
      if (!check(guards_.size_conditions[conditions_checked_])) return false;
    }
    return true;
  }

  bool check_distinct(int id) {
    const void* identity = bindings_.objects[id].object()->identity();
    for (int other = 0; other < std::ssize(bindings_.objects); ++other) {
      const Object* object = bindings_.objects[other].object();
      if (other != id && object && object->identity() == identity) {
        return reject(guards_.object_paths[id], "an object of its own", guards_.object_paths[other]);
      }
    }
    return true;
  }

  bool check(const Guard& guard, const Value& value) {
    const auto wrong = [&](std::string_view expected) { return reject(guard.path, expected, describe(value)); };
    switch (guard.kind) {
      case Guard::Kind::Tensor: return value.tensor() ? check_tensor(guard, *value.tensor()) : wrong("a tensor");
      case Guard::Kind::Literal:
        return (value.literal() && identical(*value.literal(), guard.literal)) || wrong(to_string(guard.literal));
      case Guard::Kind::Absent: return !value.is_bound() || wrong("nothing");
      case Guard::Kind::NotPlain: return false;
      case Guard::Kind::Opaque:
        bindings_.objects.push_back(value);
        return std::get_if<Opaque>(value.literal()) || wrong("a host object");
      case Guard::Kind::Object: {
        const Object* object = value.object();
        if (!object || object->kind() != guard.object_kind) return wrong(name_of(guard.object_kind));
        if (guard.same_as < 0) bindings_.objects.push_back(value);
        return guard.same_as < 0 || object->identity() == bindings_.objects[guard.same_as].object()->identity() ||
               reject(guard.path, guards_.object_paths[guard.same_as], "another object");
      }
      case Guard::Kind::Int: {
        const auto* integer = std::get_if<int64_t>(value.literal());
        if (!integer) return wrong("an int");
        return accepts(guard.integer, *integer) || reject_integer(guard.path, guard.integer, *integer);
      }
      case Guard::Kind::Float: {
        const auto* real = std::get_if<double>(value.literal());
        if (real) bindings_.symbols.push_back(std::bit_cast<int64_t>(*real));
        return real || wrong("a float");
      }
      case Guard::Kind::Tuple: {
        const Value::List* list = value.list();
        if (!list || list->size() != guard.items.size()) return wrong(fmt::format("a tuple of {}", guard.items.size()));
        return std::ranges::equal(guard.items, *list,
                                  [&](const Guard& item, const Value& x) { return check(item, x); });
      }
    }
    bug("unknown guard");
  }

  bool check(const Condition& condition) {
    if (condition.holds(bindings_.values())) return true;
    if (why_) {
      *why_ = fmt::format("expected {}, but the two sides are {} and {}", condition.text(path_of_symbol()),
                          condition.left.evaluate(bindings_.values()), condition.right.evaluate(bindings_.values()));
    }
    return false;
  }

  bool check(const Expr& condition) {
    if (evaluate(condition, bindings_.values())) return true;
    if (why_) {
      *why_ = fmt::format("expected {}", to_string(condition));
      for_each_node({&condition, 1}, [&](const Expr& x) {
        if (x->op != ScalarOp::Param) return;
        *why_ += fmt::format(", where s{} is {}, which is {}", x->id, guards_.symbol_paths[x->id],
                             std::bit_cast<double>(bindings_.symbols[x->id]));
      });
    }
    return false;
  }

  bool check_overlaps() {
    const auto found = find_overlaps(bindings_.slots());
    const auto text = [](bool shared) { return shared ? "memory shared with another input" : "memory of its own"; };
    return std::ranges::all_of(guards_.overlaps, [&](const Guards::Overlap& overlap) {
      return found[overlap.slot] == overlap.expected ||
             reject(guards_.slot_paths[overlap.slot], text(overlap.expected), text(!overlap.expected));
    });
  }

 private:
  std::function<std::string(int)> path_of_symbol() const {
    return [this](int id) { return guards_.symbol_paths[id]; };
  }

  bool reject(std::string_view path, std::string_view expected, std::string_view found) {
    if (why_) *why_ = fmt::format("{}: expected {}, got {}", path, expected, found);
    return false;
  }

  bool accepts(const IntegerGuard& guard, int64_t value) {
    if (!guard.binds) return guard.expected.evaluate(bindings_.values()) == value;
    bindings_.symbols.push_back(value);
    return value >= 2 || !guard.expected.as_atom()->is_size;
  }

  bool reject_integer(std::string_view path, const IntegerGuard& guard, int64_t value) {
    return reject(path, guard.binds ? "at least 2" : to_string(guard.expected, path_of_symbol()),
                  std::to_string(value));
  }

  bool check_dims(const Guard& guard, std::string_view pattern, const std::vector<IntegerGuard>& expected,
                  const Dims& found) {
    for (size_t dim = 0; dim < expected.size(); ++dim) {
      if (accepts(expected[dim], found[dim])) continue;
      return why_ && reject_integer(fmt::format(fmt::runtime(pattern), guard.path, dim), expected[dim], found[dim]);
    }
    return true;
  }

  bool check_tensor(const Guard& guard, const Tensor& tensor) {
    if (tensor->dtype != guard.dtype)
      return reject(guard.path + ".dtype", name_of(guard.dtype), name_of(tensor->dtype));
    if (tensor->device != guard.device)
      return reject(guard.path + ".device", name_of(guard.device), name_of(tensor->device));
    if (tensor->is_conjugated != guard.is_conjugated)
      return reject(guard.path + ".is_conj()", to_string(Literal(guard.is_conjugated)),
                    to_string(Literal(tensor->is_conjugated)));
    if (tensor->sizes.size() != guard.sizes.size()) {
      return reject(guard.path + ".ndim", std::to_string(guard.sizes.size()), std::to_string(tensor->sizes.size()));
    }
    bindings_.tensors.push_back(&tensor);
    return check_dims(guard, kSizePath, guard.sizes, tensor->sizes) &&
           check_dims(guard, kStridePath, guard.strides, tensor->strides);
  }

  const Guards& guards_;
  Bindings& bindings_;
  std::string* why_;
  size_t conditions_checked_ = 0;
};

}  // namespace

std::optional<Value> Source::read(const Bindings& bindings) const {
  if (kind == Kind::Element) return Value{element_at(**bindings.tensors[id], 0)};
  if (kind == Kind::Distance) {
    const std::array pair = {bindings.tensors[id], bindings.tensors[std::get<int64_t>(key)]};
    if (!find_overlaps(pair).front()) return Value{};
    return Value{Literal(int64_t{(*pair[1])->data - (*pair[0])->data})};
  }
  const Object& object = *bindings.objects[id].object();
  if (kind == Kind::Size) return Value{Literal(object.size())};
  if (kind == Kind::Keys) return Value{object.keys()};
  const Literal name = index ? index->evaluate(bindings.values()) : key;
  if (!object.is_plain(access, name, use)) return std::nullopt;
  return use == Object::Use::Read ? object.find(access, name).value_or(Value{Unbound{}}) : Value{};
}

bool Guards::check(std::span<const Value> frame, Bindings& bindings, std::string* why) const {
  bindings.symbols.clear();
  bindings.tensors.clear();
  bindings.objects.clear();
  Checker checker(*this, bindings, why);
  // A model's kernels push the guards of its hundreds of weights out of the cache.
  for (const Read& read : reads) {
    __builtin_prefetch(read.guard.sizes.data());
    __builtin_prefetch(read.guard.strides.data());
  }
  return std::ranges::all_of(reads, [&](const Read& read) { return checker.check(read, frame); }) &&
         checker.check_conditions(size_conditions.size()) &&
         std::ranges::all_of(scalar_conditions, [&](const Expr& condition) { return checker.check(condition); }) &&
         std::ranges::all_of(distinct_objects, [&](int id) { return checker.check_distinct(id); }) &&
         (overlaps.empty() || checker.check_overlaps());
}

boost::container::small_vector<bool, 16> find_overlaps(std::span<const Tensor* const> tensors) {
  struct Extent {
    const std::byte *begin, *end;
    size_t slot;
  };
  boost::container::small_vector<Extent, 16> extents;
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    const Extent extent{(*tensors[slot])->data, (*tensors[slot])->end(), slot};
    if (extent.begin != extent.end) extents.push_back(extent);
  }
  std::ranges::sort(extents, std::less<>(), &Extent::begin);
  boost::container::small_vector<bool, 16> overlaps(tensors.size());
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents) {
    if (furthest && std::less<>()(extent.begin, furthest->end)) overlaps[extent.slot] = overlaps[furthest->slot] = true;
    if (!furthest || std::less<>()(furthest->end, extent.end)) furthest = &extent;
  }
  return overlaps;
}

}  // namespace tiercel
