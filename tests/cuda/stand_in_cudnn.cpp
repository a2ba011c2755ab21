// cuDNN's stand-in, for contiguous tensors. Like the real one, it uses TF32 unless it is told not to, and its best
// advice may not work.
#include <cudnn.h>

#include <numeric>

#include "tests/cuda/floats.h"

using stand_in::Floats;
using tiercel::DType;
using Ints = std::vector<int>;

struct cudnnContext {
  CUstream stream = nullptr;
};

struct cudnnTensorStruct {
  DType dtype;
  Ints sizes;

  int64_t count(size_t from = 0) const {
    return std::accumulate(sizes.begin() + static_cast<int>(from), sizes.end(), int64_t{1}, std::multiplies());
  }
  int64_t coordinate(int64_t place, size_t dim) const { return place / count(dim + 1) % sizes[dim]; }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  Ints padding, stride, dilation;
  DType compute;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr int kWorking = 0, kGreedy = 1, kUnsupported = 2;
constexpr size_t kWorkspace = 1000;

DType dtype_of(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_HALF: return DType::Float16;
    case CUDNN_DATA_BFLOAT16: return DType::BFloat16;
    case CUDNN_DATA_FLOAT: return DType::Float32;
    case CUDNN_DATA_DOUBLE: return DType::Float64;
    default: return DType::Bool;
  }
}

struct Convolution {
  cudnnTensorStruct x, filter, y;
  cudnnConvolutionStruct how;

  bool is_valid() const {
    const size_t rank = how.stride.size() + 2;
    bool fits = x.sizes.size() == rank && filter.sizes.size() == rank && y.sizes.size() == rank && is_float(x.dtype) &&
                filter.dtype == x.dtype && y.dtype == x.dtype && how.compute == compute_type(x.dtype) &&
                x.sizes[0] == y.sizes[0] && x.sizes[1] == filter.sizes[1] * how.groups && y.sizes[1] == filter.sizes[0];
    for (size_t d = 0; fits && d + 2 < rank; ++d) {
      const int reach = (filter.sizes[d + 2] - 1) * how.dilation[d] + 1;
      fits = y.sizes[d + 2] == (x.sizes[d + 2] + 2 * how.padding[d] - reach) / how.stride[d] + 1;
    }
    return fits;
  }

  // With the places in x, the filter and y of each multiplication.
  void for_each_term(const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
    for (int64_t out = 0; out < y.count(); ++out) {
      const int64_t channel = y.coordinate(out, 1), group = channel / (y.sizes[1] / how.groups);
      for (int64_t tap = channel * filter.count(1); tap < (channel + 1) * filter.count(1); ++tap) {
        int64_t in = y.coordinate(out, 0) * x.sizes[1] + group * filter.sizes[1] + filter.coordinate(tap, 1);
        bool is_inside = true;
        for (size_t d = 0; d < how.stride.size(); ++d) {
          const int64_t at = y.coordinate(out, d + 2) * how.stride[d] +
                             filter.coordinate(tap, d + 2) * how.dilation[d] - how.padding[d];
          is_inside = is_inside && at >= 0 && at < x.sizes[d + 2];
          in = in * x.sizes[d + 2] + at;
        }
        if (is_inside) visit(in, tap, out);
      }
    }
  }
};

