#include "runtime/interpreter/routines.h"

#include "ir/support/cases.h"
#include "runtime/interpreter/contractions.h"
#include "runtime/interpreter/quantized_product.h"
#include "runtime/interpreter/sorting.h"

namespace tiercel {

void run_routine(const Routine& routine, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                 const Launch& launch) {
  std::visit(Cases{[&](const routine::MatMul&) { run_product(windows, memory, launch); },
                   [&](const routine::QuantizedMatMul&) { run_quantized_product(windows, memory, launch); },
                   [&](const routine::Convolution& how) { run_convolution(how, windows, memory, launch); },
                   [&](const routine::Sort& how) { order_rows(how, windows, memory, launch); },
                   [](const auto&) { bug("a routine was run without the host or the formula that it needs"); }},
             routine);
}

}  // namespace tiercel
