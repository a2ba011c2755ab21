#include "runtime/interpreter/routines.h"

#include "ir/support/cases.h"
#include "runtime/interpreter/contractions.h"
#include "runtime/interpreter/sorting.h"

namespace tiercel {

void run_routine(const Routine& routine, std::span<const StridedWindow> windows, std::span<std::byte* const> memory,
                 const Launch& launch) {
  std::visit(Cases{[&](const routine::MatMul&) { run_product(windows, memory, launch); },
                   [&](const routine::Convolution& how) { run_convolution(how, windows, memory, launch); },
                   [&](const routine::Sort& how) { order_rows(how, windows, memory, launch); },
                   [](const auto&) { bug("a routine that needs its host was run without one"); }},
             routine);
}

}  // namespace tiercel
