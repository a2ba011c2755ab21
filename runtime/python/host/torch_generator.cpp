// Draws from PyTorch's generator, through the state that `get_state` gives.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {
namespace {

// Tiercel draws nothing until `fill_from` has shown that this is the layout.
struct SavedState {
  uint64_t seed;
  int32_t left, is_seeded;  // `left` is one more than the words that are left
  uint64_t used;
  std::array<uint64_t, Generator::kWords> words;
  double unused_x, spare_normal, unused_rho;
  int32_t has_spare_normal, padding;
  uint64_t spare_float;
};

SavedState& saved_in(const Tensor& bytes) { return *reinterpret_cast<SavedState*>(bytes->data); }

Generator restored(const SavedState& saved) {
  Generator generator;
  std::ranges::copy(saved.words, generator.state.begin());
  generator.used = std::clamp(Generator::kWords + 1 - saved.left, 0, Generator::kWords);
  if (saved.has_spare_normal) generator.spare_normal = saved.spare_normal;
  return generator;
}

void save(const Generator& generator, SavedState& saved) {
  if (const int32_t left = Generator::kWords + 1 - generator.used;
      left != saved.left || !std::ranges::equal(generator.state, saved.words)) {
    std::ranges::copy(generator.state, saved.words.begin());
    saved.left = left;
    saved.used = generator.used;
  }
  saved.has_spare_normal = generator.spare_normal.has_value();
  saved.spare_normal = generator.spare_normal.value_or(0);
}

}  // namespace

Tensor TorchHost::state_of(nb::handle generator) const { return import_own(generator.attr("get_state")()); }

// Other threads run during the first try. The second keeps the GIL, so that a long draw cannot lose for ever.
void TorchHost::advance_generator(const std::function<void(Generator&)>& draw) {
  Generator before;
  const auto read = [&] { before = restored(saved_in(state_of(generator_))); };
  run_attached(read);
  Generator after = before;
  draw(after);
  run_attached([&] {
    // All are kept until the last is set, since freeing a tensor lets go of the GIL.
    std::vector states = {state_of(generator_)};
    while (restored(saved_in(states.back())) != before) {
      after = before = restored(saved_in(states.back()));
      draw(after);
      states.push_back(state_of(generator_));
    }
    save(after, saved_in(states.back()));
    generator_.attr("set_state")(to_python({states.back()}));
  });
}

bool TorchHost::fill_from(Generator& generator, const std::string& op, const Value::List& args) {
  const nb::object aside = torch_.attr("Generator")();
  const Tensor state = state_of(aside);
  if (state->numel() != sizeof(SavedState)) return false;
  save(generator, saved_in(state));
  if (!fill_from_(aside, to_python({state}), op, to_python({args})).is(Py_True)) return false;
  generator = restored(saved_in(state_of(aside)));
  return true;
}

}  // namespace tiercel::python
