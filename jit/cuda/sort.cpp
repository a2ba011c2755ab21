#include "jit/cuda/sort.h"

#include "jit/cuda/schedule.h"
#include "jit/cuda/source_writer.h"

namespace tiercel::cuda {

// Each element goes to its place in its own run, plus the number of the other run's that belong before it.
Kernel merge_kernel(DType keys, bool descending) {
  constexpr std::string_view kSource =
      R"(extern "C" __global__ void __launch_bounds__({block}) tiercel_merge({key}* keys, long long* from, long long* to,
    long long total, long long length, long long run, long long kept) {{
  const auto precedes = []({key} {first}, {key} {second}) {{ return a < b || (a == a && b != b); }};
  for (long long k = (long long)blockIdx.x * {block} + threadIdx.x; k < total; k += (long long)gridDim.x * {block}) {{
    const long long row = k / length, start = row * length, own = k - start;
    const auto place = [&](long long i) {{ return from ? from[start + i] : i; }};
    const {key} key = keys[start + place(own)];
    const bool is_later = own / run % 2;
    const long long other = t_min((own / run ^ 1) * run, length);
    long long low = other, high = t_min(other + run, length);
    while (low < high) {{
      const long long middle = (low + high) / 2;
      const {key} there = keys[start + place(middle)];
      if (is_later ? !precedes(key, there) : precedes(there, key)) low = middle + 1; else high = middle;
    }}
    const long long merged = own - is_later * run + low - other;
    if (merged < kept) to[row * kept + merged] = place(own);
  }}
}}
)";
  return {"tiercel_merge",
          fmt::format(kSource, fmt::arg("block", kBlock), fmt::arg("key", element_type(keys)),
                      fmt::arg("first", descending ? 'b' : 'a'), fmt::arg("second", descending ? 'a' : 'b'))};
}

}  // namespace tiercel::cuda
