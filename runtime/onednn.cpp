#include "runtime/onednn.h"

#include <dnnl.hpp>
#include <map>

#include "ir/short_lock.h"
#include "ir/strides.h"
#include "runtime/allocator.h"
#include "runtime/threads.h"

namespace tiercel {
namespace {

using Desc = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr size_t kMostPreparedConvolutions = 1024;

const dnnl::engine& engine() {
  static const auto* const instance = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *instance;
}

dnnl::memory::dims dims_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

Dims dense_in(const Dims& sizes, const std::vector<int>& order) {
  Dims strides(sizes.size());
  int64_t step = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); step *= sizes[*dim++]) strides[*dim] = step;
  return strides;
}

bool has_strides(const FloatView& view, const Dims& strides) {
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (view.sizes[dim] > 1 && view.strides[dim] != strides[dim]) return false;
  }
  return true;
}

// An operand as the caller has it and as the primitive wants it, with the conversion between them.
class Layout {
 public:
  enum class Flow { In, Out };

  Layout() = default;

  Layout(const FloatView& view, const Desc& wanted, Flow flow) : wanted_(wanted) {
    const int rank = static_cast<int>(view.sizes.size());
    bool described = false;
    for (const std::vector<int>& order : {row_major_order(rank), channels_last_order(rank)}) {
      const Dims strides = dense_in(view.sizes, order);
      if (!has_strides(view, strides)) continue;
      actual_ = Desc(dims_of(view.sizes), kFloat, dims_of(strides));
      described = true;
      if (actual_ == wanted) return;
    }
    // oneDNN rejects strides that broadcast or overlap, so anything unusual is first copied here.
    gathers_ = !described;
    if (gathers_) actual_ = Desc(dims_of(view.sizes), kFloat, dims_of(dense_in(view.sizes, row_major_order(rank))));
    reorder_ = dnnl::reorder(flow == Flow::In ? dnnl::reorder::primitive_desc(engine(), actual_, engine(), wanted)
                                              : dnnl::reorder::primitive_desc(engine(), wanted, engine(), actual_));
  }

  size_t bytes() const {
    return reorder_ ? aligned(wanted_.get_size()) + (gathers_ ? aligned(actual_.get_size()) : 0) : 0;
  }

  // Where the primitive reads or writes. Takes its bytes from `scratch`.
  dnnl::memory place(const FloatView& view, std::byte*& scratch) const {
    void* data = reorder_ ? static_cast<void*>(scratch) : view.data;
    scratch += bytes();
    return {wanted_, engine(), data};
  }

  void bring_in(const FloatView& view, dnnl::memory& place, const dnnl::stream& stream) const {
    if (!reorder_) return;
    float* data = view.data;
    if (gathers_) {
      data = reinterpret_cast<float*>(static_cast<std::byte*>(place.get_data_handle()) + aligned(wanted_.get_size()));
      gather(view, 0, view.data, data);
    }
    dnnl::memory source(actual_, engine(), data);
    reorder_.execute(stream, source, place);
  }

  void send_out(const FloatView& view, dnnl::memory& place, const dnnl::stream& stream) const {
    if (!reorder_) return;
    dnnl::memory destination(actual_, engine(), view.data);
    reorder_.execute(stream, place, destination);
  }

 private:
  static float* gather(const FloatView& view, size_t dim, const float* from, float* to) {
    if (dim == view.sizes.size()) {
      *to = *from;
      return to + 1;
    }
    for (int64_t i = 0; i < view.sizes[dim]; ++i) to = gather(view, dim + 1, from + i * view.strides[dim], to);
    return to;
  }

  Desc actual_, wanted_;
  bool gathers_ = false;
  dnnl::reorder reorder_;
};

