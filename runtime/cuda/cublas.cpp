#include "jit/cuda/library.h"
#include "runtime/cuda/libraries.h"
#include "runtime/interpreter/matrices.h"

namespace tiercel::cuda {
namespace {

// From cublas_api.h and library_types.h. The tests' stand-in is compiled against them.
constexpr int kAllocationFailed = 3, kAnyAlgorithm = -1;
constexpr int kInFloat32 = 68, kInFloat64 = 70, kInTf32 = 77;

int code_of(DType dtype) {
  return dtype == DType::Float32 ? 0 : dtype == DType::Float64 ? 1 : dtype == DType::Float16 ? 2 : 14;
}

// A handle holds its stream and its workspace, so one call at a time has it.
struct Cublas {
  explicit Cublas(const Gpu& gpu)
      : library(places_of({"cu13", "libcublas.so.13"}, {"cublas", "libcublas.so.12"}, gpu.architecture()), "cuBLAS") {
    const Gpu::Entered entered(gpu);
    check(create(&handle));
  }

  void check(int status) const {
    if (status != 0)
      fail(status == kAllocationFailed ? ErrorKind::Memory : ErrorKind::Runtime, "cuBLAS: {}", text(status));
  }

  Library library;
  const char* (*text)(int status) = library["cublasGetStatusString"];
  int (*create)(void** handle) = library["cublasCreate_v2"];
  int (*set_stream)(void* handle, Stream) = library["cublasSetStream_v2"];
  int (*set_workspace)(void* handle, void* memory, size_t bytes) = library["cublasSetWorkspace_v2"];
  int (*gemm)(void* handle, int turns_a, int turns_b, int m, int n, int k, const void* alpha, const void* a, int a_type,
              int a_leading, int64_t a_step, const void* b, int b_type, int b_leading, int64_t b_step, const void* beta,
              void* c, int c_type, int c_leading, int64_t c_step, int count, int compute,
              int algorithm) = library["cublasGemmStridedBatchedEx"];
  void* handle = nullptr;
  std::mutex mutex;
};

Cublas& cublas_for(const Gpu& gpu) {
  return one_for<Cublas>(gpu.device(), [&] { return new Cublas(gpu); });
}

}  // namespace

void open_cublas(const Gpu& gpu) { cublas_for(gpu); }

// cuBLAS counts by columns, so it is asked for the transpose: right times left.
void multiply(const LibraryCall& call) {
  const TensorData &x = call.tensors[0], &y = call.tensors[1], &out = call.tensors[2];
  const Products products(x, y);
  const Matrix &left = products.left, &right = products.right;
  if (!left.is_plain() || !right.is_plain()) bug("cuBLAS was given a matrix with gaps");
  const auto step = [&](const TensorData& each) {
    return products.count > 1 ? each.strides[products.batch_rank - 1] : 0;
  };
  const auto size = [](int64_t value) { return narrowed(value, "cuBLAS"); };
  const int compute = x.dtype == DType::Float64                       ? kInFloat64
                      : x.dtype == DType::Float32 && call.allows_tf32 ? kInTf32
                                                                      : kInFloat32;

  Cublas& cublas = cublas_for(call.gpu);
  const Gpu::Entered entered(call.gpu);
  const std::lock_guard lock(cublas.mutex);
  cublas.check(cublas.set_stream(cublas.handle, call.stream));  // which forgets the workspace
  cublas.check(cublas.set_workspace(cublas.handle, call.workspace.data(), call.workspace.size()));
  cublas.check(cublas.gemm(
      cublas.handle, right.is_row_major() ? 0 : 1, left.is_row_major() ? 0 : 1, size(right.columns), size(left.rows),
      size(left.columns), factor(1, x.dtype), y.data, code_of(y.dtype), size(right.leading()), step(y), x.data,
      code_of(x.dtype), size(left.leading()), step(x), factor(0, x.dtype), out.data, code_of(out.dtype),
      size(right.columns), left.rows * right.columns, size(products.count), compute, kAnyAlgorithm));
}

}  // namespace tiercel::cuda
