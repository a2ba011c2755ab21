#include "runtime/inputs.h"

#include <algorithm>
#include <ranges>

#include "ir/support/join.h"
#include "runtime/recorder/guards.h"
#include "runtime/values/object.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

template <typename... Ts>
[[noreturn]] void reject(ErrorKind kind, fmt::format_string<Ts...> format, Ts&&... values) {
  throw InputError(kind, fmt::format(format, std::forward<Ts>(values)...));
}

[[noreturn]] void reject_missing(std::string_view name) { reject(ErrorKind::Type, "the input {} is missing", name); }

std::optional<Value> child_of(const Value& value, const Tree& tree, size_t child) {
  if (value.list()) return value.list()->at(child);
  const Object& object = *value.object();
  if (object.kind() == ObjectKind::List) return object.find(Access::Item, static_cast<int64_t>(child));
  return object.find(object.kind() == ObjectKind::Dict ? Access::Item : Access::Attribute, tree.keys[child]);
}

void require_container(const Tree& tree, const Value& value, const std::string& path) {
  const Object* object = value.object();
  const auto count = std::ssize(tree.children);
  const auto is_name = [](const Literal& key) { return std::holds_alternative<std::string>(key); };
  if (object && object->kind() == ObjectKind::Instance && !tree.keys.empty() && std::ranges::all_of(tree.keys, is_name))
    return;
  if (object && object->kind() == ObjectKind::Dict && std::ssize(tree.keys) == count) {
    for (const Value& key : object->keys()) {
      if (!key.literal() || std::ranges::count(tree.keys, *key.literal()) == 0)
        reject(ErrorKind::Type, "{} has the key {}, which the program was not exported with", path, describe(key));
    }
    return;
  }
  if (tree.kind == Tree::Kind::Dict) reject(ErrorKind::Type, "{} must be a dict, but is {}", path, describe(value));
  const bool is_list = object && object->kind() == ObjectKind::List;
  if (!value.list() && !is_list)
    reject(ErrorKind::Type, "{} must be a tuple or a list, but is {}", path, describe(value));
  if (const int64_t size = is_list ? object->size() : std::ssize(*value.list()); size != count)
    reject(ErrorKind::Type, "{} must have {} items, but has {}", path, count, size);
}

void flatten(const Tree& tree, const std::optional<Value>& value, const std::string& path, Value::List& inputs) {
  if (tree.kind == Tree::Kind::Constant) {
    if (!value || (value->literal() && identical(*value->literal(), tree.constant))) return;
    reject(ErrorKind::Value, "{} was exported as the constant {}, but is {}", path, to_string(tree.constant),
           describe(*value));
  }
  if (!value) reject_missing(path);
  if (tree.kind == Tree::Kind::Leaf) return inputs.push_back(*value);
  require_container(tree, *value, path);
  for (size_t child = 0; child < tree.children.size(); ++child)
    flatten(tree.children[child], child_of(*value, tree, child), path + "." + tree.label(child), inputs);
}

class SizeChecker {
 public:
  explicit SizeChecker(const Program& program) : program_(program), bound_(program.free_sizes.size()) {}

  void check(const Port& port, size_t dim, int64_t size) {
    const auto [offset, scale, free] = port.extents[dim];
    // An int input may have any value.
    const auto at = [&extent = port.extents[dim]](Wide value) { return value * extent.scale + extent.offset; };
    const Place here{&port, dim};
    const auto wrong = [&](const std::string& expected) {
      reject(ErrorKind::Value, "{} must be {}, but is {}", here.text(), expected, size);
    };
    if (free < 0) return size == offset ? void() : wrong(std::to_string(offset));
    if (const std::optional<Binding>& first = bound_[free]) {
      if (size == at(first->value)) return;
      wrong(fmt::format("{}, to match {}", at(first->value), first->place.text()));
    }
    if ((Wide{size} - offset) % scale != 0)
      wrong(fmt::format("a multiple of {}{}", scale, offset == 0 ? "" : fmt::format(", plus {}", offset)));
    const Wide value = (Wide{size} - offset) / scale;
    const FreeSize& range = program_.free_sizes[free];
    if (value < range.least || value > range.most) {
      const auto end = [&](std::string_view word, int64_t limit) { return fmt::format("at {} {}", word, at(limit)); };
      wrong(range.most == INT64_MAX    ? end("least", range.least)
            : range.least == INT64_MIN ? end("most", range.most)
                                       : end("least", range.least) + " and " + end("most", range.most));
    }
    bound_[free] = {value, here};
  }

