#include <algorithm>

#include "ir/support/fingerprint.h"
#include "jit/cuda/library.h"
#include "jit/policy.h"
#include "runtime/cuda/libraries.h"

namespace tiercel::cuda {
namespace {

// From cudnn.h. The tests' stand-in is compiled against it.
constexpr int kHostAllocationFailed = 4003, kDeviceAllocationFailed = 4004;
constexpr int kChannelsFirst = 0, kCrossCorrelation = 1, kTensorCores = 1, kNoTensorCores = 3;

struct Advice {
  int algorithm, status;
  std::array<int64_t, 5> unused;
};

int code_of(DType dtype) {
  return dtype == DType::Float32 ? 0 : dtype == DType::Float64 ? 1 : dtype == DType::Float16 ? 2 : 9;
}

// A convolution and its filter's gradient take the same arguments: two operands, the settings, and a result.
struct Direction {
  int (*advise)(void* handle, void* x, void* y, void* how, void* out, int most, int* count, Advice*);
  int (*workspace)(void* handle, void* x, void* y, void* how, void* out, int algorithm, size_t* bytes);
  int (*run)(void* handle, const void* alpha, void* x, const void* x_data, void* y, const void* y_data, void* how,
             int algorithm, void* workspace, size_t bytes, const void* beta, void* out, void* out_data);
};

// A handle holds its stream, and the descriptors are set anew for each call, so one call at a time has them.
struct Cudnn {
  explicit Cudnn(const Gpu& gpu) {
    using Create = int (*)(void**);
    const Gpu::Entered entered(gpu);
    for (const auto& [name, made] : {std::pair{"cudnnCreate", &handle},
                                     {"cudnnCreateTensorDescriptor", &input},
                                     {"cudnnCreateTensorDescriptor", &output},
                                     {"cudnnCreateFilterDescriptor", &filter},
                                     {"cudnnCreateConvolutionDescriptor", &how}})
      check(static_cast<Create>(library[name])(made));
  }

  void check(int status) const {
    const bool lacks_memory = status == kHostAllocationFailed || status == kDeviceAllocationFailed;
    if (status != 0) fail(lacks_memory ? ErrorKind::Memory : ErrorKind::Runtime, "cuDNN: {}", text(status));
  }

