// Winograd's F(4x4, 3x3), as ordinary nodes: two transforms, a batch of 36 products, and a transform back. It takes a
// quarter of the multiplications. The weights are transformed on every call, unless they are frozen.
//
// The gradient of the weights is the same sum, with the last two transforms transposed and their roles exchanged.
//
// A transform would spread a NaN or an infinity over its whole tile. So the direct convolution stays in the trace, and
// runs only if a result is not finite.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/shapes.h"
#include "jit/contractions/passes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;
using Matrix = std::vector<std::vector<double>>;

constexpr int kTile = 4, kTaps = 3, kSide = kTile + kTaps - 1;
// Layouts for a transform, whose own two dimensions come first.
using Order = std::array<int, 4>;
constexpr Order kStreamsTogether = {2, 0, 1, 3}, kRowsOfTheImage = {2, 0, 3, 1}, kFiltersTogether = {2, 3, 0, 1};
// With infinity as the last. These lose less to rounding than the usual 1 and 2, and have exact powers.
constexpr std::array<double, kSide - 1> kPoints = {0, 0.625, -0.625, 1.5, -1.5};

// The coefficients, lowest first, of the polynomial whose roots are all the points but one.
std::vector<double> vanishing_except(int spared) {
  std::vector<double> coefficients(kSide);
  coefficients[0] = 1;
  for (int root = 0; root < kSide - 1; ++root) {
    for (int k = kSide - 1; k >= 0 && root != spared; --k)
      coefficients[k] = (k > 0 ? coefficients[k - 1] : 0) - kPoints[root] * coefficients[k];
  }
  return coefficients;
}

double power_at(int point, int exponent, int count) {
  return point == kSide - 1 ? static_cast<double>(exponent == count - 1) : std::pow(kPoints[point], exponent);
}

struct Transforms {
  Matrix input, weight, output = Matrix(kTile);

  Transforms() {
    for (int point = 0; point < kSide; ++point) {
      input.push_back(vanishing_except(point));
      double value = 0;
      for (int k = 0; k < kSide; ++k) value += input.back()[k] * power_at(point, k, kSide);
      weight.emplace_back();
      for (int tap = 0; tap < kTaps; ++tap) weight.back().push_back(power_at(point, tap, kTaps) / value);
      for (int place = 0; place < kTile; ++place) output[place].push_back(power_at(point, place, kTile));
    }
  }
};

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.front().size());
  for (const std::vector<double>& row : matrix) {
    for (size_t k = 0; k < row.size(); ++k) result[k].push_back(row[k]);
  }
  return result;
}

// Row `which` of the matrix, times the values.
Expr transformed(const Matrix& matrix, const Sym& which, const std::function<Expr(int)>& value) {
  std::vector<Expr> values(matrix.front().size());
  for (int k = 0; k < std::ssize(values); ++k) values[k] = value(k);
  Expr chosen;
  for (int row = static_cast<int>(matrix.size()) - 1; row >= 0; --row) {
    Expr sum;
    for (int k = static_cast<int>(values.size()) - 1; k >= 0; --k) {
      if (matrix[row][k] != 0) sum = sum ? fma(values[k], matrix[row][k], sum) : values[k] * matrix[row][k];
    }
    chosen = chosen ? select(nonnegative(row - which), sum, chosen) : sum;
  }
  return chosen;
}

class Rewrite {
 public:
  Rewrite(Trace& trace, int id)
      : trace_(trace),
        id_(id),
        direct_(trace.nodes[id]),
        is_forward_(direct_.routine.kind == Routine::Kind::Convolution),
        sizes_(is_forward_ ? direct_.sizes : direct_.windows[1].sizes),
        tiles_{sizes_[0], ceil_div(sizes_[2], kTile), ceil_div(sizes_[3], kTile)},
        channels_(direct_.windows[0].sizes[1]) {}

  bool pays() const {
    const int64_t tiles = product(tiles_).hint();
    return std::min(channels_.hint(), sizes_[1].hint()) >= policy::kLeastWinogradChannels &&
           tiles >= policy::kLeastWinogradTiles &&
           3 * product(sizes_).hint() >= 2L * kTile * kTile * tiles * sizes_[1].hint() &&
           int64_t{kSide} * kSide * (tiles * (channels_ + sizes_[1]) + channels_ * sizes_[1]).hint() <=
               policy::kMostWinogradFloats;
  }

