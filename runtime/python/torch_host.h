// PyTorch as Tiercel's host. Everything here goes through Python and DLPack, so one build serves many PyTorch versions.
#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include "runtime/host.h"
#include "runtime/python/dlpack.h"

namespace tiercel::python {

namespace nb = nanobind;

class TorchHost : public Host {
 public:
  // Dynamo has already guarded that a graph's arguments have no lazy negation; an op's results may have.
  enum class Origin { Argument, Result };

  static TorchHost& instance();

  Value from_python(nb::handle object, Origin origin) const;
  nb::object to_python(const Value& value) const;

  Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides) override;
  Tensor view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached) override;
  void note_write(const Tensor& tensor) override;
  Value run_op(const Node& node, const Value::List& args, const Keywords& kwargs, const Error& refusal) override;
  int threads() override;
  void run_detached(const std::function<void()>& work) override;
  void warn(const std::string& message) override;

 private:
  TorchHost();

  // Null if Tiercel cannot read it.
  Tensor import_tensor(nb::handle object) const;
  Tensor import_own(const nb::object& object) const;
  Literal literal_from_python(nb::handle object) const;
  nb::object literal_to_python(const Literal& literal) const;

  nb::object torch_, tensor_type_, parameter_type_, empty_strided_, bump_versions_, thread_count_;
  nb::object view_, run_op_, keyword_of_, from_keyword_;
  std::array<nb::object, static_cast<size_t>(DType::Float64) + 1> dtypes_;
  const dlpack::ExchangeTable* exchange_;
};

}  // namespace tiercel::python
