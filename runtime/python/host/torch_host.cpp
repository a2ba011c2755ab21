#include "runtime/python/host/torch_host.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <optional>

#include "ir/support/limits.h"
#include "runtime/python/host/python_object.h"
#include "runtime/system/threads.h"

namespace tiercel::python {
namespace {

// Made and destroyed with the GIL held: frames outlive the stretches that release it.
struct TorchTensor : TensorData {
  nb::object object;
};

const nb::object& object_of(const Tensor& tensor) { return static_cast<const TorchTensor&>(*tensor).object; }

class TorchWatch : public Watch {
 public:
  explicit TorchWatch(const nb::object& tensor)
      : reference_(tensor),
        name_(nb::steal(PyUnicode_InternFromString("_version"))),
        has_version_(tensor.attr("is_inference")().is(Py_False)),
        version_(version_of(tensor)) {}

  bool is(const Tensor& tensor) const override { return reference_().is(object_of(tensor)); }
  bool is_current() const override {
    const nb::object tensor = reference_();
    return !tensor.is_none() && version_of(tensor) == version_;
  }

 private:
  int64_t version_of(const nb::object& tensor) const {
    return has_version_ ? nb::cast<int64_t>(nb::getattr(tensor, name_)) : 0;
  }

  nb::weakref reference_;
  nb::object name_;
  bool has_version_;
  int64_t version_;
};

template <typename Items, typename Convert>
nb::object tuple_of(const Items& items, const Convert& convert) {
  nb::object tuple = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  if (!tuple) throw nb::python_error();
  Py_ssize_t place = 0;
  for (const auto& item : items) PyTuple_SET_ITEM(tuple.ptr(), place++, convert(item).release().ptr());
  return tuple;
}

nb::object tuple_of(const Dims& dims) {
  return tuple_of(dims, [](int64_t dim) { return nb::int_(dim); });
}

}  // namespace

nb::str lenient_str(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

TorchHost& TorchHost::instance(Mode mode) {
  // Never destroyed: their objects must not outlive Python.
  static const std::array kHosts = {new TorchHost(Mode::Captured), new TorchHost(Mode::Direct),
                                    new TorchHost(Mode::Uncounted)};
  return *kHosts[static_cast<size_t>(mode)];
}

TorchHost::TorchHost(Mode mode) : mode_(mode), torch_(nb::module_::import_("torch")) {
  const nb::object helpers = nb::module_::import_("tiercel._host");
  tensor_type_ = torch_.attr("Tensor");
  parameter_type_ = torch_.attr("nn").attr("Parameter");
  bump_versions_ = helpers.attr("count_writes");
  thread_count_ = torch_.attr("get_num_threads");
  first_thread_count_ = nb::cast<int>(thread_count_());
  empty_strided_ = helpers.attr("empty_strided");
  empty_on_gpu_.function = helpers.attr("empty_on_gpu");
  view_.function = helpers.attr("view");
  reinterpretations_ = {{{torch_.attr("view_as_real")}, {torch_.attr("view_as_complex")}, {torch_.attr("conj")}}};
  restride_.function = helpers.attr("restride");
  run_op_.function = helpers.attr(mode == Mode::Direct ? "run_direct_op" : "run_captured_op");
  size_type_ = torch_.attr("Size");
  is_readable_.function = helpers.attr("is_readable");
  is_opaque_.function = helpers.attr("is_opaque");
  from_numpy_.function = helpers.attr("from_numpy");
  keyword_of_.function = helpers.attr("keyword_of");
  from_keyword_.function = helpers.attr("from_keyword");
  has_op_.function = helpers.attr("has_op");
  is_pure_.function = helpers.attr("is_pure");
  require_writable_.function = helpers.attr("require_writable");
  fill_from_.function = helpers.attr("fill_from");
  generator_ = torch_.attr("default_generator");
  determinism_ = torch_.attr("get_deterministic_debug_mode");
  from_dlpack_ = torch_.attr("from_dlpack");
  named_range_ = helpers.attr("named_range");
  profiler_globals_ = helpers.attr("profiler_globals");
  profiler_flag_ = nb::steal(PyUnicode_InternFromString("_is_profiler_enabled"));
  for (size_t i = 0; i < dtypes_.size(); ++i) dtypes_[i] = torch_.attr(std::string(kDTypes[i].name).c_str());
  negation_bit_ =
      nb::cast<decltype(negation_bit_)>(nb::module_::import_("tiercel._negation").attr("find_negation_bit")());
  const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
  exchange_ = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  PyErr_Clear();
  if (!exchange_ || exchange_->header.version.major != DLPACK_MAJOR_VERSION ||
      !exchange_->dltensor_from_py_object_no_sync)
    fail("Tiercel needs PyTorch 2.11 or later");
}

bool TorchHost::describe(nb::handle object, TensorData& tensor) const {
  DLTensor described{.device = {kDLCPU, 0}};
  if (exchange_->dltensor_from_py_object_no_sync(object.ptr(), &described) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::optional<DType> dtype = from_dlpack(described.dtype);
  const std::optional<Device> device = device_of(described);
  if (!dtype || !device) return false;
  tensor.device = *device;
  tensor.data = static_cast<std::byte*>(described.data) + described.byte_offset;
  tensor.dtype = *dtype;
  tensor.is_conjugated = is_complex(*dtype) && object.attr("is_conj")().is(Py_True);
  tensor.sizes.assign(described.shape, described.shape + described.ndim);
  tensor.strides.assign(described.strides, described.strides + described.ndim);
  return described.data || tensor.numel() == 0;
}

std::span<const std::byte> TorchHost::implementation_of(nb::handle object) const {
  if (!negation_bit_ || !(object.type().is(tensor_type_) || object.type().is(parameter_type_))) return {};
  const auto [to_implementation, to_keys, bit] = *negation_bit_;
  return {*reinterpret_cast<std::byte**>(reinterpret_cast<char*>(object.ptr()) + to_implementation),
          to_keys + sizeof(bit)};
}

bool TorchHost::is_negated(nb::handle tensor) const {
  const std::span<const std::byte> implementation = implementation_of(tensor);
  if (!negation_bit_ || implementation.empty()) return tensor.attr("is_neg")().is(Py_True);
  const auto [to_implementation, to_keys, bit] = *negation_bit_;
  return (*reinterpret_cast<const uint64_t*>(&implementation[to_keys]) & bit) != 0;
}

Tensor TorchHost::import_tensor(nb::handle object) const {
  auto tensor = std::make_shared<TorchTensor>();
  tensor->object = nb::borrow(object);
  return describe(object, *tensor) ? tensor : nullptr;
}

Tensor TorchHost::import_own(const nb::object& object) const {
  Tensor tensor = import_tensor(object);
  if (!tensor) fail("PyTorch made a tensor whose memory cannot be read; is a dispatch mode active?");
  return tensor;
}

Value TorchHost::from_python(nb::handle object, bool is_guarded, int depth) const {
  const bool is_direct = mode_ == Mode::Direct;
  if (object.type().is(tensor_type_) || object.type().is(parameter_type_)) {
    const bool readable = is_direct ? is_readable_(object).is(Py_True) : is_guarded || !is_negated(object);
    if (Tensor tensor = readable ? import_tensor(object) : nullptr) return {std::move(tensor)};
  }
  const bool is_tuple = is_direct ? PyTuple_CheckExact(object.ptr()) || object.type().is(size_type_)
                                  : PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
  if (is_tuple && depth < limits::kDeepestHostTuple) {
    Value::List items;
    for (const nb::handle item : object) items.push_back(from_python(item, is_guarded, depth + 1));
    return {std::move(items)};
  }
  if (PySlice_Check(object.ptr())) {
    const auto part = [&](const char* name) { return from_python(object.attr(name)); };
    return {Value::List{{Keyword{kSlice}}, part("start"), part("stop"), part("step")}};
  }
  const bool is_container = PyList_CheckExact(object.ptr()) || PyDict_CheckExact(object.ptr());
  if (std::optional<Literal> literal = is_container ? std::nullopt : literal_from_python(object))
    return {std::move(*literal)};
  if (is_direct && (is_container || is_opaque_(object).is(Py_False)))
    return {std::make_shared<PythonObject>(object, *this)};
  if (const nb::object converted = is_direct ? from_numpy_(object) : nb::none(); !converted.is_none())
    return from_python(converted);
  return {Opaque{
      std::shared_ptr<void>(object.inc_ref().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); })}};
}

std::optional<Literal> TorchHost::literal_from_python(nb::handle object) const {
  // To a direct call a subclass, such as an enum, must stay itself.
  const auto is = [&](PyTypeObject& type) {
    return mode_ == Mode::Direct ? Py_IS_TYPE(object.ptr(), &type) : PyObject_TypeCheck(object.ptr(), &type);
  };
  if (object.is_none()) return None{};
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (int64_t integer = 0; is(PyLong_Type) && nb::try_cast(object, integer)) return integer;
  if (is(PyFloat_Type)) return PyFloat_AS_DOUBLE(object.ptr());
  if (is(PyComplex_Type))
    return ComplexNumber{PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr())};
  if (is(PyUnicode_Type)) return nb::cast<std::string>(object);
  const auto* dtype = std::ranges::find_if(dtypes_, [&](const nb::object& known) { return known.is(object); });
  if (dtype != dtypes_.end()) return kDTypes[dtype - dtypes_.begin()].dtype;
  if (const nb::object keyword = keyword_of_(object); !keyword.is_none())
    return Keyword{nb::cast<std::string>(keyword)};
  return std::nullopt;
}

