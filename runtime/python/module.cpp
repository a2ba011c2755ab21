// tiercel._core: calls graphs. It is private to the package.
#include <malloc.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "ir/ops/op.h"
#include "runtime/function.h"
#include "runtime/python/graph_bindings.h"
#include "runtime/python/host/errors.h"
#include "runtime/python/host/shutdown.h"
#include "runtime/python/marks/marks.h"
#include "runtime/python/model_bindings.h"
#include "runtime/python/replay/replay_host.h"
#include "runtime/python/tool_bindings.h"
#include "runtime/recorder/guards.h"
#include "runtime/system/compiler_thread.h"

namespace tiercel::python {
namespace {

using Mode = TorchHost::Mode;

struct HostedFunction : Function {
  HostedFunction(Graph graph, Options options, Mode mode)
      : Function(std::move(graph), std::move(options)),
        host(mode == Mode::Replayed ? ReplayHost::instance() : TorchHost::instance(mode)) {}

  TorchHost& host;
};

Value::List arguments_of(const HostedFunction& function, std::span<PyObject* const> args, bool is_guarded = true) {
  Value::List arguments;
  arguments.reserve(function.graph().register_count() + 1);  // it becomes the call's frame
  for (PyObject* arg : args) arguments.push_back(function.host.from_python(arg, is_guarded));
  return arguments;
}

std::span<PyObject* const> items_of(nb::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), nb::len(sequence)};
}

nb::object call(HostedFunction& function, Value::List arguments) {
  return function.host.to_python(function(std::move(arguments), function.host));
}

// It empties the list, so that each argument is freed after its last use.
nb::object consume(HostedFunction& function, nb::list args) {
  Value::List arguments = arguments_of(function, items_of(args), false);  // Dynamo never saw a tangent
  args.clear();
  return call(function, std::move(arguments));
}

// Whether any of the written arguments shares memory with another.
bool overlaps(const nb::tuple& args, const std::vector<size_t>& written) {
  Value::List values;
  values.reserve(args.size());
  std::vector<const Tensor*> tensors;
  const Tensor nothing = std::make_shared<TensorData>(TensorData{.sizes = {0}, .strides = {1}});
  for (const nb::handle arg : args) {
    const Tensor* tensor = values.emplace_back(TorchHost::instance(Mode::Captured).from_python(arg, true)).tensor();
    tensors.push_back(tensor ? tensor : &nothing);
  }
  const auto found = find_overlaps(tensors);
  return std::ranges::any_of(written, [&](size_t place) { return found.at(place); });
}

// Of a flat tensor of bytes.
std::pair<uint64_t, uint64_t> hash_bytes(nb::handle bytes) {
  const Value value = TorchHost::instance(Mode::Captured).from_python(bytes);
  if (!value.tensor()) return {};
  const TensorData& flat = **value.tensor();
  const Fingerprint print =
      fingerprint_of({reinterpret_cast<const char*>(flat.data), static_cast<size_t>(flat.numel())});
  return {print.low, print.high};
}

// A tier's name and a cap on variants, for each region's name.
using RegionOptions = std::map<std::string, std::pair<std::string, std::optional<int>>>;

void construct(HostedFunction* self, const Graph& graph, std::string_view tier, bool fallback, nb::handle default_float,
               Mode mode, const std::vector<int>& frozen, const RegionOptions& regions, bool serves_eager) {
  Options options{.tier = tier_named(tier),
                  .skips_interpreter = serves_eager || mode == Mode::Replayed,
                  .fallback = fallback,
                  .default_float = dtype_of(default_float).value(),
                  .frozen = {frozen.begin(), frozen.end()},
                  .is_silent = serves_eager};
  for (const auto& [name, own] : regions) options.regions[name] = {tier_named(own.first), own.second};
  new (self) HostedFunction(graph, std::move(options), mode);
}

