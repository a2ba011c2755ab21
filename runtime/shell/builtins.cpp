#include "runtime/shell/builtins.h"

#include <algorithm>

#include "ir/support/join.h"
#include "ir/support/limits.h"
#include "runtime/shell/printing.h"
#include "runtime/shell/tensor_files.h"

namespace tiercel {
namespace {

using Keywords = Host::Keywords;
using limits::kMostDimensions;

template <typename T>
const T& literal_in(const Value& value, std::string_view wanted) {
  const T* held = std::get_if<T>(value.literal());
  if (!held) fail(ErrorKind::Type, "expected {}, but got {}", wanted, describe(value));
  return *held;
}

void require_count(const Value::List& args, size_t least, size_t most) {
  if (args.size() < least || args.size() > most)
    fail(ErrorKind::Type, "it takes {} arguments, but got {}",
         least == most ? std::to_string(least) : fmt::format("{} to {}", least, most), args.size());
}

std::optional<DType> dtype_in(const Keywords& kwargs) {
  if (kwargs.empty()) return std::nullopt;
  if (kwargs.size() > 1 || kwargs.front().first != "dtype") fail(ErrorKind::Type, "its only keyword is dtype");
  return literal_in<DType>(kwargs.front().second, "a dtype");
}

// Of a tuple or a list.
std::optional<Value::List> items_in(const Value& value) {
  if (value.list()) return *value.list();
  if (!value.object() || value.object()->kind() != ObjectKind::List) return std::nullopt;
  Value::List items;
  for (auto& [index, item] : items_of(*value.object())) items.push_back(std::move(item));
  return items;
}

// Given one by one, or in a tuple or a list.
Dims sizes_in(const Value::List& args) {
  Dims sizes;
  for (const Value& size : (args.size() == 1 ? items_in(args.front()) : std::nullopt).value_or(args))
    sizes.push_back(literal_in<int64_t>(size, "a size"));
  if (sizes.size() > kMostDimensions) fail(ErrorKind::Value, "a tensor has at most {} dimensions", kMostDimensions);
  return sizes;
}

void flatten(const Value& data, std::span<const int64_t> sizes, std::vector<Literal>& numbers) {
  const std::optional<Value::List> items = items_in(data);
  if (sizes.empty() == items.has_value() || (items && std::ssize(*items) != sizes.front()))
    fail(ErrorKind::Value, "its rows differ in length");
  if (items)
    return void(std::ranges::for_each(*items, [&](const Value& item) { flatten(item, sizes.subspan(1), numbers); }));
  const bool is_number = std::get_if<bool>(data.literal()) || std::get_if<int64_t>(data.literal());
  numbers.push_back(is_number ? *data.literal() : literal_in<double>(data, "a number"));
}

Value make_tensor(Session& session, const Value::List& args, const Keywords& kwargs) {
  require_count(args, 1, 1);
  Dims sizes;
  for (auto rows = items_in(args.front()); rows; rows = rows->empty() ? std::nullopt : items_in(rows->front())) {
    if (sizes.size() == kMostDimensions) fail(ErrorKind::Value, "a tensor has at most {} dimensions", kMostDimensions);
    sizes.push_back(std::ssize(*rows));
  }
  std::vector<Literal> numbers;
  flatten(args.front(), {sizes.data(), sizes.size()}, numbers);
  DType implied = numbers.empty() ? DType::Float32 : DType::Bool;
  for (const Literal& number : numbers) {
    if (!std::holds_alternative<bool>(number))
      implied = std::max(implied, std::holds_alternative<double>(number) ? DType::Float32 : DType::Int64);
  }
  const Tensor tensor =
      session.host().allocate(dtype_in(kwargs).value_or(implied), sizes, row_major_strides(sizes), kCpu);
  for (int64_t place = 0; place < std::ssize(numbers); ++place) set_element(*tensor, place, numbers[place]);
  return {tensor};
}

Value random_integers(Session& session, const Value::List& args, const Keywords& kwargs) {
  require_count(args, 2, 3);
  const int64_t low = args.size() == 3 ? literal_in<int64_t>(args[0], "an int") : 0;
  return {session.random().integers(low, literal_in<int64_t>(args[args.size() - 2], "an int"), sizes_in({args.back()}),
                                    dtype_in(kwargs).value_or(DType::Int64))};
}

Value make_instance(Session& session, const Value::List& args, const Keywords& kwargs) {
  if (!args.empty()) fail(ErrorKind::Type, "it takes only keywords, which become its fields");
  const std::shared_ptr<Object> object = session.host().make(ObjectKind::Instance);
  for (const auto& [name, value] : kwargs) object->store(Access::Attribute, name, value);
  return {object};
}

Value load(Session& session, const Value::List& args, const Keywords& /*kwargs*/) {
  require_count(args, 1, 1);
  const NamedTensors tensors = read_tensors(InputFile(literal_in<std::string>(args[0], "a path")), session.host());
  if (tensors.size() == 1 && tensors.front().first.empty()) return {tensors.front().second};
  const std::shared_ptr<Object> dict = session.host().make(ObjectKind::Dict);
  for (const auto& [name, tensor] : tensors) dict->store(Access::Item, name, {tensor});
  return {dict};
}

Value save(Session& /*session*/, const Value::List& args, const Keywords& /*kwargs*/) {
  require_count(args, 2, 2);
  const auto& path = literal_in<std::string>(args[0], "a path");
  if (!path.ends_with(".safetensors")) {
    if (!args[1].tensor()) fail(ErrorKind::Type, "a .npy file holds a tensor, but got {}", describe(args[1]));
    write_npy(path, **args[1].tensor());
    return {};
  }
  if (!args[1].object())
    fail(ErrorKind::Type, "a safetensors file holds a dict of tensors, but got {}", describe(args[1]));
  NamedTensors tensors;
  for (const auto& [key, item] : items_of(*args[1].object())) {
    if (!item.tensor()) fail(ErrorKind::Type, "{} must be a tensor, but is {}", to_string(key), describe(item));
    tensors.emplace_back(plain_text(key), *item.tensor());
  }
  write_safetensors(path, tensors);
  return {};
}

Value print(Session& session, const Value::List& args, const Keywords& /*kwargs*/) {
  session.print(
      join(args, [](const Value& arg) { return arg.literal() ? plain_text(*arg.literal()) : repr(arg); }, " ") + "\n");
  return {};
}

Value seed(Session& session, const Value::List& args, const Keywords& /*kwargs*/) {
  require_count(args, 1, 1);
  session.random().seed(literal_in<int64_t>(args[0], "an int"));
  return {};
}

template <auto draw>
Value random_floats(Session& session, const Value::List& args, const Keywords& kwargs) {
  return {(session.random().*draw)(sizes_in(args), dtype_in(kwargs).value_or(DType::Float32))};
}

}  // namespace

const std::map<std::string, Builtin>& builtins() {
  static const std::map<std::string, Builtin> kBuiltins = {
      {"load", {"load(\"x.npy\")", "a tensor, or from a .safetensors file, a dict of them", load}},
      {"manual_seed", {"manual_seed(1)", "restart the random numbers", seed}},
      {"object", {"object(rows=4, w=x)", "an object with these fields", make_instance}},
      {"print", {"print(x, y)", "show values, from inside a function too", print}},
      {"rand", {"rand(2, 3)", "uniform random numbers, from 0 up to 1", random_floats<&RandomTensors::uniform>}},
      {"randint", {"randint(0, 10, (2, 3))", "random integers", random_integers}},
      {"randn", {"randn(2, 3, dtype=float16)", "normal random numbers", random_floats<&RandomTensors::normal>}},
      {"save", {"save(\"x.npy\", x)", "write a tensor, or to a .safetensors file, a dict of them", save}},
      {"tensor", {"tensor([[1, 2], [3, 4]])", "a tensor of these numbers", make_tensor}},
  };
  return kBuiltins;
}

}  // namespace tiercel
