#include "jit/cuda/sweep.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "ir/support/join.h"

namespace tiercel::cuda {
namespace {

constexpr int kWidestAccess = 16, kMostLanes = 8;

// The accesses that can take several neighbouring iterations at once, and what must be a multiple of their number.
struct Widening {
  int lanes = 1;
  std::vector<Expr> loads, destinations;
  Sizes multiples;
};

// The steps of an address along the other axes, and where it starts. Nothing if one of them rules wide accesses out.
std::optional<Sizes> steps_of(const Sym& rest, int lanes) {
  Sizes steps;
  if (rest.constant_term() % lanes != 0) return std::nullopt;
  for (const Term& term : rest.terms()) {
    Sym step = term.coefficient;
    for (const AtomPtr& factor : term.factors) step = factor->vars == 0 ? step * Sym(factor) : step;
    if (exact_quotient(step, lanes)) continue;
    if (step.is_constant()) return std::nullopt;
    steps.push_back(step);
  }
  return steps;
}

Widening widening_of(const Axis& axis, const std::vector<Statement>& statements) {
  std::vector<Expr> values, loads, destinations;
  const auto is_consecutive = [&](const Expr& x) {
    return x->operands.empty() && coefficient_of(x->coords.front(), axis.id).value_or(0).is(1);
  };
  for (const Statement& s : statements) {
    values.push_back(s.value);
    if (s.kind == Statement::Kind::Store && s.is_stored && s.combine == Combine::Replace &&
        is_consecutive(s.destination))
      destinations.push_back(s.destination);
  }
  for_each_load(values, [&](const Expr& load) { is_consecutive(load) ? loads.push_back(load) : void(); });
  Widening wide;
  for (const auto* accesses : {&loads, &destinations}) {
    for (const Expr& x : *accesses)
      wide.lanes = std::max(wide.lanes, std::min(kWidestAccess / size_of(x->storage), kMostLanes));
  }
  while (axis.extent.is_constant() && axis.extent.hint() % wide.lanes != 0) wide.lanes /= 2;
  if (!exact_quotient(axis.extent, wide.lanes)) wide.multiples.push_back(axis.extent);
  Rewriter at_start;
  at_start.vars[axis.id] = 0;
  const auto is_aligned = [&](const Expr& x) {
    const std::optional<Sizes> steps = steps_of(at_start(x->coords.front()), wide.lanes);
    if (steps) wide.multiples.insert(wide.multiples.end(), steps->begin(), steps->end());
    return steps.has_value();
  };
  std::ranges::copy_if(loads, std::back_inserter(wide.loads), is_aligned);
  std::ranges::copy_if(destinations, std::back_inserter(wide.destinations), is_aligned);
  return wide.lanes > 1 && wide.loads.size() + wide.destinations.size() > 0 ? wide : Widening();
}

std::string pack_type(const Expr& access, int lanes) {
  return fmt::format("Pack<{}, {}>", element_type(access->storage), lanes);
}

class SweepWriter {
 public:
  SweepWriter(SourceWriter& out, const std::vector<Statement>& statements, const Share& share, bool collides,
              const Consumer& consume)
      : out_(out), statements_(statements), share_(share), collides_(collides), consume_(consume) {}

  void write(std::vector<Axis> axes, const Widening& wide) {
    std::vector<Rewriter> lanes(wide.lanes);
    if (wide.lanes > 1) {
      Axis& axis = axes.back();
      const Sym pack = Sym::var(axis.id, ceil_div(upper_bound(axis.extent).value(), wide.lanes));
      for (int lane = 0; lane < wide.lanes; ++lane) lanes[lane].vars[axis.id] = pack * wide.lanes + lane;
      axis.extent = axis.extent / wide.lanes;
    }
    Sym count = 1;
    for (const Axis& axis : axes) count = count * axis.extent;
    const std::string number = out_.fresh("k"), end = out_.index(count);
    out_.block(fmt::format("for ({0} {1} = {2}; {1} < {3}; {1} += {4})", index_type(count), number, share_.first, end,
                           share_.step),
               [&] {
                 declare_axes(out_, axes, number);
                 write_iteration(lanes, wide);
               });
  }