nb::object TorchHost::literal_to_python(const Literal& literal) const {
  if (const auto* truth = std::get_if<bool>(&literal)) return nb::bool_(*truth);
  if (const auto* integer = std::get_if<int64_t>(&literal)) return nb::int_(*integer);
  if (const auto* real = std::get_if<double>(&literal)) return nb::float_(*real);
  if (const auto* z = std::get_if<ComplexNumber>(&literal)) return nb::steal(PyComplex_FromDoubles(z->real, z->imag));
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
  if (const Object* object = value.object()) return static_cast<const PythonObject*>(object)->object();
  const Value::List& items = *value.list();
  const auto* keyword = items.size() == 4 ? std::get_if<Keyword>(items.front().literal()) : nullptr;
  if (keyword && keyword->name == kSlice)
    return nb::steal(PySlice_New(to_python(items[1]).ptr(), to_python(items[2]).ptr(), to_python(items[3]).ptr()));
  return tuple_of(items, [&](const Value& item) { return to_python(item); });
}

Tensor TorchHost::allocate(DType dtype, const Dims& sizes, const Dims& strides, Device device) {
  const nb::object& type = dtypes_[static_cast<size_t>(dtype)];
  return import_own(device.is_gpu() ? empty_on_gpu_(tuple_of(sizes), tuple_of(strides), type, device.ordinal)
                                    : empty_strided_(tuple_of(sizes), tuple_of(strides), type));
}

