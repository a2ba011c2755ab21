#include "runtime/python/replay/replay_host.h"

#include "ir/ops/op.h"
#include "runtime/python/replay/names.h"

namespace tiercel::python {
namespace {

thread_local Journal* journal = nullptr;

bool may_write(const Op& op) {
  // The norms' schemas leave out their statistics.
  return op.name == "operator.setitem" || op.name.ends_with("_norm.default") ||
         std::ranges::any_of(op.schema.formals, &Formal::written);
}

}  // namespace

Journal::Journal(nb::handle generators) : outer_(std::exchange(journal, this)), generators_(generators) {}

Journal::~Journal() { journal = outer_; }

void Journal::keep(const Value& value) {
  if (const Value::List* items = value.list()) {
    for (const Value& item : *items) keep(item);
  }
  if (!value.tensor()) return;
  const nb::object tensor = ReplayHost::instance().to_python(value);
  if (std::ranges::any_of(copies_, [&](const auto& kept) { return kept.first.is(tensor); })) return;
  copies_.emplace_back(tensor, Helper{tensor.attr("clone")}());
}

void Journal::spare(const Value& tensor) {
  copies_.emplace_back(ReplayHost::instance().to_python(tensor), nb::object());
}

void Journal::keep_generators() {
  if (!states_.empty()) return;
  for (const nb::handle generator : generators_)
    states_.emplace_back(nb::borrow(generator), checked(PyObject_CallMethodNoArgs(generator.ptr(), "get_state"_s)));
}

void Journal::undo() {
  for (const auto& [generator, state] : states_) generator.attr("set_state")(state);
  for (; !copies_.empty(); copies_.pop_back()) {
    const auto& [tensor, copy] = copies_.back();
    if (copy) nb::module_::import_("tiercel._replaying").attr("restore")(tensor, copy);
  }
}

ReplayHost::ReplayHost()
    : TorchHost(Mode::Captured),
      call_under_autocast_{nb::module_::import_("tiercel._replaying").attr("call_under_autocast")} {}

ReplayHost& ReplayHost::instance() {
  // Not under a static's lock, since an import lets other threads run.
  static ReplayHost* host = nullptr;
  if (!host) host = new ReplayHost;
  return *host;
}

void ReplayHost::before_early_write(const Tensor& tensor) { journal->keep({tensor}); }

Value ReplayHost::run_op(const Node& node, const Value::List& args, const Keywords& kwargs) {
  journal->keep_generators();
  const Op* const op = args.empty() || !std::get_if<Opaque>(args[kCallable].literal()) ? find_op(node.name) : node.op;
  if (op ? may_write(*op) : std::get<bool>(*args[kWrites].literal())) {
    journal->keep({args});
    for (const auto& [name, value] : kwargs) journal->keep(value);
  }
  if (op) return TorchHost::run_op(node, args, kwargs);
  nb::dict named;
  for (const auto& [name, value] : kwargs) named[name.c_str()] = to_python(value);
  const nb::object callable = to_python(args[kCallable]);
  const nb::object own = to_python({Value::List(args.begin() + kFirstArgument, args.end())});
  if (args[kAutocast].list())
    return from_python(call_under_autocast_(to_python(args[kAutocast]), callable, own, named));
  return from_python(checked(sleeping_if_ended([&] { return PyObject_Call(callable.ptr(), own.ptr(), named.ptr()); })));
}

void ReplayHost::advance_generator(const std::function<void(Generator&)>& draw) {
  run_attached([] { journal->keep_generators(); });
  TorchHost::advance_generator(draw);
}

void ReplayHost::poll() {
  if (PyErr_CheckSignals() != 0) throw Interruption{nb::python_error()};
}

}  // namespace tiercel::python
