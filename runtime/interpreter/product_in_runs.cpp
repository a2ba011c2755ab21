#include "runtime/interpreter/product_in_runs.h"

#include <numeric>

#include "jit/policy.h"
#include "runtime/interpreter/tiled_product.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

using routine::kLongestRun, routine::kLongestStretch;

template <typename T>
void add_runs(const Gemm<T>& product) {
  for (int64_t level = 0; level < std::max<int64_t>(product.depth, 1); level += kLongestRun) {
    Gemm<T> run = product.levels(level, std::min(kLongestRun, product.depth - level));
    run.adds = level > 0;
    if constexpr (std::is_same_v<T, float>) {
      if (gemm(run)) continue;
    }
    multiply_in_tiles(run);
  }
}

template <typename T>
void add_stretches(const Gemm<T>& product, T* scratch) {
  add_runs(product.levels(0, std::min(kLongestStretch, product.depth)));
  for (int64_t level = kLongestStretch; level < product.depth; level += kLongestStretch) {
    Gemm<T> stretch = product.levels(level, std::min(kLongestStretch, product.depth - level));
    stretch.out = scratch;
    stretch.out_leading = product.columns;
    add_runs(stretch);
    for (int64_t row = 0; row < product.rows; ++row) {
      T* const totals = product.out + row * product.out_leading;
      std::transform(totals, totals + product.columns, scratch + row * product.columns, totals, std::plus<>());
    }
  }
}

int64_t count_from(const Dims& sizes, size_t first) {
  return std::accumulate(sizes.nth(first), sizes.end(), int64_t{1}, std::multiplies<>());
}

// Of the element that comes `number`th, counting row by row through the dimensions from `first` on.
template <typename T>
int64_t offset_of(const View<T>& view, size_t first, int64_t number) {
  int64_t offset = 0;
  for (size_t dim = view.sizes.size(); dim-- > first; number /= view.sizes[dim])
    offset += number % view.sizes[dim] * view.strides[dim];
  return offset;
}

// A convolution as products: the filters are rows, and the pixels under each tap are copied out into columns.
template <typename T>
class Unfolding {
 public:
  Unfolding(const routine::Convolution& how, const Operands<T>& views)
      : how_(how),
        image_(views[0]),
        filter_(views[how.is_filter_gradient ? 2 : 1]),
        out_(views[how.is_filter_gradient ? 1 : 2]),
        taps_(count_from(filter_.sizes, 2)),
        depth_(taps_ * filter_.sizes[1]),
        pixels_(count_from(out_.sizes, 2)),
        filters_(filter_.sizes[0] / how.groups),
        block_(std::min(pixels_, std::max(policy::kUnfoldedFloats / depth_, policy::kLeastUnfoldedPixels))) {}

