// Loading, describing and calling.
#include "runtime/api/boundary.h"
#include "runtime/values/dlpack.h"

using namespace tiercel;
using namespace tiercel::api;

namespace {

class Ports {
 public:
  Ports(const std::vector<Port>& ports, const std::vector<FreeSize>& free_sizes) : sizes_(ports.size()) {
    for (const Port& port : ports) {
      auto& [exact, least, most] = sizes_[ports_.size()];
      for (const auto [offset, scale, free] : port.kind == Port::Kind::Tensor ? port.extents : std::vector<Extent>()) {
        const FreeSize range = free < 0 ? FreeSize{"", 0, 0} : free_sizes[free];
        exact.push_back(free < 0 ? offset : -1);
        least.push_back(std::max<int64_t>(scale * std::max<int64_t>(range.least, 0) + offset, 0));
        most.push_back(range.most == INT64_MAX ? INT64_MAX : scale * range.most + offset);
      }
      ports_.push_back({port.name.c_str(), to_dlpack(port.dtype),
                        port.kind == Port::Kind::Any ? -1 : static_cast<int32_t>(exact.size()), exact.data(),
                        least.data(), most.data()});
    }
  }

  size_t size() const { return ports_.size(); }
  const tiercel_port* find(size_t index) const { return index < ports_.size() ? &ports_[index] : nullptr; }

 private:
  std::vector<std::array<std::vector<int64_t>, 3>> sizes_;
  std::vector<tiercel_port> ports_;
};

struct Loaded {
  Loaded(const std::string& path, const Settings& settings)
      : host(settings.threads), model(read_program(InputFile(path)), settings.options, host) {}

  NativeHost host;
  Model model;
};

}  // namespace

struct tiercel_model {
  std::shared_ptr<Loaded> loaded;
  const Program& program = loaded->model.program();
  Ports inputs{program.inputs, program.free_sizes}, outputs{program.outputs, program.free_sizes};
};

struct tiercel_result {
  NamedTensors outputs;
  std::vector<DLTensor> tensors;
};

std::shared_ptr<Model> tiercel::api::model_of(const tiercel_model& model) {
  return {model.loaded, &model.loaded->model};
}

tiercel_status tiercel_load(const char* path, const char* options, tiercel_model** model) {
  return guarded(TIERCEL_ERROR_LOAD, [&] {
    required(model, "model") = nullptr;
    *model = new tiercel_model{std::make_shared<Loaded>(&required(path, "path"), Settings(options))};
  });
}

void tiercel_model_free(tiercel_model* model) { delete model; }

size_t tiercel_input_count(const tiercel_model* model) { return model ? model->inputs.size() : 0; }
size_t tiercel_output_count(const tiercel_model* model) { return model ? model->outputs.size() : 0; }
const tiercel_port* tiercel_input(const tiercel_model* model, size_t index) {
  return model ? model->inputs.find(index) : nullptr;
}
const tiercel_port* tiercel_output(const tiercel_model* model, size_t index) {
  return model ? model->outputs.find(index) : nullptr;
}

tiercel_status tiercel_call(tiercel_model* model, const DLTensor* inputs, size_t count, tiercel_result** result) {
  return tiercel_call_on_stream(model, inputs, count, nullptr, result);
}

tiercel_status tiercel_call_on_stream(tiercel_model* model, const DLTensor* inputs, size_t count, void* stream,
                                      tiercel_result** result) {
  return guarded(TIERCEL_ERROR_RUN, [&] {
    required(result, "result") = nullptr;
    const std::vector<Port>& ports = required(model, "model").program.inputs;
    check_input_count(model->program, count);
    Value::List values(count);
    Model& loaded = model->loaded->model;
    for (size_t place = 0; place < count; ++place) {
      const Port& port = ports[place];
      const Device device = port.kind == Port::Kind::Number ? kCpu : loaded.device();
      values[place] = input_from(port, borrowed((&required(inputs, "inputs"))[place], port.name, device));
    }
    NativeHost host(model->loaded->host, stream);
    auto made =
        std::make_unique<tiercel_result>(tiercel_result{loaded.outputs_of(loaded.run(std::move(values), host))});
    for (const auto& [name, tensor] : made->outputs) made->tensors.push_back(to_dlpack(*tensor));
    *result = made.release();
  });
}

size_t tiercel_result_count(const tiercel_result* result) { return result ? result->tensors.size() : 0; }

const DLTensor* tiercel_result_tensor(const tiercel_result* result, size_t index) {
  return index < tiercel_result_count(result) ? &result->tensors[index] : nullptr;
}

const char* tiercel_result_name(const tiercel_result* result, size_t index) {
  return index < tiercel_result_count(result) ? result->outputs[index].first.c_str() : nullptr;
}

tiercel_status tiercel_result_export(const tiercel_result* result, size_t index, DLManagedTensor** tensor) {
  return guarded(TIERCEL_ERROR_INTERNAL, [&] {
    required(tensor, "tensor") = nullptr;
    const NamedTensors& outputs = required(result, "result").outputs;
    if (index >= outputs.size()) throw Misuse(fmt::format("there is no output {}, of {}", index, outputs.size()));
    *tensor = managed(*outputs[index].second, outputs[index].second).release();
  });
}

void tiercel_result_free(tiercel_result* result) { delete result; }
