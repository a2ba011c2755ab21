#include "ir/exported/reader.h"

#include <filesystem>
#include <set>

#include "ir/exported/aliases.h"
#include "ir/exported/assumptions.h"
#include "ir/exported/signature.h"
#include "ir/exported/translator.h"
#include "ir/exported/weights.h"
#include "ir/ops/op_nodes.h"
#include "ir/ops/restored_writes.h"
#include "ir/support/join.h"
#include "ir/text/calls.h"

namespace tiercel::exported {
namespace {

constexpr int kSchemaVersion = 8;

// The name of the program in the archive.
std::string model_in(const Archive& archive) {
  if (archive.has("data.pkl"))
    fail("this is a pickle from torch.save or torch.jit.save, which Tiercel never runs; use torch.export.save");
  if (archive.has("serialized_exported_program.json"))
    fail("its format is an old one; export it again with PyTorch 2.11 or later");
  if (!archive.has("archive_format") || archive.read_text("archive_format").text() != "pt2")
    fail("this is a ZIP archive, but not one that torch.export.save wrote");
  if (archive.has("byteorder") && archive.read_text("byteorder").text() != "little")
    fail("it was saved on a big-endian machine");
  std::vector<std::string> models;
  for (const std::filesystem::path name : archive.names()) {
    if (name.parent_path() == "models" && name.extension() == ".json") models.push_back(name.stem());
  }
  if (models.empty()) fail("it holds no exported program; a package from AOTInductor has only compiled code");
  if (models.size() > 1 && !archive.has("models/model.json"))
    fail("it holds several programs ({}), and none is named model", join(models, std::identity()));
  return models.size() == 1 ? models.front() : "model";
}

// A name that the text form can read back.
std::string identifier(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c < 0x80 && !std::isalnum(c); }, '_');
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name.front()))) name.insert(0, "model_");
  return is_reserved(name) ? name + "_" : name;
}

class Reader {
 public:
  Reader(const Bytes& model, const std::string& name) : model_(parse_json(model.text())) {
    program_.is_exported = true;
    program_.graph.name = identifier(name);
    if (const Json& version = model_.at("schema_version").at("major"); version != kSchemaVersion)
      fail("its schema has version {}, but Tiercel reads version {}, which PyTorch 2.11 writes", integer_in(version),
           kSchemaVersion);
  }

  void read_weights(const Archive& archive, const std::string& model) {
    WeightReader weights(archive, model, program_);
    for (const Json& spec : model_.at("graph_module").at("signature").at("input_specs")) {
      if (const std::string* name = weight_named_in(spec)) weights.add(*name);
    }
  }

  Program read(std::optional<DType> autocast = {}) && {
    const Json& body = model_.at("graph_module").at("graph");
    const Json& signature = model_.at("graph_module").at("signature");
    read_signature(model_, users(signature.at("input_specs"), body.at("inputs")),
                   users(signature.at("output_specs"), body.at("outputs")), program_);
    Operands inputs = add_parameters(signature.at("input_specs"), body.at("inputs"));
    admit_foreign_tensors(signature.at("input_specs"), body, inputs);
    for (const Json& expression : optional_field(model_, "guards_code")) add_assumption(text_of(expression), program_);
    if (depends_on_strides(body)) restore_strides(body, inputs);
    add_result(signature.at("output_specs"), body.at("outputs"),
               Translator(body, program_.graph, Autocasts::of_caller(autocast)).translate(inputs));
    verify(program_.graph);
    restore_writes(program_.graph);
    return std::move(program_);
  }

 private:
  static bool is_users(const Json& spec) {
    return spec.contains("user_input") || spec.contains("constant_input") || spec.contains("user_output");
  }

  static const std::string* weight_named_in(const Json& input_spec) {
    const Choice spec(input_spec);
    if (is_users(input_spec) || spec.kind == "token") return nullptr;
    if (spec.kind == "custom_obj") fail("it holds a custom object, which is a pickle, and Tiercel never runs one");
    return &text_of(spec.value.at(spec.kind + "_name"));
  }

