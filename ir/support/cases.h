#pragma once

namespace tiercel {

// A visitor with one lambda for each alternative of a variant.
template <typename... Each>
struct Cases : Each... {
  using Each::operator()...;
};
template <typename... Each>
Cases(Each...) -> Cases<Each...>;

}  // namespace tiercel