nb::dict stats_as_dict() {
  const Stats totals = stats();
  nb::dict calls;
  for (size_t tier = 0; tier < kTierNames.size(); ++tier) calls[nb::cast(kTierNames[tier])] = totals.calls[tier];
  nb::dict result;
  result["calls"] = calls;
  result["host_ops"] = totals.host_ops;
  for (const auto& [name, number] : totals.numbers()) result[nb::cast(name)] = number;
  return result;
}

// The hot call is a vectorcall of its own: nanobind's would make a bound method and a tuple.
PyObject* vectorcall(PyObject* self, PyObject* const* args, Py_ssize_t count) noexcept {
  return raising_in_python([&] {
    HostedFunction& function = *nb::inst_ptr<HostedFunction>(self);
    return call(function, arguments_of(function, {args, static_cast<size_t>(count)})).release().ptr();
  });
}

nb::object entry_of(nb::pointer_and_handle<HostedFunction> self) {
  static PyMethodDef method = {"tiercel_graph",
                               reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&vectorcall)), METH_FASTCALL,
                               nullptr};
  return nb::steal(PyCFunction_New(&method, self.h.ptr()));
}

}  // namespace

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // Dynamo's caches hold compiled functions past the interpreter's shutdown
  nb::register_exception_translator(translate_error);
  TorchHost::instance(Mode::Captured);
  bind_graph(m);
  bind_marks(m);
  bind_model(m);
  bind_tools(m);

  nb::enum_<Mode>(m, "Mode")
      .value("Captured", Mode::Captured)
      .value("Direct", Mode::Direct)
      .value("Replayed", Mode::Replayed)
      .value("Uncounted", Mode::Uncounted);
  nb::class_<HostedFunction>(m, "Function", nb::is_weak_referenceable())
      .def("__init__", &construct, nb::arg("graph"), nb::arg("tier"), nb::arg("fallback"), nb::arg("default_float"),
           nb::arg("mode"), nb::arg("frozen") = std::vector<int>(), nb::arg("regions") = RegionOptions(),
           nb::arg("serves_eager") = false)
      .def("consume", &consume)
      .def("first_runs", [](const HostedFunction& self) { return self.first_runs(); })
      .def("entry", &entry_of)
      .def("__call__",
           [](HostedFunction& self, const nb::args& args) { return call(self, arguments_of(self, items_of(args))); });
  m.def("op_signatures", [] {
    std::map<std::string, std::string> signatures;
    for (const Op& op : all_ops()) signatures[op.name] = op.signature;
    return signatures;
  });
  m.def("composite_ops", [] {
    std::vector<std::string> names;
    for (const Op& op : all_ops()) {
      if (op.is_composite) names.push_back(op.name);
    }
    return names;
  });
  m.def("count_hosted_graph",
        [](std::string_view function, const std::map<std::string, int64_t>& ops, std::string_view reason) {
          for (const auto& [op, count] : ops) {
            emit({.kind = Event::Kind::HostOp, .function = function, .detail = op, .count = count, .reason = reason});
          }
        });
  m.def("remark", [](std::string_view function, std::string_view text) {
    emit({.kind = Event::Kind::Remark, .function = function, .detail = text});
  });
  // Of PyTorch's tensors, which the C library would otherwise keep.
  m.def("release_freed_memory", [] { malloc_trim(0); });
  m.def("hash_bytes", &hash_bytes);
  m.def("overlaps", &overlaps);
  m.def("stats", &stats_as_dict);
  // Before any C++ destructor runs.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    stop_compiling();
    sleep_instead_of_aborting();
  }));
  m.def("wait", [] {
    TorchHost& host = TorchHost::instance(Mode::Captured);
    const Stopwatch stopwatch;
    host.run_detached([&] {
      poll_while_compiling([&] {
        const nb::gil_scoped_acquire acquired;
        host.poll();
      });
    });
    emit({.kind = Event::Kind::Spent, .lap = stopwatch.lap(), .activity = Event::Activity::Waiting});
  });
}

}  // namespace tiercel::python