// Activations are always channels-last to the primitive, which suits oneDNN's quickest kernels.
class Convolution {
 public:
  Convolution(const Routine& routine, const FloatView& input, const FloatView& weight, const FloatView& out) {
    const auto channels_last = [](const FloatView& view) {
      const Dims strides = dense_in(view.sizes, channels_last_order(static_cast<int>(view.sizes.size())));
      return Desc(dims_of(view.sizes), kFloat, dims_of(strides));
    };
    const Desc any_weight(dims_of(weight.sizes), kFloat, dnnl::memory::format_tag::any);
    dnnl::memory::dims gaps = routine.dilation;
    for (int64_t& gap : gaps) --gap;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // the library's own is not thread-safe
    constexpr auto kInference = dnnl::prop_kind::forward_inference;
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::convolution_forward::primitive_desc chosen(engine(), kInference, kDirect, channels_last(input),
                                                           any_weight, channels_last(out), routine.stride, gaps,
                                                           routine.padding, routine.padding, attributes);
#else
    const dnnl::convolution_forward::primitive_desc chosen(
        {kInference, kDirect, channels_last(input), any_weight, channels_last(out), routine.stride, gaps,
         routine.padding, routine.padding},
        attributes, engine());
#endif
    primitive_ = dnnl::convolution_forward(chosen);
    scratchpad_ = chosen.scratchpad_desc();
    input_ = Layout(input, chosen.src_desc(), Layout::Flow::In);
    weight_ = Layout(weight, chosen.weights_desc(), Layout::Flow::In);
    out_ = Layout(out, chosen.dst_desc(), Layout::Flow::Out);
  }

  void run(const FloatView& input, const FloatView& weight, const FloatView& out) const {
    const Workspace workspace(Workspace::Purpose::Routine,
                              input_.bytes() + weight_.bytes() + out_.bytes() + scratchpad_.get_size());
    std::byte* scratch = workspace.data();
    dnnl::memory source = input_.place(input, scratch);
    dnnl::memory filter = weight_.place(weight, scratch);
    dnnl::memory result = out_.place(out, scratch);
    dnnl::stream stream(engine());
    input_.bring_in(input, source, stream);
    weight_.bring_in(weight, filter, stream);
    primitive_.execute(stream, {{DNNL_ARG_SRC, source},
                                {DNNL_ARG_WEIGHTS, filter},
                                {DNNL_ARG_DST, result},
                                {DNNL_ARG_SCRATCHPAD, dnnl::memory(scratchpad_, engine(), scratch)}});
    out_.send_out(out, result, stream);
    stream.wait();
  }

 private:
  dnnl::convolution_forward primitive_;
  Desc scratchpad_;
  Layout input_, weight_, out_;
};

std::shared_ptr<const Convolution> prepared(const Routine& routine, const FloatView& input, const FloatView& weight,
                                            const FloatView& out, int threads) {
  Hasher hasher;
  hasher.add(threads).add(weight.sizes.size());
  const auto add = [&](const auto& numbers) { std::ranges::for_each(numbers, [&](int64_t x) { hasher.add(x); }); };
  for (const FloatView* view : {&input, &weight, &out}) add(view->sizes), add(view->strides);
  add(routine.stride), add(routine.padding), add(routine.dilation);
  const Fingerprint key = hasher.finish();

  static auto* const cache = new std::map<Fingerprint, std::shared_ptr<const Convolution>>;
  {
    const ShortLock lock;
    if (const auto found = cache->find(key); found != cache->end()) return found->second;
  }
  auto convolution = std::make_shared<const Convolution>(routine, input, weight, out);
  const ShortLock lock;
  if (cache->size() >= kMostPreparedConvolutions) cache->clear();
  return (*cache)[key] = convolution;
}

}  // namespace

bool gemm(int64_t rows, int64_t columns, int64_t depth, GemmOperand a, GemmOperand b, float* out) {
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', rows, columns, depth, 1, a.data, a.leading,
                    b.data, b.leading, 0, out, columns) == dnnl_success;
}

void convolve(const Routine& routine, const FloatView& input, const FloatView& weight, const FloatView& out,
              int threads) {
  FloatView grouped = weight;
  if (routine.groups > 1) {
    grouped.sizes[0] /= routine.groups;
    grouped.strides.insert(grouped.strides.begin(), grouped.strides[0] * grouped.sizes[0]);
    grouped.sizes.insert(grouped.sizes.begin(), routine.groups);
  }
  const LibraryThreads library(threads);
  try {
    prepared(routine, input, grouped, out, threads)->run(input, grouped, out);
  } catch (const dnnl::error& error) {
    fail("oneDNN could not run a convolution: {}", error.what());
  }
}

}  // namespace tiercel