 private:
  void write_iteration(std::vector<Rewriter>& lanes, const Widening& wide) {
    for (const Expr& load : wide.loads) {
      const std::string place = out_.place(lanes[0](load)), pack = out_.fresh("w");
      out_.line("const auto {} = *(const {}*)&{};", pack, pack_type(load, wide.lanes), place);
      for (int lane = 0; lane < wide.lanes; ++lane)
        out_.bind_value(lanes[lane](load), fmt::format("widen({}.lane[{}])", pack, lane));
    }
    // Every load, those of addresses too, comes before the first store.
    std::vector<std::function<void()>> stores;
    for (const Statement& statement : statements_) {
      std::vector<std::string> values;
      values.reserve(lanes.size());
      for (Rewriter& lane : lanes) values.push_back(out_.value(lane(statement.value)));
      if (consume_(statement, values) || !statement.is_stored) continue;
      const Expr& destination = statement.destination;
      if (std::ranges::any_of(wide.destinations, [&](const Expr& each) { return same(each, destination); })) {
        const std::string items = join(values, [&](const std::string& value) {
          return fmt::format("narrow<{}>({})", element_type(destination->storage), value);
        });
        stores.emplace_back([=, this, place = out_.place(lanes[0](destination))] {
          out_.line("*({0}*)&{1} = {0}{{{{{2}}}}};", pack_type(destination, wide.lanes), place, items);
        });
        continue;
      }
      for (int lane = 0; lane < wide.lanes; ++lane)
        stores.emplace_back([&, place = out_.place(lanes[lane](destination)), value = values[lane]] {
          write_store(out_, statement, place, value, collides_);
        });
    }
    for (const auto& store : stores) store();
  }

  SourceWriter& out_;
  const std::vector<Statement>& statements_;
  const Share& share_;
  bool collides_;
  const Consumer& consume_;
};

}  // namespace

void declare_axes(SourceWriter& out, std::span<const Axis> axes, const std::string& number) {
  std::string rest = number;
  for (size_t place = axes.size(); place-- > 0;) {
    const std::string extent = place == 0 ? "" : out.index(axes[place].extent);
    out.line("const {} i{} = {};", index_type(upper_bound(axes[place].extent).value()), axes[place].id,
             place == 0 ? rest : rest + " % " + extent);
    rest += " / " + extent;
  }
}

void write_store(SourceWriter& out, const Statement& statement, const std::string& place, const std::string& value,
                 bool collides) {
  const DType dtype = statement.destination->storage;
  const std::string_view element = element_type(dtype);
  if (statement.kind != Statement::Kind::Store || statement.combine == Combine::Replace)
    return out.line("{} = narrow<{}>({});", place, element, value);
  const auto combined = [&](std::string_view old) {
    return fmt::format("narrow<{}>({})", element,
                       call_of(op_of(statement.combine, compute_type(dtype)), fmt::format("widen({})", old), value));
  };
  if (!collides) return out.line("{} = {};", place, combined(place));
  if (statement.combine == Combine::Sum && is_float(dtype) && !is_half(dtype))
    return out.line("atomicAdd(&{}, {});", place, value);
  out.line("update_atomically(&{}, [&]({} old) {{ return {}; }});", place, element, combined("old"));
}

int write_sweep(SourceWriter& out, const std::vector<Axis>& axes, const std::vector<Statement>& statements,
                const Share& share, bool collides, const Consumer& consume) {
  SweepWriter writer(out, statements, share, collides, consume);
  const Widening wide =
      axes.empty() || collides || !share.is_contiguous ? Widening() : widening_of(axes.back(), statements);
  if (wide.lanes == 1) {
    writer.write(axes, {});
    return 1;
  }
  std::set<std::string> needs;
  for (const Sym& size : wide.multiples) needs.insert(fmt::format("{} % {} == 0", out.index(size), wide.lanes));
  for (const auto* accesses : {&wide.loads, &wide.destinations}) {
    for (const Expr& x : *accesses)
      needs.insert(fmt::format("is_aligned<{}>({})", wide.lanes, out.pointer(x->id, x->storage)));
  }
  out.block(fmt::format("if ({})", join(needs, std::identity(), " && ")), [&] { writer.write(axes, wide); });
  out.block("else", [&] { writer.write(axes, {}); });
  return wide.lanes;
}

}  // namespace tiercel::cuda
