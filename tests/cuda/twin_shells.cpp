// Gives each line of standard input to a shell on the GPU, and to one on the CPU's interpreter. It exits with 3 as soon
// as their errors or their variables differ. Those whose names start with "r" may be rounded differently.
#include <cmath>
#include <iostream>

#include "runtime/shell/shell.h"
#include "runtime/shell/standalone.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

[[noreturn]] void disagree(const std::string& how) {
  fmt::print(stderr, "the GPU disagrees with the interpreter: {}\n", how);
  std::_Exit(3);
}

std::vector<Literal> elements_of(const TensorData& tensor) {
  std::vector<Literal> elements;
  const Tensor here = readable(tensor);
  for_each_offset(*here, [&](int64_t offset) { elements.push_back(element_at(*here, offset)); });
  return elements;
}

void compare(const TensorData& got, const TensorData& want, const std::string& name) {
  if (!got.device.is_gpu() || got.strides != want.strides) disagree(name + " is elsewhere, or has other strides");
  const std::vector<Literal> ours = elements_of(got), theirs = elements_of(want);
  double largest = 0;
  for (const Literal& element : theirs) {
    if (const auto* x = std::get_if<double>(&element); x && std::isfinite(*x) && name.starts_with('r'))
      largest = std::max(largest, std::abs(*x));
  }
  const double allowed = largest * (want.dtype == DType::Float64 ? 1e-6 : is_half(want.dtype) ? 1e-2 : 1e-5);
  for (size_t i = 0; i < ours.size(); ++i) {
    const auto *x = std::get_if<double>(&ours[i]), *y = std::get_if<double>(&theirs[i]);
    if (ours[i] == theirs[i] || (x && ((std::isnan(*x) && std::isnan(*y)) || std::abs(*x - *y) <= allowed))) continue;
    disagree(fmt::format("element {} of {} is {}, and not {}", i, name, to_string(ours[i]), to_string(theirs[i])));
  }
}

void compare(const Value& got, const Value& want, const std::string& name) {
  if (describe(got) != describe(want))
    disagree(fmt::format("{} is {}, and not {}", name, describe(got), describe(want)));
  if (want.tensor()) compare(**got.tensor(), **want.tensor(), name);
  for (size_t i = 0; want.list() && i < want.list()->size(); ++i)
    compare(got.list()->at(i), want.list()->at(i), fmt::format("{}[{}]", name, i));
  if (!want.object()) return;
  for (const auto& [key, item] : items_of(*want.object()))
    compare(got.object()->find(Access::Item, key).value_or(Value{}), item, name + plain_text(key));
}

struct Twin {
  explicit Twin(const Options& options)
      : shell(host, options, {[](const std::string&) {}, [this](const std::string& text) { errors += text; }},
              variables) {}

  NativeHost host{1};
  std::string errors;
  std::shared_ptr<Object> variables = host.make(ObjectKind::Dict);
  Shell shell;
};

void run() {
  Options options;
  choose_device<std::runtime_error>(options, "cuda");
  Twin ours(options), theirs({.tier = Tier::Interpreter});
  for (std::string line; std::getline(std::cin, line);) {
    ours.shell.feed(line);
    theirs.shell.feed(line);
    if (ours.errors != theirs.errors)
      disagree(fmt::format("the errors are\n{}and not\n{}", ours.errors, theirs.errors));
    compare({ours.variables}, {theirs.variables}, "");
  }
  fmt::print("{}", ours.errors);
}

}  // namespace
}  // namespace tiercel

int main() try { tiercel::run(); } catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
