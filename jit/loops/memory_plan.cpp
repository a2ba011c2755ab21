#include "jit/loops/memory_plan.h"

#include <algorithm>

#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;
using Region = Placement::Region;

// In steps. A chain of Scatters has the one lifetime of its home.
struct Lifetime {
  int first = -1, last = -1;
};

// Whether the nest reads `input` only at the element that the same iteration then replaces with `value`.
bool reads_only_what_it_replaces(const Trace& trace, const Nest& nest, int input, int value) {
  return std::ranges::all_of(nest.loops, [&](const Loop& loop) {
    const auto store = std::ranges::find(loop.statements, value, [](const Statement& s) { return s.destination->id; });
    const bool replaces = store != loop.statements.end() && store->kind == Statement::Kind::Store;
    bool safe = true;
    for (const Statement& statement : loop.statements) {
      for_each_load({&statement.value, 1}, [&](const Expr& load) {
        if (trace.home_of(load->id) == input) safe = safe && replaces && same(load->coords, store->destination->coords);
      });
    }
    return safe;
  });
}

// Hands out the arena's slots to lifetimes, in the order in which they begin.
class Slots {
 public:
  // The free slot nearest in size, or a new one. A few bytes that live long must not occupy a large one.
  int take(int64_t bytes, Lifetime lifetime) {
    while (!busy_.empty() && busy_.begin()->first < lifetime.first) free_.insert(busy_.extract(busy_.begin()).mapped());
    const auto larger = free_.lower_bound({bytes, 0});
    const bool fits = larger != free_.end() && larger->first / policy::kMostSlotOversize <= bytes;
    auto nearest = fits ? larger : free_.end();
    if (larger != free_.begin() && (!fits || bytes - std::prev(larger)->first < larger->first - bytes))
      nearest = free_.lower_bound({std::prev(larger)->first, 0});
    const Slot slot = nearest == free_.end() ? Slot{0, count_++} : free_.extract(nearest).value();
    busy_.emplace(lifetime.last, Slot{std::max(slot.first, bytes), slot.second});
    return slot.second;
  }

 private:
  using Slot = std::pair<int64_t, int>;  // its bytes, and its index

  std::set<Slot> free_;
  std::multimap<int, Slot> busy_;  // by the last step that needs it
  int count_ = 0;
};

class Planner {
 public:
  Planner(const Trace& trace, const std::vector<Step>& steps)
      : trace_(trace), steps_(steps), lifetimes_(trace.nodes.size()), homes_(trace.nodes.size()) {}

  MemoryPlan plan() && {
    find_lifetimes();
    for (const int id : trace_.sequence) {
      if (trace_.nodes[id].kind == Kind::Input) homes_[id] = {id, Region::Input, trace_.nodes[id].slot};
      if (trace_.nodes[id].kind == Kind::Constant) homes_[id] = {id, Region::Constant, id};
    }
    for (int i = 0; i < std::ssize(trace_.outputs); ++i)
      homes_[trace_.home_of(trace_.outputs[i])] = {0, Region::Output, i};
    for (const Commit& commit : trace_.commits) place_commit(commit);
    place_intermediates();
    for (const int id : trace_.sequence) {
      if (const std::optional<Placement>& home = homes_[trace_.home_of(id)])
        plan_.placements.push_back({id, home->region, home->index});
    }
    return std::move(plan_);
  }

 private:
  void find_lifetimes() {
    for (int step = 0; step < std::ssize(steps_); ++step) {
      const auto touch = [&](int id) {
        Lifetime& lifetime = lifetimes_[trace_.home_of(id)];
        lifetime = {lifetime.first < 0 ? step : lifetime.first, step};
      };
      std::ranges::for_each(reads_of(trace_, steps_[step]), touch);
      std::ranges::for_each(writes_of(trace_, steps_[step]), touch);
      const auto* lone = std::get_if<LoneNode>(&steps_[step]);
      if (lone && trace_.nodes[lone->id].kind == Kind::Check) last_check_ = step;
    }
  }

  void place_commit(const Commit& commit) {
    const int home = trace_.home_of(commit.value);
    if (home == commit.input) return;
    const int written = lifetimes_[home].first;
    const int last_read = lifetimes_[commit.input].last;
    const Nest* nest = std::get_if<Nest>(&steps_[written]);
    const bool old_contents_dead =
        last_read < written ||
        (last_read == written && nest && reads_only_what_it_replaces(trace_, *nest, commit.input, home));
    if (old_contents_dead && written > last_check_ && !trace_.inputs_overlap) {
      homes_[home] = homes_[commit.input];
    } else {
      lifetimes_[home].last = static_cast<int>(steps_.size());
      plan_.copies.push_back(commit);
    }
  }

  bool reads_only_inputs(const Step& step) const {
    return std::ranges::all_of(reads_of(trace_, step), [&](int id) { return trace_.nodes[id].kind == Kind::Input; });
  }

  void place_intermediates() {
    std::vector<int> ids;
    std::ranges::copy_if(trace_.sequence, std::back_inserter(ids),
                         [&](int id) { return !homes_[id] && lifetimes_[id].first >= 0; });
    // A batch norm's factors then need no barrier to keep them from a slot that is still in use.
    for (const int id : ids) {
      if (trace_.nodes[id].bytes().hint() <= policy::kSmallResult && reads_only_inputs(steps_[lifetimes_[id].first]))
        lifetimes_[id].first -= policy::kIdleSteps;
    }
    std::ranges::stable_sort(ids, {}, [&](int id) { return lifetimes_[id].first; });
    Slots slots;
    for (const int id : ids) {
      const Sym bytes = trace_.nodes[id].bytes();
      const int index = slots.take(bytes.hint(), lifetimes_[id]);
      if (index == std::ssize(plan_.slots)) plan_.slots.emplace_back();
      Sizes& sizes = plan_.slots[index];
      if (std::ranges::none_of(sizes, [&](const Sym& size) { return same(size, bytes); })) sizes.push_back(bytes);
      homes_[id] = {id, Region::Arena, index};
    }
  }

  const Trace& trace_;
  const std::vector<Step>& steps_;
  std::vector<Lifetime> lifetimes_;
  std::vector<std::optional<Placement>> homes_;
  int last_check_ = -1;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Trace& trace, const std::vector<Step>& steps) { return Planner(trace, steps).plan(); }

std::vector<bool> find_barriers(const Trace& trace, const std::vector<Step>& steps, const MemoryPlan& memory) {
  using Block = std::pair<Region, int>;
  std::vector<Block> blocks(trace.nodes.size());
  for (const auto [node, region, index] : memory.placements)
    blocks[node] = {region, region == Region::Input && trace.inputs_overlap ? 0 : index};
  std::set<Block> read;
  std::set<Block> written;
  std::vector<bool> barriers;
  for (const Step& step : steps) {
    const std::set<int> reads = reads_of(trace, step);
    const std::set<int> writes = writes_of(trace, step);
    const auto meets = [&](const std::set<int>& nodes, const std::set<Block>& earlier) {
      return std::ranges::any_of(nodes, [&](int id) { return earlier.contains(blocks[id]); });
    };
    barriers.push_back(meets(reads, written) || meets(writes, written) || meets(writes, read));
    if (barriers.back()) read = written = {};
    for (const int id : reads) read.insert(blocks[id]);
    for (const int id : writes) written.insert(blocks[id]);
  }
  return barriers;
}

}  // namespace tiercel
