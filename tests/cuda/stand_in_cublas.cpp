// cuBLAS's stand-in, with the types and the limits that its documentation gives.
#include <cublas_v2.h>

#include "tests/cuda/floats.h"

using stand_in::Floats;
using tiercel::DType;

struct cublasContext {
  CUstream stream = nullptr;
  bool has_workspace = false;
};

namespace {

DType dtype_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return DType::Float16;
    case CUDA_R_16BF: return DType::BFloat16;
    case CUDA_R_32F: return DType::Float32;
    case CUDA_R_64F: return DType::Float64;
    default: return DType::Bool;
  }
}

// Matrices that lie by columns, as they are after any transposition.
struct Matrices {
  Floats floats;
  int64_t rows, columns;
  bool is_turned;
  int64_t leading, step;

  int64_t place(int64_t item, int64_t row, int64_t column) const {
    return item * step + (is_turned ? row * leading + column : column * leading + row);
  }
  bool are_valid(int64_t count) const {
    return leading >= (is_turned ? columns : rows) && floats.holds(place(count - 1, rows - 1, columns - 1) + 1);
  }
};

}  // namespace

#pragma GCC visibility push(default)

const char* cublasGetStatusString(cublasStatus_t) { return "refused by the stand-in"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return stand_in::has_context() ? (*handle = new cublasContext, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return *handle = {stream}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* memory, size_t bytes) {
  handle->has_workspace = reinterpret_cast<uintptr_t>(memory) % 256 == 0 && stand_in::is_allocated(memory, bytes);
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t turns_a, cublasOperation_t turns_b,
                                          int m, int n, int k, const void* alpha, const void* a_data,
                                          cudaDataType a_type, int a_leading, long long a_step, const void* b_data,
                                          cudaDataType b_type, int b_leading, long long b_step, const void* beta,
                                          void* c_data, cudaDataType c_type, int c_leading, long long c_step, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  const DType dtype = dtype_of(a_type);
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && dtype == DType::Float32;
  if (!is_float(dtype) || b_type != a_type || dtype_of(c_type) != compute_type(dtype) ||
      algorithm != CUBLAS_GEMM_DEFAULT ||
      (!is_tf32 && compute != (dtype == DType::Float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F)) ||
      !stand_in::are_plain_factors(alpha, beta, dtype) || !handle->has_workspace)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Matrices a{{a_data, dtype}, m, k, turns_a == CUBLAS_OP_T, a_leading, a_step},
      b{{b_data, dtype}, k, n, turns_b == CUBLAS_OP_T, b_leading, b_step},
      c{{c_data, dtype_of(c_type)}, m, n, false, c_leading, c_step};
  if (!a.are_valid(count) || !b.are_valid(count) || !c.are_valid(count)) return CUBLAS_STATUS_INVALID_VALUE;
  stand_in::note(std::string("product of ").append(name_of(dtype)));
  const CUresult status = stand_in::enqueue(handle->stream, [=] {
    for (int64_t each = 0; each < int64_t{count} * m * n; ++each) {
      const int64_t item = each / m / n, row = each % m, column = each / m % n;
      double sum = 0;
      for (int level = 0; level < k; ++level) {
        sum += stand_in::rounded(a.floats[a.place(item, row, level)], is_tf32) *
               stand_in::rounded(b.floats[b.place(item, level, column)], is_tf32);
      }
      c.floats.set(c.place(item, row, column), sum);
    }
  });
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

#pragma GCC visibility pop