  void run() {
    static const Transforms kTransforms;
    const Index i = loop_vars(direct_.sizes);
    if (is_forward_) {
      const int weights = add_transform(kTransforms.weight, sizes_[1], channels_, kStreamsTogether,
                                        [&](const Index& at, int row, int column) {
                                          return element_of(direct_.windows[1], {at[2], at[3], row, column});
                                        });
      const int inputs = add_tiles(kTransforms.input, 0);
      const int results =
          add_results(kTransforms.output, matrices(weights, false), matrices(inputs, true), kRowsOfTheImage);
      use(results, {i[2] % kTile, i[3] % kTile, i[1], (i[0] * tiles_[1] + i[2] / kTile) * tiles_[2] + i[3] / kTile});
    } else {
      const int inputs = add_tiles(kTransforms.input, 0);
      const int gradients = add_tiles(transposed(kTransforms.output), 1);
      use(add_results(transposed(kTransforms.weight), matrices(gradients, true), matrices(inputs, false),
                      kFiltersTogether),
          {i[2], i[3], i[0], i[1]});
    }
  }

 private:
  // With the channels in lanes, all lanes meet the padding together.
  int add_tiles(const Matrix& matrix, int operand) {
    const Window& image = direct_.windows[operand];
    const std::vector<int64_t> padding = operand == 0 ? direct_.routine.padding : std::vector<int64_t>(2);
    return add_transform(
        matrix, product(tiles_), image.sizes[1], kStreamsTogether, [&](const Index& i, int row, int column) {
          const Index tile = unflatten(i[2], tiles_);
          return element_or_zero(
              image, {tile[0], i[3], tile[1] * kTile + row - padding[0], tile[2] * kTile + column - padding[1]});
        });
  }

  Window matrices(int id, bool is_transposed) const {
    Sizes sizes = trace_.nodes[id].sizes;
    if (is_transposed) std::swap(sizes[2], sizes[3]);
    Index at = loop_vars(sizes);
    if (is_transposed) std::swap(at[2], at[3]);
    return {sizes, load(id, DType::Float32, at)};
  }

  int add_results(const Matrix& matrix, const Window& left, const Window& right, const Order& order) {
    TraceNode product = node_of(Kind::Call, {kSide, kSide, left.sizes[2], right.sizes[3]}, kStreamsTogether);
    product.windows = {left, right};
    const int products = trace_.add(std::move(product));
    return add_transform(matrix, left.sizes[2], right.sizes[3], order, [&](const Index& i, int row, int column) {
      return load(products, DType::Float32, {row, column, i[2], i[3]});
    });
  }

  void use(int results, const Index& place) {
    const Sizes all = trace_.nodes[results].sizes;
    direct_.body = load(trace_.add({.kind = Kind::Reduce,
                                    .dtype = DType::Bool,
                                    .origin = direct_.origin,
                                    .extents = all,
                                    .body = ~(abs(load(results, DType::Float32, loop_vars(all))) < HUGE_VAL),
                                    .combine = Combine::Max}),
                        DType::Bool, {});
    const Expr exact = load(trace_.add(direct_), DType::Float32, loop_vars(direct_.sizes), direct_.body);
    const Expr quick = load(results, DType::Float32, place);
    TraceNode& node = trace_.nodes[id_];
    node.kind = Kind::Map;
    node.windows.clear();
    node.body = select(direct_.body, exact, quick);
  }

  TraceNode node_of(Kind kind, const Sizes& sizes, const Order& order) const {
    TraceNode node = dense_node(kind, sizes, direct_.origin);
    node.order = {order.begin(), order.end()};
    return node;
  }

  int add_transform(const Matrix& matrix, const Sym& rows, const Sym& columns, const Order& order,
                    const std::function<Expr(const Index&, int, int)>& element) {
    TraceNode node = node_of(Kind::Map, {std::ssize(matrix), std::ssize(matrix), rows, columns}, order);
    const Index i = loop_vars(node.sizes);
    node.body = transformed(matrix, i[0], [&](int row) {
      return transformed(matrix, i[1], [&](int column) { return element(i, row, column); });
    });
    node.unrolled = 2;
    return trace_.add(std::move(node));
  }

  Trace& trace_;
  int id_;
  TraceNode direct_;
  bool is_forward_;
  Sizes sizes_, tiles_;  // of the convolution's result
  Sym channels_;
};

}  // namespace

bool use_winograd_if_faster(Trace& trace, int id) {
  const TraceNode& node = trace.nodes[id];
  const Sizes& filter = node.routine.kind == Routine::Kind::Convolution ? node.windows[1].sizes : node.sizes;
  const std::vector<int64_t> ones = {1, 1};
  const auto is_static = [](const Sizes& sizes) { return std::ranges::all_of(sizes, &Sym::is_constant); };
  if (node.routine.stride != ones || node.routine.dilation != ones || node.routine.groups != 1 ||
      !is_static(node.sizes) || !is_static(node.windows[0].sizes) || !is_static(node.windows[1].sizes) ||
      !filter[2].is(kTaps) || !filter[3].is(kTaps)) {
    return false;
  }
  Rewrite rewrite(trace, id);
  if (!rewrite.pays()) return false;
  rewrite.run();
  return true;
}

}  // namespace tiercel
