#include "runtime/interpreter/onednn.h"

#include <dnnl.hpp>
#include <map>

#include "ir/scalar/strides.h"
#include "ir/support/short_lock.h"
#include "jit/policy.h"
#include "runtime/system/allocator.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

using Desc = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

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

bool has_strides(const View<float>& view, const Dims& strides) {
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

  Layout(const View<float>& view, const Desc& wanted, Flow flow) : wanted_(wanted) {
    const int rank = static_cast<int>(view.sizes.size());
    bool described = false;
    std::vector<int> by_stride = row_major_order(rank);
    std::ranges::stable_sort(by_stride, std::greater<>(), [&](int dim) { return view.strides[dim]; });
    for (const std::vector<int>& order : {by_stride, row_major_order(rank), channels_last_order(rank)}) {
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
  dnnl::memory place(const View<float>& view, std::byte*& scratch) const {
    void* data = reorder_ ? static_cast<void*>(scratch) : view.data;
    scratch += bytes();
    return {wanted_, engine(), data};
  }

  void bring_in(const View<float>& view, dnnl::memory& place, const dnnl::stream& stream) const {
    if (!reorder_) return;
    float* data = view.data;
    if (gathers_) {
      data = reinterpret_cast<float*>(static_cast<std::byte*>(place.get_data_handle()) + aligned(wanted_.get_size()));
      gather(view, 0, view.data, data);
    }
    dnnl::memory source(actual_, engine(), data);
    reorder_.execute(stream, source, place);
  }

  void send_out(const View<float>& view, dnnl::memory& place, const dnnl::stream& stream) const {
    if (!reorder_) return;
    dnnl::memory destination(actual_, engine(), view.data);
    reorder_.execute(stream, place, destination);
  }

 private:
  static float* gather(const View<float>& view, size_t dim, const float* from, float* to) {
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
  Convolution(const routine::Convolution& how, const Operands<float>& views) {
    const bool is_forward = !how.is_filter_gradient;
    const View<float>& input = views[0];
    const View<float>& weight = views[is_forward ? 1 : 2];
    const View<float>& out = views[is_forward ? 2 : 1];
    const auto channels_last = [](const View<float>& view) {
      const Dims strides = dense_in(view.sizes, channels_last_order(static_cast<int>(view.sizes.size())));
      return Desc(dims_of(view.sizes), kFloat, dims_of(strides));
    };
    const Desc any_weight(dims_of(weight.sizes), kFloat, dnnl::memory::format_tag::any);
    dnnl::memory::dims gaps = how.dilation;
    for (int64_t& gap : gaps) --gap;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // the library's own is not thread-safe
    const Desc source = channels_last(input);
    const Desc result = channels_last(out);
    const auto& padding = how.padding;
    const auto use = is_forward ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training;
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const Forward forward(engine(), use, kDirect, source, any_weight, result, how.stride, gaps, padding, padding,
                          attributes);
    const auto backward = [&] {
      return Backward(engine(), kDirect, source, any_weight, result, how.stride, gaps, padding, padding, forward,
                      attributes);
    };
    const dnnl::primitive_desc chosen = is_forward ? dnnl::primitive_desc(forward) : backward();
    primitive_ = dnnl::primitive(chosen);
    scratchpad_ = chosen.scratchpad_desc();
    roles_ = is_forward ? std::array{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}
                        : std::array{DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
    for (size_t i = 0; i < views.size(); ++i) {
      layouts_[i] = Layout(views[i], chosen.query_md(dnnl::query::exec_arg_md, roles_[i]),
                           i < 2 ? Layout::Flow::In : Layout::Flow::Out);
    }
  }

  void run(const Operands<float>& views) const {
    size_t bytes = scratchpad_.get_size();
    for (const Layout& layout : layouts_) bytes += layout.bytes();
    const Workspace workspace(Workspace::Purpose::Routine, bytes);
    std::byte* scratch = workspace.data();
    std::unordered_map<int, dnnl::memory> places;
    for (size_t i = 0; i < views.size(); ++i) places[roles_[i]] = layouts_[i].place(views[i], scratch);
    places[DNNL_ARG_SCRATCHPAD] = dnnl::memory(scratchpad_, engine(), scratch);
    dnnl::stream stream(engine());
    for (const size_t i : {0, 1}) layouts_[i].bring_in(views[i], places[roles_[i]], stream);
    primitive_.execute(stream, places);
    layouts_[2].send_out(views[2], places[roles_[2]], stream);
    stream.wait();
  }

 private:
  using Forward = dnnl::convolution_forward::primitive_desc;
  using Backward = dnnl::convolution_backward_weights::primitive_desc;

  dnnl::primitive primitive_;
  Desc scratchpad_;
  std::array<int, 3> roles_{};
  std::array<Layout, 3> layouts_;
};

std::shared_ptr<const Convolution> prepared(const routine::Convolution& how, const Operands<float>& views,
                                            int threads) {
  Hasher hasher;
  hasher.add(threads).add(fingerprint_of(how)).add(views[0].sizes.size());
  const auto add = [&](const auto& numbers) { std::ranges::for_each(numbers, [&](int64_t x) { hasher.add(x); }); };
  for (const View<float>& view : views) add(view.sizes), add(view.strides);
  const Fingerprint key = hasher.finish();

  static auto* const cache = new std::map<Fingerprint, std::shared_ptr<const Convolution>>;
  {
    const ShortLock lock;
    if (const auto found = cache->find(key); found != cache->end()) return found->second;
  }
  auto convolution = std::make_shared<const Convolution>(how, views);
  const ShortLock lock;
  if (cache->size() >= policy::kMostPreparedConvolutions) cache->clear();
  return (*cache)[key] = convolution;
}

}  // namespace

bool gemm(const Gemm<float>& product) {
  const auto& [rows, columns, depth, a, b, out, out_leading, adds] = product;
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', rows, columns, depth, 1, a.data, a.leading,
                    b.data, b.leading, adds ? 1 : 0, out, out_leading) == dnnl_success;
}

bool convolve(const routine::Convolution& how, Operands<float> views, int threads) {
  View<float>& grouped = views[how.is_filter_gradient ? 2 : 1];
  if (how.groups > 1) {
    grouped.sizes[0] /= how.groups;
    grouped.strides.insert(grouped.strides.begin(), grouped.strides[0] * grouped.sizes[0]);
    grouped.sizes.insert(grouped.sizes.begin(), how.groups);
  }
  const LibraryThreads library(threads);
  try {
    prepared(how, views, library.count())->run(views);
    return true;
  } catch (const dnnl::error&) {
    return false;
  }
}

}  // namespace tiercel