  void run(int threads) const {
    const int64_t blocks = (pixels_ + block_ - 1) / block_;
    const int64_t tasks = out_.sizes[0] * how_.groups * blocks;
    const bool across_tasks = tasks % threads == 0 || tasks >= 4L * threads;
    const int64_t each = block_ * (depth_ + 2 * filters_);
    const int64_t copied = has_dense_filters() ? 0 : filter_.sizes[0] * depth_;
    const Workspace workspace(Workspace::Purpose::Routine, (each * threads + copied) * sizeof(T));
    T* const scratch = reinterpret_cast<T*>(workspace.data());
    const T* const filters = copied == 0 ? filter_.data : copy_filters(scratch + each * threads);
    parallel_for(across_tasks ? threads : 1, tasks, [&](int thread, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * block_;
        run_task({task / blocks / how_.groups, task / blocks % how_.groups, first, std::min(block_, pixels_ - first)},
                 filters, scratch + thread * each, across_tasks ? 1 : threads);
      }
    });
  }

  // Then `out_` is the gradient of the result, and its product with the same columns is added up in `filter_`.
  void find_filter_gradient(int threads) const {
    const int64_t weights = filters_ * depth_;
    const Workspace workspace(Workspace::Purpose::Routine, (block_ * (depth_ + filters_) + 2 * weights) * sizeof(T));
    T* const columns = reinterpret_cast<T*>(workspace.data());
    T *const gradients = columns + block_ * depth_, *const sums = gradients + block_ * filters_;
    const LibraryThreads library(threads);
    for (int64_t task = 0; task < how_.groups * out_.sizes[0]; ++task) {
      const int64_t group = task / out_.sizes[0], item = task % out_.sizes[0];
      for (int64_t first = 0; first < pixels_; first += block_) {
        const int64_t pixels = std::min(block_, pixels_ - first);
        unfold({item, group, first, pixels}, columns, threads);
        for (int64_t pixel = 0; pixel < pixels; ++pixel) {
          const T* const from = out_.data + item * out_.strides[0] + offset_of(out_, 2, first + pixel);
          for (int64_t filter = 0; filter < filters_; ++filter)
            gradients[filter * pixels + pixel] = from[(group * filters_ + filter) * out_.strides[1]];
        }
        multiply_in_runs<T>(
            {filters_, depth_, pixels, {gradients, false, pixels}, {columns, true, pixels}, sums, depth_},
            sums + weights);
        for (int64_t level = 0; level < depth_; ++level) {
          T* const to = filter_.data + offset_of(filter_, 1, level);
          for (int64_t filter = 0; filter < filters_; ++filter) {
            T& total = to[(group * filters_ + filter) * filter_.strides[0]];
            total = (item == 0 && first == 0 ? T{} : total) + sums[filter * depth_ + level];
          }
        }
      }
    }
  }

 private:
  struct Task {
    int64_t item, group, first_pixel, pixels;
  };

  bool has_dense_filters() const {
    for (size_t dim = 0; dim < filter_.sizes.size(); ++dim) {
      if (filter_.sizes[dim] > 1 && filter_.strides[dim] != count_from(filter_.sizes, dim + 1)) return false;
    }
    return true;
  }

  const T* copy_filters(T* to) const {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const T* const from = filter_.data + offset_of(filter_, 2, tap);
      for (int64_t row = 0; row < filter_.sizes[0]; ++row) {
        for (int64_t channel = 0; channel < filter_.sizes[1]; ++channel)
          to[row * depth_ + channel * taps_ + tap] = from[row * filter_.strides[0] + channel * filter_.strides[1]];
      }
    }
    return to;
  }

  // Pixels of one row of the result, all of whose places under a tap are inside the image.
  struct Span {
    int64_t column, count, offset;
  };

  std::vector<Span> spans_under(const Task& task, int64_t tap) const {
    const size_t last = out_.sizes.size() - 1;
    std::vector<Span> spans;
    for (int64_t column = 0; column < task.pixels;) {
      const int64_t pixel = task.first_pixel + column;
      const int64_t count = std::min(task.pixels - column, out_.sizes[last] - pixel % out_.sizes[last]);
      Span span{column, count, 0};
      int64_t pixel_left = pixel;
      int64_t tap_left = tap;
      for (size_t dim = last; dim >= 2; pixel_left /= out_.sizes[dim], tap_left /= filter_.sizes[dim], --dim) {
        const int64_t step = how_.stride[dim - 2];
        int64_t place = pixel_left % out_.sizes[dim] * step + tap_left % filter_.sizes[dim] * how_.dilation[dim - 2] -
                        how_.padding[dim - 2];
        if (dim == last) {
          for (; span.count > 0 && place < 0; place += step) ++span.column, --span.count;
          span.count = std::min(span.count, (image_.sizes[dim] - place + step - 1) / step);
        }
        if (place < 0 || place >= image_.sizes[dim]) span.count = 0;
        span.offset += place * image_.strides[dim];
      }
      if (span.count > 0) spans.push_back(span);
      column += count;
    }
    return spans;
  }

  void unfold(const Task& task, T* columns, int threads) const {
    const int64_t step = how_.stride.back() * image_.strides.back();
    const T* const planes =
        image_.data + task.item * image_.strides[0] + task.group * filter_.sizes[1] * image_.strides[1];
    parallel_for(threads, filter_.sizes[1], [&](int /*thread*/, int64_t begin, int64_t end) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const std::vector<Span> spans = spans_under(task, tap);
        for (int64_t channel = begin; channel < end; ++channel) {
          T* const row = columns + (channel * taps_ + tap) * task.pixels;
          std::fill_n(row, task.pixels, T{});
          for (const Span& span : spans) {
            const T* const from = planes + channel * image_.strides[1] + span.offset;
            for (int64_t i = 0; i < span.count; ++i) row[span.column + i] = from[i * step];
          }
        }
      }
    });
  }

  void run_task(const Task& task, const T* filters, T* scratch, int threads) const {
    T* const sums = scratch + block_ * depth_;
    unfold(task, scratch, threads);
    const LibraryThreads library(threads);
    multiply_in_runs<T>({filters_,
                         task.pixels,
                         depth_,
                         {filters + task.group * filters_ * depth_, false, depth_},
                         {scratch, false, task.pixels},
                         sums,
                         task.pixels},
                        sums + block_ * filters_);
    // A result is dense, so its pixels are evenly spaced whether its channels come first or last.
    const int64_t step = offset_of(out_, 2, 1);
    T* const planes = out_.data + task.item * out_.strides[0] + task.group * filters_ * out_.strides[1];
    for (int64_t filter = 0; filter < filters_; ++filter) {
      T* const to = planes + filter * out_.strides[1] + task.first_pixel * step;
      for (int64_t i = 0; i < task.pixels; ++i) to[i * step] = sums[filter * task.pixels + i];
    }
  }

  const routine::Convolution& how_;
  const View<T>&image_, &filter_, &out_;
  int64_t taps_, depth_, pixels_, filters_, block_;
};

}  // namespace

