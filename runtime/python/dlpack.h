// The part of DLPack 1.3's C ABI that reading a tensor needs. Debian's header predates the exchange table.
#pragma once

#include <cstdint>

namespace tiercel::dlpack {

constexpr int32_t kCpu = 1;
enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kBool = 6 };

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t* sizes;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct ExchangeTable {
  uint32_t major, minor;
  const void* previous;
  const void* allocate_managed;
  const void* export_managed;
  const void* import_managed;
  // Fills `out` without taking ownership. Returns 0, or -1 with a Python error set.
  int (*describe)(void* object, Tensor* out);
};

}  // namespace tiercel::dlpack