void* TorchHost::stream(Device device) {
  void* current = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device.ordinal, &current) != 0) throw nb::python_error();
  return current;
}

Tensor TorchHost::adopt(TensorData tensor, std::shared_ptr<void> owner) {
  std::unique_ptr<ManagedTensor> exported = managed(std::move(tensor), std::move(owner));
  const nb::object adopted = from_dlpack_(nb::capsule(static_cast<DLManagedTensor*>(exported.get()), "dltensor"));
  std::ignore = exported.release();  // PyTorch calls the deleter
  return import_own(adopted);
}

Tensor TorchHost::view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached) {
  return import_own(view_(object_of(base), tuple_of(sizes), tuple_of(strides), offset, detached));
}

Tensor TorchHost::reinterpret(const Tensor& base, Reinterpretation how) {
  return import_own(reinterpretations_[static_cast<size_t>(how)](object_of(base)));
}

void TorchHost::note_write(const Tensor& tensor) {
  if (mode_ != Mode::Uncounted) bump_versions_(nb::make_tuple(object_of(tensor)));
}

void TorchHost::require_writable(const Tensor& tensor) {
  if (mode_ == Mode::Direct) require_writable_(object_of(tensor));
}

std::unique_ptr<Watch> TorchHost::watch(const Tensor& tensor) {
  return std::make_unique<TorchWatch>(object_of(tensor));
}