int64_t scratch_for_runs(int64_t rows, int64_t columns, int64_t depth) {
  if (depth <= kLongestStretch) return 0;
  return std::min(rows, policy::kInterpretedTile) * std::min(columns, policy::kInterpretedTile);
}

template <typename T>
void multiply_in_runs(const Gemm<T>& product, T* scratch) {
  if (product.depth <= kLongestRun) return add_runs(product);
  constexpr int64_t kTile = policy::kInterpretedTile;
  for (int64_t row = 0; row < product.rows; row += kTile) {
    for (int64_t column = 0; column < product.columns; column += kTile) {
      add_stretches(
          product.part(row, std::min(kTile, product.rows - row), column, std::min(kTile, product.columns - column)),
          scratch);
    }
  }
}

bool needs_runs(const routine::Convolution& how, const Operands<float>& views) {
  constexpr int64_t kChannelsInEagersRun = 16;  // with groups
  const Dims& filter = views[1].sizes;
  const bool is_mostly_padding = std::ranges::max(how.padding) > 2 * std::ranges::max(views[0].sizes);
  return !how.is_filter_gradient && (is_mostly_padding || (count_from(filter, 1) > kLongestRun &&
                                                           (how.groups == 1 || filter[1] > kChannelsInEagersRun)));
}

template <typename T>
void convolve_in_runs(const routine::Convolution& how, const Operands<T>& views, int threads) {
  const Unfolding<T> unfolding(how, views);
  how.is_filter_gradient ? unfolding.find_filter_gradient(threads) : unfolding.run(threads);
}

template void multiply_in_runs(const Gemm<float>&, float*);
template void multiply_in_runs(const Gemm<double>&, double*);
template void multiply_in_runs(const Gemm<uint32_t>&, uint32_t*);
template void multiply_in_runs(const Gemm<uint64_t>&, uint64_t*);
template void convolve_in_runs(const routine::Convolution&, const Operands<float>&, int);
template void convolve_in_runs(const routine::Convolution&, const Operands<double>&, int);
template void convolve_in_runs(const routine::Convolution&, const Operands<uint32_t>&, int);
template void convolve_in_runs(const routine::Convolution&, const Operands<uint64_t>&, int);

}  // namespace tiercel
