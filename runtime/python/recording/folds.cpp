// C functions that combine the items of an iterable. The items are a container's, or what Python code hands over.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

using Take = std::function<void(PyObject*)>;

// Returns false for an iterator whose items cannot be seen.
bool for_each_item(Recording& r, PyObject* iterable, const Take& take) {
  use(r, Use::Iterable, iterable);
  const PyObject* const own_iter = find_in_class(Py_TYPE(iterable), "__iter__"_s, nullptr);
  if (gives_only_results_of_python(r, iterable)) return r.pending().given = take, true;
  const bool is_view = PyDictValues_Check(iterable) || PyDictKeys_Check(iterable);
  if (!is_view && !(is_container(iterable) && !PyFunction_Check(own_iter))) return false;
  for (const nb::handle item : nb::handle(iterable)) take(item.ptr());
  return true;
}

// The running result of `sum` or `prod`, which only C code sees.
class Total {
 public:
  Total(Recording& r, std::string op) : r_(r), op_(std::move(op)) {}

  void take(PyObject* item) {
    const bool is_tensor = r_.library.is_tensor(item);
    if (!is_tensor && !fits_a_register(item) && !PyBool_Check(item)) {
      if (varies_) throw Stop{fmt::format("it adds a {} to a number or a tensor", Py_TYPE(item)->tp_name)};
      is_lost_ = true;
      return use(r_, is_sequence(item) ? Use::Whole : Use::Plain, item);
    }
    // From Python 3.12, `sum` carries the rounding error of floats along.
    if (is_lost_ || (PyFloat_Check(item) && !has_tensor_)) r_.graph.pin(item);
    if (is_tensor) look_up_methods(r_, item, {"__add__"_s, "__radd__"_s, "__mul__"_s, "__rmul__"_s});
    if (is_tensor && is_lost_) throw Stop{"it adds a tensor to an object"};
    const Operand operand = is_tensor ? Operand{tensor_register(r_, item)} : r_.graph.number(item);
    varies_ = varies_ || std::holds_alternative<Register>(operand.value);
    has_tensor_ = has_tensor_ || is_tensor;
    has_float_ = has_float_ || (PyFloat_Check(item) && !has_tensor_);
    if (varies_ && has_float_ && count_ > 1 && !has_tensor_) throw Stop{"it sums floats and numbers that vary"};
    const Operands both = {value_, operand};
    value_ =
        count_++ == 0 ? operand : Operand{has_tensor_ ? add_tensor_op(r_, op_, both) : r_.graph.compute(op_, both)};
  }

  void finish(nb::object& result) const {
    if (varies_ && (count_ > 1 || !has_tensor_)) adopt_result(r_, result, std::get<Register>(value_.value));
    r_.objects.note_made(result.ptr());
  }

 private:
  Recording& r_;
  std::string op_;
  Operand value_;
  int count_ = 0;
  bool varies_ = false, has_tensor_ = false, has_float_ = false, is_lost_ = false;
};

void add_up(Recording& r, const std::string& op, PyObject* iterable, PyObject* start) {
  const auto total = std::make_shared<Total>(r, op);
  if (start) total->take(start);
  if (!for_each_item(r, iterable, [total](PyObject* item) { total->take(item); })) {
    use(r, Use::Plain, iterable);
    if (start) use(r, Use::Plain, start);
    return;
  }
  r.pending().must_succeed = true;
  r.pending().finish = [total](nb::object& result) { total->finish(result); };
}

void sum(Recording& r, const Call& call) {
  add_up(r, call.rule.name, call.at(0), call.at(1) ?: call.keyword("start"_s) ?: call.rule.detail.ptr());
}

void reduce(Recording& r, const Call& call) {
  const Rule* const rule = PyCFunction_Check(call.at(0)) ? &r.library.rule_for(call.at(0)) : nullptr;
  if (!rule || (rule->name != "add" && rule->name != "mul")) return apply_uses(r, call);
  add_up(r, "operator." + rule->name, call.at(1), call.at(2));
}

void any_or_all(Recording& r, const Call& call) {
  const auto is_decided = std::make_shared<bool>(false);
  const auto take = [&r, is_decided, decides = call.rule.name == "any"](PyObject* item) {
    if (*is_decided) return;
    truth(r, item);
    if (r.library.is_tensor(item) || r.library.is_constant(item)) *is_decided = (PyObject_IsTrue(item) > 0) == decides;
  };
  if (!for_each_item(r, call.at(0), take)) use(r, Use::Plain, call.at(0));
}

// It gives one of its operands, which could be either in a later call.
void extreme(Recording& r, const Call& call) {
  if (PyObject* key = call.keyword("key"_s); key && key != Py_None) {
    use(r, Use::Test, key);
    return use(r, call.size() == 1 ? Use::Iterable : Use::Kept, call.at(0));
  }
  const auto items = std::make_shared<std::vector<nb::object>>();
  const auto take = [&r, items](PyObject* item) {
    items->push_back(nb::borrow(item));
    if (!fits_a_register(item)) use(r, Use::Plain, item);
  };
  if (call.size() > 1) {
    std::ranges::for_each(call.arguments.positional, take);
  } else if (!for_each_item(r, call.at(0), take)) {
    return use(r, Use::Plain, call.at(0));
  }
  r.pending().finish = [&r, items, op = call.rule.name](nb::object& result) {
    const auto varies = [&](const nb::object& item) { return r.graph.varying(item.ptr()) != nullptr; };
    if (items->size() < 2 || std::ranges::none_of(*items, varies)) return;
    const auto is_alike = [&](const nb::object& item) {
      return item.type().is(result.type()) && fits_a_register(item.ptr());
    };
    if (std::ranges::all_of(*items, is_alike)) {
      Operand best = r.graph.number(items->front().ptr());
      for (const nb::object& item : std::span(*items).subspan(1))
        best = {r.graph.compute(op, {best, r.graph.number(item.ptr())})};
      result = r.graph.vary(result.ptr(), std::get<Register>(best.value));
      return;
    }
    // Which one it is decides the type.
    for (const nb::object& item : *items) {
      if (!is_number(item.ptr()) || !is_number(result.ptr())) {
        r.graph.pin(item.ptr()), r.graph.pin(result.ptr());
      } else if (!item.is(result)) {
        compare_numbers(r, "lt", item.ptr(), result.ptr()), compare_numbers(r, "gt", item.ptr(), result.ptr());
      }
    }
  };
}

// `sorted`, and a list's `sort`.
void sort(Recording& r, const Call& call) {
  apply_uses(r, call);
  if (PyObject* key = call.keyword("key"_s); !key || key == Py_None) use(r, Use::Plain, call.at(0));
}

}  // namespace

const Handlers& fold_handlers() {
  static const Handlers handlers = {
      {"sum", sum}, {"fold", reduce}, {"any_or_all", any_or_all}, {"extreme", extreme}, {"sort", sort}};
  return handlers;
}

}  // namespace tiercel::python
