#include "runtime/python/torch_host.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <optional>

namespace tiercel::python {
namespace {

// Made and destroyed with the GIL held: frames outlive the stretches that release it.
struct TorchTensor : TensorData {
  nb::object object;
};

const nb::object& object_of(const Tensor& tensor) { return static_cast<const TorchTensor&>(*tensor).object; }

std::optional<DType> dtype_of(const dlpack::Tensor& tensor) {
  constexpr auto key = [](int code, int bits) { return code << 8 | bits; };
  switch (tensor.lanes == 1 ? key(tensor.type_code, tensor.bits) : -1) {
    case key(dlpack::kBool, 8): return DType::Bool;
    case key(dlpack::kUInt, 8): return DType::UInt8;
    case key(dlpack::kInt, 8): return DType::Int8;
    case key(dlpack::kInt, 16): return DType::Int16;
    case key(dlpack::kInt, 32): return DType::Int32;
    case key(dlpack::kInt, 64): return DType::Int64;
    case key(dlpack::kFloat, 16): return DType::Float16;
    case key(dlpack::kBFloat, 16): return DType::BFloat16;
    case key(dlpack::kFloat, 32): return DType::Float32;
    case key(dlpack::kFloat, 64): return DType::Float64;
    default: return std::nullopt;
  }
}

nb::object tuple_of(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(dims.size())));
  if (!tuple) throw nb::python_error();
  Py_ssize_t place = 0;
  for (const int64_t dim : dims) PyTuple_SET_ITEM(tuple.ptr(), place++, nb::int_(dim).release().ptr());
  return tuple;
}

}  // namespace

TorchHost& TorchHost::instance() {
  static auto* const host = new TorchHost;  // never destroyed: its objects must not outlive Python
  return *host;
}

TorchHost::TorchHost() : torch_(nb::module_::import_("torch")) {
  const nb::object helpers = nb::module_::import_("tiercel._host");
  tensor_type_ = torch_.attr("Tensor");
  parameter_type_ = torch_.attr("nn").attr("Parameter");
  bump_versions_ = torch_.attr("_C").attr("_increment_version");
  thread_count_ = torch_.attr("get_num_threads");
  empty_strided_ = helpers.attr("empty_strided");
  view_ = helpers.attr("view");
  run_op_ = helpers.attr("run_op");
  keyword_of_ = helpers.attr("keyword_of");
  from_keyword_ = helpers.attr("from_keyword");
  for (size_t i = 0; i < dtypes_.size(); ++i)
    dtypes_[i] = torch_.attr(std::string(name_of(static_cast<DType>(i))).c_str());
  const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
  exchange_ = static_cast<const dlpack::ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  PyErr_Clear();
  if (!exchange_ || exchange_->major != 1 || !exchange_->describe) fail("Tiercel needs PyTorch 2.11 or later");
}

Tensor TorchHost::import_tensor(nb::handle object) const {
  dlpack::Tensor described{};
  if (exchange_->describe(object.ptr(), &described) != 0) {
    PyErr_Clear();
    return nullptr;
  }
  const std::optional<DType> dtype = dtype_of(described);
  if (!dtype || described.device_type != dlpack::kCpu) return nullptr;
  auto tensor = std::make_shared<TorchTensor>();
  tensor->data = static_cast<std::byte*>(described.data) + described.byte_offset;
  tensor->dtype = *dtype;
  tensor->sizes.assign(described.sizes, described.sizes + described.rank);
  tensor->strides.assign(described.strides, described.strides + described.rank);
  tensor->object = nb::borrow(object);
  return described.data || tensor->numel() == 0 ? tensor : nullptr;
}

Tensor TorchHost::import_own(const nb::object& object) const {
  Tensor tensor = import_tensor(object);
  if (!tensor) fail("PyTorch made a tensor whose memory cannot be read; is a dispatch mode active?");
  return tensor;
}

Value TorchHost::from_python(nb::handle object, Origin origin) const {
  if (object.type().is(tensor_type_) || object.type().is(parameter_type_)) {
    const bool is_lazy = origin == Origin::Result && nb::cast<bool>(object.attr("is_neg")());
    if (Tensor tensor = is_lazy ? nullptr : import_tensor(object)) return {std::move(tensor)};
  }
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return {literal_from_python(object)};
  Value::List items;
  for (const nb::handle item : object) items.push_back(from_python(item, origin));
  return {std::move(items)};
}

Literal TorchHost::literal_from_python(nb::handle object) const {
  if (object.is_none()) return None{};
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) return integer;
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyUnicode_Check(object.ptr())) return nb::cast<std::string>(object);
  const auto* dtype = std::ranges::find_if(dtypes_, [&](const nb::object& known) { return known.is(object); });
  if (dtype != dtypes_.end()) return static_cast<DType>(dtype - dtypes_.begin());
  if (const nb::object keyword = keyword_of_(object); !keyword.is_none())
    return Keyword{nb::cast<std::string>(keyword)};
  return Opaque{
      std::shared_ptr<void>(object.inc_ref().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); })};
}

nb::object TorchHost::literal_to_python(const Literal& literal) const {
  if (const auto* truth = std::get_if<bool>(&literal)) return nb::bool_(*truth);
  if (const auto* integer = std::get_if<int64_t>(&literal)) return nb::int_(*integer);
  if (const auto* real = std::get_if<double>(&literal)) return nb::float_(*real);
  if (const auto* text = std::get_if<std::string>(&literal)) return nb::cast(*text);
  if (const auto* dtype = std::get_if<DType>(&literal)) return dtypes_[static_cast<size_t>(*dtype)];
  if (const auto* keyword = std::get_if<Keyword>(&literal)) return from_keyword_(keyword->name);
  if (const auto* opaque = std::get_if<Opaque>(&literal))
    return nb::borrow(static_cast<PyObject*>(opaque->handle.get()));
  return nb::none();
}

nb::object TorchHost::to_python(const Value& value) const {
  if (const Tensor* tensor = value.tensor()) return object_of(*tensor);
  if (const Literal* literal = value.literal()) return literal_to_python(*literal);
  nb::list items;
  for (const Value& item : *value.list()) items.append(to_python(item));
  return items;
}

Tensor TorchHost::allocate(DType dtype, const Dims& sizes, const Dims& strides) {
  return import_own(empty_strided_(tuple_of(sizes), tuple_of(strides), dtypes_[static_cast<size_t>(dtype)]));
}

Tensor TorchHost::view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached) {
  return import_own(view_(object_of(base), tuple_of(sizes), tuple_of(strides), offset, detached));
}

void TorchHost::note_write(const Tensor& tensor) { bump_versions_(nb::make_tuple(object_of(tensor))); }

Value TorchHost::run_op(const Node& node, const Value::List& args, const Keywords& kwargs, const Error& /*refusal*/) {
  nb::dict named;
  for (const auto& [name, value] : kwargs) named[name.c_str()] = to_python(value);
  return from_python(run_op_(node.name, to_python({args}), named), Origin::Result);
}

int TorchHost::threads() { return nb::cast<int>(thread_count_()); }

void TorchHost::run_detached(const std::function<void()>& work) {
  const nb::gil_scoped_release released;
  work();
}

void TorchHost::warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_RuntimeWarning, ("Tiercel: " + message).c_str(), 1) != 0) throw nb::python_error();
}

}  // namespace tiercel::python