  static std::vector<const Json*> users(const Json& specs, const Json& values) {
    std::vector<const Json*> found;
    for (size_t place = 0; place < values.size(); ++place) {
      if (is_users(specs.at(place))) found.push_back(&values.at(place));
    }
    return found;
  }

  Register add_parameter(const std::string& name, Annotation annotation) {
    std::string distinct = identifier(name);
    while (!parameter_names_.insert(distinct).second) distinct += '_';
    program_.graph.parameters.push_back({distinct, std::move(annotation)});
    return {program_.graph.register_count() - 1};
  }

  Annotation annotation_of(const Port& port) const {
    if (port.kind == Port::Kind::Any) return {};
    if (port.kind == Port::Kind::Number)
      return {is_float(port.dtype) ? Annotation::Kind::Float : Annotation::Kind::Int};
    Annotation annotation{Annotation::Kind::Tensor, port.dtype};
    for (const auto [offset, scale, free_size] : port.extents) {
      if (free_size < 0) {
        annotation.dims.emplace_back(offset);
      } else {
        const std::string& name = program_.free_sizes[free_size].name;
        annotation.dims.emplace_back(
            identifier(scale == 1 && offset == 0 ? name : fmt::format("{}_{}_{}", name, scale, offset)));
      }
    }
    return annotation;
  }

  // Returns what stands for each input of the exported graph.
  Operands add_parameters(const Json& specs, const Json& values) {
    Operands inputs(values.size());
    for (size_t place = 0; place < inputs.size(); ++place) {
      const std::string* name = name_in(Choice(values.at(place)));
      if (!name || !is_users(specs.at(place))) continue;
      const Register input = add_parameter(*name, annotation_of(program_.inputs.at(program_.graph.parameters.size())));
      inputs[place] = {written_[{"user_input", *name}] = input};
    }
    for (size_t place = 0; place < inputs.size(); ++place) {
      if (const std::string* weight = weight_named_in(specs.at(place)))
        inputs[place] = {written_[{"weight", *weight}] =
                             add_parameter(text_of(specs.at(place).front().at("arg").at("name")), {})};
    }
    return inputs;
  }

  // Only PyTorch can hold a tensor of a dtype or a layout that Tiercel lacks. It checks such an input, and makes such a
  // weight from its bytes.
  void admit_foreign_tensors(const Json& specs, const Json& body, Operands& inputs) {
    for (size_t place = 0; place < inputs.size(); ++place) {
      const Choice value(body.at("inputs").at(place));
      if (value.kind != "as_tensor") continue;
      const Json& meta = body.at("tensor_values").at(*name_in(value));
      if (lack_in_tensor(meta).empty()) continue;
      const std::string label = fmt::format("a tensor with {}", lack_in_tensor(meta));
      Json keywords = {{"dtype", {{"as_scalar_type", meta.at("dtype")}}}};
      if (const std::string* weight = weight_named_in(specs.at(place))) {
        const Operand typed = hand_over_op(program_.graph, label, "aten.view.dtype", inputs[place], keywords);
        inputs[place] = emit("aten.squeeze.dim", {typed, {Literal(int64_t{-1})}});
        written_[{"weight", *weight}] = std::get<Register>(inputs[place].value);
        continue;
      }
      if (std::ranges::all_of(meta.at("sizes"), [](const Json& size) { return size.contains("as_int"); }))
        keywords["size"] = {{"as_sym_ints", meta.at("sizes")}};
      hand_over_op(program_.graph, label, "aten._assert_tensor_metadata.default", inputs[place], keywords);
    }
  }

  // Decomposing writes some views as `as_strided`, with the strides of the example inputs built in.
  bool depends_on_strides(const Json& body) const {
    return optional_field(model_, "verifiers") != Json{"TRAINING"} &&
           std::ranges::any_of(body.at("nodes"), [](const Json& node) {
             return text_of(node.at("target")).find(".as_strided") != std::string::npos;
           });
  }

