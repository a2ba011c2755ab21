#include "jit/cuda/emitter.h"

#include <algorithm>
#include <utility>

#include "ir/support/join.h"
#include "jit/cuda/prelude.h"
#include "jit/cuda/schedule.h"
#include "jit/cuda/sweep.h"
#include "jit/policy.h"

namespace tiercel::cuda {
namespace {

// Parameters may take 4 KB on every driver.
constexpr size_t kMostParameters = 4096 / 8;

// Threads that are past the last row skip its work, but still meet the others at every barrier and shuffle.
class RowWriter {
 public:
  RowWriter(SourceWriter& out, const Schedule& schedule)
      : out_(out), schedule_(schedule), nest_(schedule.nest), team_(schedule.team) {}

  void write(Kernel& kernel) {
    const int rows_per_block = kBlock / team_;
    const Sym rows = iterations(nest_.outer);
    kernel.blocks = ceil_div(rows, rows_per_block);
    out_.line("const int slot = threadIdx.x {} {};", schedule_.interleaves ? '%' : '/',
              schedule_.interleaves ? rows_per_block : team_);
    out_.line("const int member = threadIdx.x {} {};", schedule_.interleaves ? '/' : '%',
              schedule_.interleaves ? rows_per_block : team_);
    if (spans_warps()) out_.line("__shared__ long long exchange[{}];", kBlock);
    kernel.block_bytes = declare_row_buffers(rows_per_block);
    const std::string end = out_.index(rows);
    out_.block(fmt::format("for ({0} first = ({0})blockIdx.x * {1}; first < {2}; first += ({0})gridDim.x * {1})",
                           index_type(rows), rows_per_block, end),
               [&] {
                 out_.line("const bool active = first + slot < {};", end);
                 out_.line("const {} row = active ? first + slot : 0;", index_type(rows));
                 declare_axes(out_, nest_.outer, "row");
                 if (team_ > 1 && !schedule_.interleaves) held_ = HeldRows(out_, nest_, team_);
                 for (const Loop& loop : nest_.loops) write_loop(loop);
               });
  }

 private:
  bool spans_warps() const { return team_ > kWarp || schedule_.interleaves; }

  void synchronize() {
    if (team_ > 1) out_.line("{}();", spans_warps() ? "__syncthreads" : "__syncwarp");
  }

  Sym declare_row_buffers(int rows_per_block) {
    std::map<int, DType> dtypes;
    for (const Loop& loop : nest_.loops) {
      for (const Statement& statement : loop.statements)
        dtypes[statement.destination->id] = statement.destination->storage;
    }
    const auto rounded = [](const Sym& bytes) { return ceil_div(bytes, 16) * 16; };
    Sym row_bytes = 0, offset = 0;
    for (const auto& [id, bytes] : nest_.row_buffers) row_bytes = row_bytes + rounded(bytes);
    if (nest_.row_buffers.empty()) return 0;
    const std::string size = out_.index(row_bytes);
    out_.line(
        "char* const own = (scratch ? scratch + (long long)blockIdx.x * {1} * {0} : dynamic_shared()) + (long "
        "long)slot * {0};",
        size, rows_per_block);
    for (const auto& [id, bytes] : nest_.row_buffers) {
      const std::string name = out_.fresh("b"), start = out_.index(std::exchange(offset, offset + rounded(bytes)));
      out_.line("{0}* const {1} = ({0}*)(own + {2});", element_type(dtypes.at(id)), name, start);
      out_.bind_memory(id, name);
    }
    return row_bytes * rows_per_block;
  }

  // A long sum of floats is carried in float64, so that it does not drift.
  DType accumulator_type(const Statement& statement, const Loop& loop) const {
    const Sym length = iterations(loop.axes);
    const bool is_long = statement.kind == Statement::Kind::Scan || !length.is_constant() ||
                         length.hint() > policy::kLongestPlainSum * team_;
    return statement.combine == Combine::Sum && is_float(statement.value->type) && is_long ? DType::Float64
                                                                                           : statement.value->type;
  }

  static std::string combiner(const Statement& statement, DType type) {
    return fmt::format("[]({0} a, {0} b) {{ return {1}; }}", value_type(type),
                       call_of(op_of(statement.combine, type), "a", "b"));
  }

  std::string declare_accumulator(const Statement& statement, DType type) {
    const std::string name = out_.fresh("a");
    out_.line("{} {} = {};", value_type(type), name,
              out_.value(statement.kind == Statement::Kind::Store ? constant(type, 0)
                                                                  : identity_of(statement.combine, type)));
    return name;
  }