 private:
  using Wide = __int128;

  struct Place {
    const Port* port;
    size_t dim;

    std::string text() const {
      return port->kind == Port::Kind::Tensor ? fmt::format(kSizePath, port->name, dim) : port->name;
    }
  };

  struct Binding {
    Wide value;
    Place place;
  };

  const Program& program_;
  std::vector<std::optional<Binding>> bound_;
};

void check_unshared(const Program& program, const Value::List& inputs) {
  for (size_t written = 0; written < inputs.size(); ++written) {
    for (size_t other = 0; other < inputs.size() && program.inputs[written].is_written_back; ++other) {
      const std::array pair = {inputs[written].tensor(), inputs[other].tensor()};
      if (other == written || !pair[0] || !pair[1] || !find_overlaps(pair).front()) continue;
      reject(ErrorKind::Value,
             "{} is written to and shares memory with {}, which a decomposed program does not allow for",
             program.inputs[written].name, program.inputs[other].name);
    }
  }
}

}  // namespace

Value::List bind_inputs(const Program& program, const Value::List& args, const Host::Keywords& kwargs) {
  const Tree& tree = program.arguments;
  const auto names = [&](size_t first) {
    return join(std::views::iota(first, tree.keys.size()), [&](size_t place) { return tree.label(place); });
  };
  if (args.size() > program.positional) {
    reject(
        ErrorKind::Type, "expected {} positional arguments, but got {}{}", program.positional, args.size(),
        program.positional < tree.keys.size() ? "; these were exported as keywords: " + names(program.positional) : "");
  }
  std::vector<std::optional<Value>> given(args.begin(), args.end());
  given.resize(tree.keys.size());
  for (const auto& [name, value] : kwargs) {
    const size_t place = std::ranges::find(tree.keys, Literal(name)) - tree.keys.begin();
    if (place == given.size()) reject(ErrorKind::Type, "there is no input named {}; the inputs are {}", name, names(0));
    if (given[place]) reject(ErrorKind::Type, "the input {} is given twice", name);
    given[place] = value;
  }
  Value::List inputs;
  for (size_t place = 0; place < given.size(); ++place)
    flatten(tree.children[place], given[place], tree.label(place), inputs);
  return inputs;
}

void check_input_count(const Program& program, size_t count) {
  if (count < program.inputs.size()) reject_missing(program.inputs[count].name);
  if (count > program.inputs.size())
    reject(ErrorKind::Type, "got {} inputs, but there are {}", count, program.inputs.size());
}

void check_inputs(const Program& program, const Value::List& inputs) {
  check_input_count(program, inputs.size());
  if (!program.is_exported) return;
  SizeChecker sizes(program);
  for (size_t place = 0; place < inputs.size(); ++place) {
    const Port& port = program.inputs[place];
    if (port.kind == Port::Kind::Any) continue;
    const Value& value = inputs[place];
    const Tensor* tensor = value.tensor();
    const auto* integer = std::get_if<int64_t>(value.literal());
    const bool fits = port.kind == Port::Kind::Tensor
                          ? tensor && (*tensor)->dtype == port.dtype && (*tensor)->sizes.size() == port.extents.size()
                      : port.dtype == DType::Bool
                          ? std::get_if<bool>(value.literal()) != nullptr
                          : integer || (is_float(port.dtype) && std::get_if<double>(value.literal()));
    if (!fits)
      reject(ErrorKind::Type, "{} must be {}, but is {}", port.name, to_string(port, program.free_sizes),
             describe(value));
    for (size_t dim = 0; dim < port.extents.size(); ++dim)
      sizes.check(port, dim, tensor ? (*tensor)->sizes[dim] : *integer);
  }
  check_unshared(program, inputs);
}

Value input_from(const Port& port, const Tensor& tensor) {
  return port.kind == Port::Kind::Number && tensor->numel() == 1 ? Value{element_at(*readable(*tensor), 0)}
                                                                 : Value{tensor};
}

}  // namespace tiercel