  // Copies each input that is laid out otherwise than its example was.
  void restore_strides(const Json& body, Operands& inputs) {
    for (size_t place = 0; place < inputs.size(); ++place) {
      const auto* input = std::get_if<Register>(&inputs[place].value);
      const Choice value(body.at("inputs").at(place));
      if (!input || input->id >= std::ssize(program_.inputs) || value.kind != "as_tensor") continue;
      std::multimap<int64_t, int64_t, std::greater<>> by_stride;
      for (const Json& stride : body.at("tensor_values").at(*name_in(value)).at("strides")) {
        const Json& known = stride.contains("as_expr") ? optional_field(stride.at("as_expr"), "hint") : stride;
        by_stride.emplace(known.contains("as_int") ? integer_in(known.at("as_int")) : INT64_MAX, std::ssize(by_stride));
      }
      Operands order, inverse(by_stride.size());
      for (const auto& [stride, dim] : by_stride) {
        inverse[dim] = {Literal(std::ssize(order))};
        order.push_back({Literal(dim)});
      }
      const Operand dense = emit("aten.contiguous.default", {emit("aten.permute.default", {inputs[place], {order}})});
      inputs[place] = emit("aten.permute.default", {dense, {inverse}});
    }
  }

  // What a decomposed graph's output is the new value of, if anything.
  std::optional<Register> destination_of(const Choice& spec) {
    if (spec.kind == "user_output" || spec.kind == "token") return std::nullopt;
    if (!spec.kind.ends_with("_mutation"))
      fail("it computes gradients, and Tiercel runs exported programs for inference");
    const std::string kind = spec.kind.substr(0, spec.kind.rfind('_'));
    const Register destination =
        written_.at({kind == "user_input" ? kind : "weight", text_of(spec.value.at(kind + "_name"))});
    if (kind == "user_input") program_.inputs.at(destination.id).is_written_back = true;
    return destination;
  }

  // The writes must land as if at once, so an output that may be the old value of a destination is copied before any.
  void add_result(const Json& specs, const Json& values, Operands outputs) {
    std::vector<Register> destinations;
    for (const Json& spec : specs) {
      if (const std::optional<Register> destination = destination_of(Choice(spec)))
        destinations.push_back(*destination);
    }
    const std::vector<bool> aliases = possible_aliases(program_.graph, destinations);
    for (size_t place = 0; place < outputs.size(); ++place) {
      const auto* value = std::get_if<Register>(&outputs[place].value);
      if (value && aliases[value->id] && values.at(place).contains("as_tensor") && !specs.at(place).contains("token"))
        outputs[place] = emit("aten.clone.default", {outputs[place]});
    }
    // A buffer's new value may also be a result of its own, which the next call must not change.
    std::map<std::string, Register> written_inputs;  // by the name of the new value
    Operands results;
    for (size_t place = 0; place < outputs.size(); ++place) {
      const Choice spec(specs.at(place));
      const std::string* name = name_in(Choice(values.at(place)));
      if (!name) continue;
      if (const std::optional<Register> destination = destination_of(spec)) {
        emit("aten.copy_.default", {{*destination}, outputs[place]});
        if (spec.kind == "user_input_mutation") written_inputs.emplace(*name, *destination);
      } else if (spec.kind == "user_output") {
        results.push_back(written_inputs.contains(*name) ? Operand{written_inputs.at(*name)} : outputs[place]);
      }
    }
    program_.graph.result = {std::move(results)};
  }

  Operand emit(std::string op, Operands args) { return {add_op(program_.graph, {std::move(op), std::move(args)})}; }

  Json model_;
  Program program_;
  std::set<std::string> parameter_names_;
  std::map<std::pair<std::string, std::string>, Register> written_;  // what a mutation may name, by its kind and name
};

}  // namespace

Program read(const InputFile& file) {
  try {
    const Archive archive(file);
    const std::string model = model_in(archive), name = std::filesystem::path(file.path()).stem();
    const Bytes text = archive.read_text("models/" + model + ".json");
    Reader reader(text, name);
    reader.read_weights(archive, model);
    Program program = std::move(reader).read();
    program.graph_under_autocast = [text, name](DType dtype) { return Reader(text, name).read(dtype).graph; };
    file.require_unchanged();
    return program;
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Memory) throw;
    file.require_unchanged();
    throw FileError(file.path(), error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    file.require_unchanged();
    throw FileError(file.path(), fmt::format("the program is damaged: {}", error.what()));
  }
}

}  // namespace tiercel::exported