void TorchHost::restride(const Tensor& tensor, const Dims& sizes, const Dims& strides, int64_t offset) {
  restride_(object_of(tensor), tuple_of(sizes), tuple_of(strides), offset);
}

bool TorchHost::refresh(TensorData& tensor) {
  const TensorData before = tensor;
  if (!describe(static_cast<TorchTensor&>(tensor).object, tensor))
    fail("an op has left a tensor whose memory cannot be read");
  return tensor.data != before.data || tensor.sizes != before.sizes || tensor.strides != before.strides;
}

std::shared_ptr<Object> TorchHost::make(ObjectKind kind) {
  if (kind == ObjectKind::Instance)
    return std::make_shared<PythonObject>(nb::module_::import_("types").attr("SimpleNamespace")(), *this);
  return std::make_shared<PythonObject>(kind == ObjectKind::List ? nb::object(nb::list()) : nb::dict(), *this);
}

bool TorchHost::has_op(const std::string& name) const { return has_op_(lenient_str(name)).is(Py_True); }

Value TorchHost::run_op(const Node& node, const Value::List& args, const Keywords& kwargs) {
  nb::dict named;
  for (const auto& [name, value] : kwargs) named[name.c_str()] = to_python(value);
  return from_python(run_op_(node.name, node.source, to_python({args}), named));
}

bool TorchHost::is_pure(const Node& node) {
  return is_pure_(lenient_str(node.name), mode_ == Mode::Direct).is(Py_True);
}

void TorchHost::poll() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// PyTorch's default ignores a container's quota. A count that the program has set since is its own choice.
int TorchHost::threads() {
  const int count = nb::cast<int>(thread_count_());
  return count == first_thread_count_ ? within_quota(count) : count;
}

Determinism TorchHost::determinism() { return static_cast<Determinism>(nb::cast<int>(determinism_())); }

void TorchHost::run_detached(const std::function<void()>& work) {
  struct Released {
    ~Released() {
      sleeping_if_ended([&] { PyEval_RestoreThread(state); });
    }
    PyThreadState* state;
  } const released{PyEval_SaveThread()};
  work();
}

void TorchHost::run_attached(const std::function<void()>& work) {
  struct Acquired {
    ~Acquired() { PyGILState_Release(state); }
    PyGILState_STATE state;
  } const acquired{sleeping_if_ended(PyGILState_Ensure)};
  work();
}

bool TorchHost::is_profiling() {
  return PyDict_GetItemWithError(profiler_globals_.ptr(), profiler_flag_.ptr()) == Py_True;
}

void TorchHost::run_named(const std::string& name, const std::function<void()>& work) {
  const nb::object range = named_range_(lenient_str(name));
  const auto leave = [&] { range.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  range.attr("__enter__")();
  try {
    work();
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void TorchHost::warn(const std::string& message) {
  if (PyErr_WarnEx(PyExc_RuntimeWarning, ("Tiercel: " + message).c_str(), 1) != 0) throw nb::python_error();
}

}  // namespace tiercel::python
