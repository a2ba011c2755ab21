// PyTorch as Tiercel's host. Everything here goes through Python and DLPack, so one build serves many PyTorch versions.
#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include "runtime/python/host/shutdown.h"
#include "runtime/values/dlpack.h"
#include "runtime/values/host.h"

namespace tiercel::python {

// A file's bytes may be in it.
nb::str lenient_str(std::string_view text);

class TorchHost : public Host {
 public:
  // A Captured graph has come through Dynamo, which has unpacked its objects and settled autograd and autocast. A
  // Direct one gets whatever its caller passes.
  // An Uncounted one is captured too, and runs beneath autograd, which counts its writes itself.
  // A Replayed one is a script's, and has a ReplayHost.
  enum class Mode { Captured, Direct, Uncounted, Replayed };

  static TorchHost& instance(Mode mode);

  // Dynamo has already guarded that a graph's arguments have no lazy negation.
  Value from_python(nb::handle object, bool is_guarded = false, int depth = 0) const;
  nb::object to_python(const Value& value) const;
  // Where a plain tensor keeps what `from_python` reads, if that is known. For prefetching.
  std::span<const std::byte> implementation_of(nb::handle object) const;

  Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides, Device device) override;
  void* stream(Device device) override;
  Tensor adopt(TensorData tensor, std::shared_ptr<void> owner) override;
  Tensor view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached) override;
  Tensor reinterpret(const Tensor& base, Reinterpretation how) override;
  void note_write(const Tensor& tensor) override;
  void require_writable(const Tensor& tensor) override;
  std::unique_ptr<Watch> watch(const Tensor& tensor) override;
  void restride(const Tensor& tensor, const Dims& sizes, const Dims& strides, int64_t offset) override;
  bool refresh(TensorData& tensor) override;
  std::shared_ptr<Object> make(ObjectKind kind) override;
  bool has_ops() const override { return true; }
  bool has_op(const std::string& name) const override;
  Value run_op(const Node& node, const Value::List& args, const Keywords& kwargs) override;
  bool is_pure(const Node& node) override;
  void advance_generator(const std::function<void(Generator&)>& draw) override;
  bool fill_from(Generator& generator, const std::string& op, const Value::List& args) override;
  void poll() override;
  int threads() override;
  Determinism determinism() override;
  void run_detached(const std::function<void()>& work) override;
  void run_attached(const std::function<void()>& work) override;
  void warn(const std::string& message) override;
  bool is_profiling() override;
  void run_named(const std::string& name, const std::function<void()>& work) override;

 protected:
  explicit TorchHost(Mode mode);

 private:
  // False if Tiercel cannot read it.
  bool describe(nb::handle object, TensorData& tensor) const;
  // A generator's state, as the bytes that PyTorch saves it in.
  Tensor state_of(nb::handle generator) const;
  bool is_negated(nb::handle tensor) const;
  Tensor import_tensor(nb::handle object) const;
  Tensor import_own(const nb::object& object) const;
  std::optional<Literal> literal_from_python(nb::handle object) const;
  nb::object literal_to_python(const Literal& literal) const;

  Mode mode_;
  int first_thread_count_;
  nb::object torch_, tensor_type_, parameter_type_, size_type_, empty_strided_, bump_versions_, thread_count_;
  Helper empty_on_gpu_, view_, restride_, run_op_, has_op_, keyword_of_, from_keyword_, is_readable_, from_numpy_,
      is_opaque_, is_pure_, require_writable_, fill_from_;
  std::array<Helper, 3> reinterpretations_;
  std::array<nb::object, kDTypes.size()> dtypes_;
  nb::object generator_, determinism_, from_dlpack_, named_range_, profiler_globals_, profiler_flag_;
  const DLPackExchangeAPI* exchange_;
  std::optional<std::tuple<size_t, size_t, uint64_t>> negation_bit_;  // see _negation.py
};

}  // namespace tiercel::python
