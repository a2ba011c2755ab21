#include "ir/trace/loops.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar/bounds.h"

namespace tiercel {
namespace {

Index all_indices(std::span<const Expr> roots) {
  Index indices;
  for_each_node(roots, [&](const Expr& x) { indices.insert(indices.end(), x->coords.begin(), x->coords.end()); });
  return indices;
}

void rewrite_all(std::vector<Expr>& roots, Rewriter& rewriter) {
  for (Expr& root : roots) root = rewriter(root);
}

// A divisor of the axis's extent that some index divides the axis by.
std::optional<Sym> divisor_of(const Axis& axis, const Sym& index) {
  for (const Term& term : index.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::Div && atom->a.as_var() == axis.id && exact_quotient(axis.extent, atom->b))
        return atom->b;
    }
  }
  return std::nullopt;
}

bool are_one_run(const Axis& outer, const Axis& inner, const Index& indices) {
  if (inner.extent.vars() != 0) return false;
  return std::ranges::all_of(indices, [&](const Sym& index) {
    const std::optional<Sym> long_step = coefficient_of(index, outer.id);
    const std::optional<Sym> short_step = coefficient_of(index, inner.id);
    return long_step && short_step && short_step->vars() == 0 && same(*long_step, *short_step * inner.extent);
  });
}

}  // namespace

std::vector<Axis> axes_of(const Sizes& extents, size_t begin, size_t end) {
  std::vector<Axis> axes;
  for (size_t id = begin; id < end; ++id) {
    if (!extents[id].is(1)) axes.push_back({static_cast<int>(id), extents[id]});
  }
  return axes;
}

Sym var_of(const Axis& axis) { return Sym::var(axis.id, upper_bound(axis.extent).value()); }
int64_t trips_of(const Axis& axis) { return upper_bound(axis.extent).value().hint(); }

int64_t trips_of(std::span<const Axis> axes) {
  int64_t trips = 1;
  for (const Axis& axis : axes) {
    if (__builtin_mul_overflow(trips, trips_of(axis), &trips)) return INT64_MAX;
  }
  return trips;
}

Sym iterations(std::span<const Axis> axes, VarSet vars) {
  Sym count = 1;
  for (const Axis& axis : axes) {
    if (vars & var_bit(axis.id)) count = count * upper_bound(axis.extent).value();
  }
  return count;
}

Expr destination_of(const Trace& trace, int id) {
  const TraceNode& node = trace.nodes[id];
  return load(id, node.dtype, node.target ? node.target->coords : loop_vars(node.sizes));
}

DType carried_type(Combine combine, DType dtype) {
  const bool rounds = combine == Combine::Sum || combine == Combine::Product;
  return dtype == DType::Float32 && rounds ? DType::Float64 : compute_type(dtype);
}

Rewriter addressing(const Trace& trace) {
  Rewriter rewriter;
  rewriter.loads = [&trace](const ExprNode& old, const Index& coords, const Expr& mask) {
    return load(old.id, old.storage, {dot(coords, trace.nodes[old.id].strides())}, mask);
  };
  return rewriter;
}

std::vector<StridedWindow> strided_windows(const Trace& trace, int id) {
  const TraceNode& node = trace.nodes[id];
  std::vector<StridedWindow> windows;
  for (const Window& window : node.windows) {
    const Sym address = dot(window.element->coords, trace.nodes[window.element->id].strides());
    Sizes strides;
    for (int dim = 0; dim < std::ssize(window.sizes); ++dim) strides.push_back(coefficient_of(address, dim).value());
    Sym offset = address - dot(loop_vars(window.sizes), strides);
    windows.push_back(
        {window.element->id, window.element->storage, window.sizes, std::move(strides), std::move(offset)});
  }
  windows.push_back({id, node.dtype, node.sizes, node.strides(), 0});
  return windows;
}

void order_axes(std::vector<Axis>& axes, std::span<const Expr> roots) {
  // Each access that moves with an axis votes, with the logarithm of its step. Large accesses have more votes.
  std::unordered_map<int, std::pair<double, double>> votes;
  for_each_load(roots, [&](const Expr& load) {
    double weight = 1;
    for (const Axis& axis : axes) weight *= load->vars & var_bit(axis.id) ? static_cast<double>(trips_of(axis)) : 1;
    for (const Axis& axis : axes) {
      const std::optional<Sym> step = coefficient_of(load->coords.front(), axis.id);
      if (!(load->vars & var_bit(axis.id)) || !step || step->vars() != 0 || step->hint() == 0) continue;
      votes[axis.id].first += weight * std::log2(std::abs(static_cast<double>(step->hint())));
      votes[axis.id].second += weight;
    }
  });
  const auto mean_vote = [&](const Axis& axis) {
    const auto [sum, count] = votes[axis.id];
    return count == 0 ? HUGE_VAL : sum / count;
  };
  std::ranges::stable_sort(axes, std::greater<>(), mean_vote);
}

void split_divided_axes(std::vector<Axis>& axes, std::vector<Expr>& roots, int& next_id) {
  Index indices = all_indices(roots);
  for (size_t i = 0; i < axes.size() && next_id < kMaxVars;) {
    std::optional<Sym> divisor;
    for (const Sym& index : indices) divisor = divisor ? divisor : divisor_of(axes[i], index);
    if (!divisor) {
      ++i;
      continue;
    }
    const Axis inner{next_id++, *divisor};
    axes[i].extent = axes[i].extent / *divisor;
    Rewriter rewriter;
    rewriter.vars[axes[i].id] = var_of(axes[i]) * *divisor + var_of(inner);
    rewrite_all(roots, rewriter);
    axes.insert(axes.begin() + static_cast<ptrdiff_t>(i) + 1, inner);
    indices = all_indices(roots);
  }
}

void merge_axes(std::vector<Axis>& axes, std::vector<Expr>& roots) {
  if (axes.size() < 2) return;
  const Index indices = all_indices(roots);
  std::vector<Axis> merged = {axes.front()};
  Rewriter rewriter;
  for (size_t i = 1; i < axes.size(); ++i) {
    if (are_one_run(axes[i - 1], axes[i], indices)) {
      rewriter.vars[axes[i - 1].id] = 0;
      merged.back() = {axes[i].id, merged.back().extent * axes[i].extent};
      rewriter.vars[axes[i].id] = var_of(merged.back());
    } else {
      merged.push_back(axes[i]);
    }
  }
  if (merged.size() < axes.size()) rewrite_all(roots, rewriter);
  axes = std::move(merged);
}

}  // namespace tiercel
