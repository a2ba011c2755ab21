#include "jit/cuda/sweep.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "ir/support/join.h"

namespace tiercel::cuda {
namespace {

class SweepWriter {
 public:
  SweepWriter(SourceWriter& out, const std::vector<Statement>& statements, const Share& share, bool collides,
              const Consumer& consume)
      : out_(out), statements_(statements), share_(share), collides_(collides), consume_(consume) {}

  void write(std::vector<Axis> axes, const Widening& wide) {
    std::vector<Rewriter> lanes(1);
    std::vector<std::optional<std::string>> held(wide.loads.size());
    if (wide.lanes > 1) {
      Axis& axis = axes.back();
      lanes = lanes_along(axis, wide.lanes);
      for (size_t i = 0; i < held.size() && axes.size() == 1; ++i)
        held[i] = share_.held.array_of(wide.loads[i], axis, wide.lanes);
      axis.extent = axis.extent / wide.lanes;
    }
    Sym count = 1;
    for (const Axis& axis : axes) count = count * axis.extent;
    const std::string number = out_.fresh("k"), end = out_.index(count);
    const auto body = [&] {
      declare_axes(out_, axes, number);
      for (size_t i = 0; i < held.size(); ++i) {
        std::vector<Expr> elements(lanes.size());
        std::ranges::transform(lanes, elements.begin(), [&](Rewriter& lane) { return lane(wide.loads[i]); });
        name_pack(elements, held[i] ? *held[i] + "[turn]" : pack_at(elements));
      }
      for (const std::vector<Expr>& run : wide.runs) name_pack(run, pack_at(run));
      write_iteration(lanes, wide);
    };
    if (std::ranges::any_of(held, &std::optional<std::string>::has_value))
      return share_.held.write_turns(out_, count.hint(), number, body);
    out_.block(fmt::format("for ({0} {1} = {2}; {1} < {3}; {1} += {4})", index_type(count), number, share_.first, end,
                           share_.step),
               body);
  }

 private:
  std::string pack_at(const std::vector<Expr>& elements) {
    const Expr& first = elements.front();
    const std::string type = pack_type(first, static_cast<int>(elements.size()));
    std::string read = fmt::format("*(const {}*)&{}", type, out_.place(first));
    if (first->operands.empty()) return read;
    return fmt::format("{} ? {} : {}{{}}", out_.value(first->operands.front()), read, type);
  }

  void name_pack(const std::vector<Expr>& elements, const std::string& source) {
    const std::string pack = out_.fresh("w");
    out_.line("const auto {} = {};", pack, source);
    for (size_t lane = 0; lane < elements.size(); ++lane)
      out_.bind_value(elements[lane], fmt::format("widen({}.lane[{}])", pack, lane));
  }

  void write_iteration(std::vector<Rewriter>& lanes, const Widening& wide) {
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
  const auto align = [&](const Expr& x) {
    needs.insert(fmt::format("is_aligned<{}>({})", wide.lanes, out.pointer(x->id, x->storage)));
  };
  std::ranges::for_each(wide.loads, align);
  std::ranges::for_each(wide.destinations, align);
  for (const std::vector<Expr>& run : wide.runs) align(run.front());
  out.block(fmt::format("if ({})", join(needs, std::identity(), " && ")), [&] { writer.write(axes, wide); });
  out.block("else", [&] { writer.write(axes, {}); });
  return wide.lanes;
}

}  // namespace tiercel::cuda