  void write_loop(const Loop& loop) {
    if (loop.statements.empty()) return;
    if (loop.is_scan()) return write_scan(loop);
    std::map<const Statement*, std::string> totals;  // of the statements that give one value for the row
    for (const Statement& statement : loop.statements) {
      if (nest_.row_values.contains(statement.destination->id))
        totals[&statement] = declare_accumulator(statement, accumulator_type(statement, loop));
    }
    const Consumer accumulate = [&](const Statement& statement, const std::vector<std::string>& values) {
      if (!totals.contains(&statement)) return false;
      std::string value = values.front();
      for (size_t lane = 1; lane < values.size(); ++lane)
        value = call_of(op_of(statement.combine, statement.value->type), value, values[lane]);
      const DType type = accumulator_type(statement, loop);
      if (statement.kind == Statement::Kind::Reduce)
        value =
            call_of(op_of(statement.combine, type), totals[&statement], fmt::format("({}){}", value_type(type), value));
      out_.line("{} = {};", totals[&statement], value);
      return true;
    };
    // With no axes, every member works out the row's values for itself.
    const Share share =
        loop.axes.empty() ? Share{"0", "1"} : Share{"member", std::to_string(team_), !schedule_.interleaves, held_};
    out_.block("if (active)", [&] { write_sweep(out_, loop.axes, loop.statements, share, nest_.ordered, accumulate); });
    synchronize();
    for (const auto& [statement, total] : totals) finish_row_value(*statement, loop, total);
  }

  void finish_row_value(const Statement& statement, const Loop& loop, std::string total) {
    const Expr& destination = statement.destination;
    if (team_ > 1 && !loop.axes.empty()) {
      total =
          fmt::format("reduce_team<{}, {}>({}, {}, {})", team_, schedule_.interleaves, total,
                      combiner(statement, accumulator_type(statement, loop)), spans_warps() ? "exchange" : "nullptr");
    }
    const std::string name = out_.fresh("r");
    out_.line("const {0} {1} = widen(narrow<{2}>(({0}){3}));", value_type(destination->storage), name,
              element_type(destination->storage), total);
    out_.bind_loads(destination->id, name);
    if (statement.is_stored)
      out_.block("if (active && member == 0)",
                 [&] { write_store(out_, statement, out_.place(destination), name, false); });
  }

  // A team takes as many elements at a time as it has members.
  void write_scan(const Loop& loop) {
    const Statement& statement = loop.statements.front();
    const DType type = accumulator_type(statement, loop);
    const Sym length = iterations(loop.axes);
    const std::string carried = declare_accumulator(statement, type), end = out_.index(length);
    out_.block(fmt::format("for ({} start = 0; start < {}; start += {})", index_type(length), end, team_), [&] {
      out_.line("const bool inside = active && start + member < {};", end);
      declare_axes(out_, loop.axes, "(start + member)");
      const std::string value = declare_accumulator(statement, type);
      out_.block("if (inside)", [&] { out_.line("{} = {};", value, out_.value(statement.value)); });
      out_.line("{1} = scan_team<{0}>({1}, {2}, {3});", team_, value, carried, combiner(statement, type));
      out_.block("if (inside)", [&] {
        write_store(out_, statement, out_.place(statement.destination),
                    fmt::format("({}){}", value_type(statement.destination->storage), value), false);
      });
    });
  }

  SourceWriter& out_;
  const Schedule& schedule_;
  const Nest& nest_;
  int team_;
  HeldRows held_;
};

void write_pointwise(SourceWriter& out, const Nest& nest, Kernel& kernel) {
  const Sym count = iterations(nest.outer);
  const std::string_view type = index_type(count);
  const Share share{fmt::format("({})blockIdx.x * {} + threadIdx.x", type, kBlock),
                    fmt::format("({})gridDim.x * {}", type, kBlock), true};
  const int lanes = write_sweep(out, nest.outer, nest.loops.front().statements, share, nest.ordered,
                                [](auto&, auto&) { return false; });
  kernel.blocks = ceil_div(count, int64_t{kBlock} * lanes);
}

bool depends_on_order(const Statement& statement) {
  const bool rounds = statement.combine == Combine::Sum || statement.combine == Combine::Product;
  return statement.combine == Combine::Replace || (rounds && is_float(statement.value->type));
}

}  // namespace

Kernel write_kernel(const Nest& nest, std::string_view name) {
  const Schedule schedule = schedule_for_gpu(nest);
  Kernel kernel{fmt::format("tiercel_{}", name)};
  SourceWriter out;
  schedule.is_pointwise ? write_pointwise(out, schedule.nest, kernel) : RowWriter(out, schedule).write(kernel);
  std::vector<std::string> parameters = out.parameters();
  parameters.emplace_back("char* scratch");
  if (parameters.size() > kMostParameters)
    throw Unsupported(fmt::format("a CUDA kernel of {} parameters", parameters.size()));
  kernel.source = fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\n{}}}\n", kBlock,
                              kernel.name, join(parameters, std::identity()), out.text());
  kernel.arguments = out.arguments();
  kernel.races = nest.ordered && std::ranges::any_of(nest.loops, [](const Loop& loop) {
                   return std::ranges::any_of(loop.statements, depends_on_order);
                 });
  return kernel;
}

std::string_view prelude() { return kPrelude; }

}  // namespace tiercel::cuda