  Library library{places_of({{"cudnn", "libcudnn.so.9"}}), "cuDNN"};
  const char* (*text)(int status) = library["cudnnGetErrorString"];
  int (*set_stream)(void* handle, Stream) = library["cudnnSetStream"];
  int (*set_tensor)(void*, int type, int rank, const int* sizes,
                    const int* strides) = library["cudnnSetTensorNdDescriptor"];
  int (*set_filter)(void*, int type, int format, int rank, const int* sizes) = library["cudnnSetFilterNdDescriptor"];
  int (*set_how)(void*, int rank, const int* padding, const int* stride, const int* dilation, int mode,
                 int compute) = library["cudnnSetConvolutionNdDescriptor"];
  int (*set_groups)(void*, int groups) = library["cudnnSetConvolutionGroupCount"];
  int (*set_math)(void*, int math) = library["cudnnSetConvolutionMathType"];
  Direction forward{library["cudnnGetConvolutionForwardAlgorithm_v7"],
                    library["cudnnGetConvolutionForwardWorkspaceSize"], library["cudnnConvolutionForward"]};
  Direction gradient{library["cudnnGetConvolutionBackwardFilterAlgorithm_v7"],
                     library["cudnnGetConvolutionBackwardFilterWorkspaceSize"],
                     library["cudnnConvolutionBackwardFilter"]};
  void *handle = nullptr, *input = nullptr, *output = nullptr, *filter = nullptr, *how = nullptr;
  std::map<Fingerprint, int> choices;  // of algorithm
  std::mutex mutex;
};

Cudnn& cudnn_for(const Gpu& gpu) {
  return one_for<Cudnn>(gpu.device(), [&] { return new Cudnn(gpu); });
}

// Sets the descriptors, and gives a fingerprint of them.
Fingerprint describe(const Cudnn& cudnn, const routine::Convolution& how, const TensorData& input,
                     const TensorData& filter, const TensorData& output, bool allows_tf32) {
  Hasher hasher;
  // cuDNN has no convolution of one dimension, so that gets a second, of size 1.
  const auto ints = [&](const auto& values, int further) {
    std::vector<int> result;
    for (const int64_t value : values) hasher.add(result.emplace_back(narrowed(value, "cuDNN")));
    if (how.stride.size() == 1) result.push_back(further);
    return result;
  };
  const int type = code_of(input.dtype), rank = std::max(static_cast<int>(input.sizes.size()), 4);
  for (const auto& [descriptor, tensor] : {std::pair{cudnn.input, &input}, {cudnn.output, &output}}) {
    const std::vector<int> sizes = ints(tensor->sizes, 1), strides = ints(row_major_strides(tensor->sizes), 1);
    cudnn.check(cudnn.set_tensor(descriptor, type, rank, sizes.data(), strides.data()));
  }
  cudnn.check(cudnn.set_filter(cudnn.filter, type, kChannelsFirst, rank, ints(filter.sizes, 1).data()));
  const std::array settings = {ints(how.padding, 0), ints(how.stride, 1), ints(how.dilation, 1)};
  cudnn.check(cudnn.set_how(cudnn.how, rank - 2, settings[0].data(), settings[1].data(), settings[2].data(),
                            kCrossCorrelation, code_of(compute_type(input.dtype))));
  cudnn.check(cudnn.set_groups(cudnn.how, narrowed(how.groups, "cuDNN")));
  // Its default would allow TF32.
  const int math = is_half(input.dtype) || allows_tf32 ? kTensorCores : kNoTensorCores;
  cudnn.check(cudnn.set_math(cudnn.how, math));
  return hasher.add(how.is_filter_gradient).add(how.groups).add(type).add(math).finish();
}

// The first that cuDNN advises which works with these descriptors, in this much memory.
int choose(const Cudnn& cudnn, const Direction& direction, void* y, void* out, size_t workspace) {
  std::array<Advice, 16> advice{};
  int count = 0;
  cudnn.check(direction.advise(cudnn.handle, cudnn.input, y, cudnn.how, out, advice.size(), &count, advice.data()));
  for (const Advice& each : std::span(advice).first(count)) {
    size_t bytes = 0;
    if (each.status == 0 &&
        direction.workspace(cudnn.handle, cudnn.input, y, cudnn.how, out, each.algorithm, &bytes) == 0 &&
        bytes <= workspace)
      return each.algorithm;
  }
  fail("cuDNN has no algorithm for this convolution");
}

}  // namespace

void open_cudnn(const Gpu& gpu) { cudnn_for(gpu); }

void convolve(const routine::Convolution& how, const LibraryCall& call) {
  const auto& [x, y, out] = call.tensors;
  const bool is_forward = !how.is_filter_gradient;
  Cudnn& cudnn = cudnn_for(call.gpu);
  const Gpu::Entered entered(call.gpu);
  const std::lock_guard lock(cudnn.mutex);
  const Fingerprint described = describe(cudnn, how, x, is_forward ? y : out, is_forward ? out : y, call.allows_tf32);
  const Direction& direction = is_forward ? cudnn.forward : cudnn.gradient;
  void* const of_y = is_forward ? cudnn.filter : cudnn.output;
  void* const of_out = is_forward ? cudnn.output : cudnn.filter;
  cudnn.check(cudnn.set_stream(cudnn.handle, call.stream));

  const Fingerprint key = Hasher().add(described).add(call.workspace.size()).finish();
  if (cudnn.choices.size() > policy::kMostCudnnChoices) cudnn.choices.clear();
  if (!cudnn.choices.contains(key)) cudnn.choices[key] = choose(cudnn, direction, of_y, of_out, call.workspace.size());
  cudnn.check(direction.run(cudnn.handle, factor(1, x.dtype), cudnn.input, x.data, of_y, y.data, cudnn.how,
                            cudnn.choices[key], call.workspace.data(), call.workspace.size(), factor(0, x.dtype),
                            of_out, out.data));
}

}  // namespace tiercel::cuda