template <typename Advice>
cudnnStatus_t advise(const Convolution& c, int most, int* count, Advice* advice) {
  *count = 0;
  for (const int algorithm : {kUnsupported, kGreedy, kWorking}) {
    if (*count < most) advice[(*count)++] = {static_cast<decltype(advice->algo)>(algorithm), CUDNN_STATUS_SUCCESS};
  }
  return c.is_valid() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t workspace_of(int algorithm, size_t* bytes) {
  *bytes = algorithm == kGreedy ? size_t{1} << 40 : kWorkspace;
  return algorithm == kUnsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

struct Call {
  const void *alpha, *beta, *x, *filter, *y, *workspace;
  size_t bytes;
  int algorithm;
};

cudnnStatus_t run(cudnnHandle_t handle, const Convolution& c, const Call& call, bool is_forward) {
  const Floats x{call.x, c.x.dtype}, filter{call.filter, c.x.dtype}, y{call.y, c.x.dtype};
  if (!c.is_valid() || !x.holds(c.x.count()) || !filter.holds(c.filter.count()) || !y.holds(c.y.count()) ||
      call.algorithm != kWorking || call.bytes < kWorkspace || !stand_in::is_allocated(call.workspace, call.bytes) ||
      !stand_in::are_plain_factors(call.alpha, call.beta, x.dtype))
    return CUDNN_STATUS_BAD_PARAM;
  const bool is_tf32 = x.dtype == DType::Float32 && c.how.math != CUDNN_FMA_MATH;
  stand_in::note(std::string(is_forward ? "convolution of " : "filter gradient of ").append(name_of(x.dtype)));
  const CUresult status = stand_in::enqueue(handle->stream, [=] {
    std::vector<double> sums((is_forward ? c.y : c.filter).count());
    c.for_each_term([&](int64_t in, int64_t tap, int64_t out) {
      sums[is_forward ? out : tap] +=
          stand_in::rounded(x[in], is_tf32) * stand_in::rounded(is_forward ? filter[tap] : y[out], is_tf32);
    });
    for (int64_t place = 0; place < std::ssize(sums); ++place) (is_forward ? y : filter).set(place, sums[place]);
  });
  return status == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

template <typename T>
cudnnStatus_t make(T** made) {
  return *made = new T{}, CUDNN_STATUS_SUCCESS;
}

}  // namespace

#pragma GCC visibility push(default)

const char* cudnnGetErrorString(cudnnStatus_t) { return "refused by the stand-in"; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* made) {
  return stand_in::has_context() ? make(made) : CUDNN_STATUS_NOT_INITIALIZED;
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) { return make(made); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) { return make(made); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) { return make(made); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  *tensor = {dtype_of(type), {sizes, sizes + rank}};
  for (int dim = 0; dim < rank; ++dim) {
    if (rank < 4 || strides[dim] != tensor->count(dim + 1)) return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* sizes) {
  *filter = {{dtype_of(type), {sizes, sizes + rank}}};
  return format == CUDNN_TENSOR_NCHW ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int rank, const int* padding,
                                              const int* stride, const int* dilation, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  *how = {{padding, padding + rank}, {stride, stride + rank}, {dilation, dilation + rank}, dtype_of(compute)};
  return mode == CUDNN_CROSS_CORRELATION ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t how, int groups) {
  return how->groups = groups, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t how, cudnnMathType_t math) {
  return how->math = math, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t how,
                                                     cudnnTensorDescriptor_t y, int most, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* advice) {
  return advise({*x, *filter, *y, *how}, most, count, advice);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                            cudnnTensorDescriptor_t y, cudnnConvolutionDescriptor_t how,
                                                            cudnnFilterDescriptor_t filter, int most, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* advice) {
  return advise({*x, *filter, *y, *how}, most, count, advice);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
                                                      cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return workspace_of(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                             cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
                                                             cudnnFilterDescriptor_t,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return workspace_of(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t of_x,
                                      const void* x, cudnnFilterDescriptor_t of_filter, const void* filter,
                                      cudnnConvolutionDescriptor_t how, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t bytes, const void* beta, cudnnTensorDescriptor_t of_y,
                                      void* y) {
  return run(handle, {*of_x, *of_filter, *of_y, *how}, {alpha, beta, x, filter, y, workspace, bytes, algorithm}, true);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t of_x,
                                             const void* x, cudnnTensorDescriptor_t of_y, const void* y,
                                             cudnnConvolutionDescriptor_t how,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, cudnnFilterDescriptor_t of_filter, void* filter) {
  return run(handle, {*of_x, *of_filter, *of_y, *how}, {alpha, beta, x, filter, y, workspace, bytes, algorithm}, false);
}

#pragma GCC visibility pop
