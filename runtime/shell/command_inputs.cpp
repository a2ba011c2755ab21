#include "runtime/shell/command_inputs.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "ir/support/join.h"
#include "runtime/profile/tables.h"
#include "runtime/shell/random_tensors.h"
#include "runtime/shell/tasks.h"
#include "runtime/shell/tensor_files.h"

namespace tiercel {
namespace {

std::optional<Literal> number_in(std::string_view text) {
  const auto read = [&](auto number) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() ? std::optional<Literal>(number) : std::nullopt;
  };
  if (text == "True" || text == "False") return text == "True";
  return read(int64_t{}) ? read(int64_t{}) : read(double{});
}

class Gatherer {
 public:
  Gatherer(const Model& model, std::vector<std::string>& files)
      : model_(model), files_(files), ports_(model.program().inputs), values_(ports_.size()) {}

  void add(const std::string& argument) {
    const size_t sign = argument.find('=');
    std::error_code ignored;
    if (sign == std::string::npos || (!find(argument.substr(0, sign)) && std::filesystem::exists(argument, ignored)))
      return add_file(argument);
    const size_t place = place_of(argument.substr(0, sign));
    const std::string source = argument.substr(sign + 1);
    if (source.empty()) throw UsageError(fmt::format("-i {} names no file", argument));
    if (const std::optional<Literal> number = number_in(source)) return set(place, {*number});
    const NamedTensors tensors = read(source);
    const auto found = std::ranges::find_if(
        tensors, [&](const auto& each) { return tensors.size() == 1 || find(each.first) == place; });
    if (found == tensors.end()) throw FileError(source, fmt::format("it has no tensor named {}", ports_[place].name));
    set(place, input_from(ports_[place], found->second));
  }

  Value::List finish() && {
    Value::List inputs;
    for (const std::optional<Value>& value : values_) {
      const std::string& name = ports_[inputs.size()].name;
      if (!value) throw UsageError(fmt::format("the input {0} is missing; give it with -i {0}=FILE", name));
      inputs.push_back(*value);
    }
    return inputs;
  }

 private:
  NamedTensors read(const std::string& path) {
    return read_tensors(InputFile(files_.emplace_back(path)), model_.host());
  }

  // By its path in the arguments, or by its name in the graph.
  std::optional<size_t> find(const std::string& name) const {
    if (const auto port = std::ranges::find(ports_, name, &Port::name); port != ports_.end())
      return port - ports_.begin();
    const std::vector<Parameter>& parameters = model_.function().graph().parameters;
    const size_t place = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    return place < ports_.size() ? std::optional(place) : std::nullopt;
  }

  size_t place_of(const std::string& name) const {
    if (const std::optional<size_t> place = find(name)) return *place;
    throw UsageError(fmt::format("{} has no input named '{}'; its inputs are: {}", model_.name(), name,
                                 join(ports_, std::mem_fn(&Port::name))));
  }

  // A .npy file gives the first input that has no value yet.
  void add_file(const std::string& path) {
    for (const auto& [name, tensor] : read(path)) {
      const size_t place = name.empty()
                               ? std::ranges::find(values_, false, &std::optional<Value>::has_value) - values_.begin()
                               : place_of(name);
      if (place == ports_.size()) throw UsageError(fmt::format("there is no input left for {}", path));
      set(place, input_from(ports_[place], tensor));
    }
  }

  void set(size_t place, Value value) {
    if (values_[place]) throw UsageError(fmt::format("the input {} is given twice", ports_[place].name));
    values_[place] = std::move(value);
  }

  const Model& model_;
  std::vector<std::string>& files_;
  const std::vector<Port>& ports_;
  std::vector<std::optional<Value>> values_;
};

}  // namespace

Value::List inputs_from(const std::vector<std::string>& arguments, const Model& model,
                        std::vector<std::string>& files) {
  const std::vector<Port>& ports = model.program().inputs;
  Gatherer gatherer(model, files);
  for (const std::string& argument : arguments) gatherer.add(argument);
  if (!arguments.empty() || ports.empty() || std::ranges::count(ports, Port::Kind::Any, &Port::kind) > 0)
    return std::move(gatherer).finish();
  Value::List inputs = RandomTensors(model.host()).inputs_for(model.program());
  const auto show = [&](const Port& port) { return port.name + " is " + describe(inputs[&port - ports.data()]); };
  fmt::print(stderr, "tiercel: with no -i, the inputs are seeded and random: {}\n", printable(join(ports, show)));
  return inputs;
}

}  // namespace tiercel
