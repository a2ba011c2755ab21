#include "tests/cuda/blocks.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

namespace stand_in {
namespace {

constexpr size_t kWarp = 32, kMostThreads = 1024, kStackBytes = 64 << 10;

enum class State { Ready, AtWarp, AtBlock, Ended };

struct Fiber {
  ucontext_t context;
  Thread thread;
  State state;
  const void* site;
  unsigned long long bits;
  int lane;
  std::unique_ptr<char[]> stack;
};

std::array<Fiber, kMostThreads> fibers;
Fiber* running = nullptr;
ucontext_t scheduler;
const Entry* kernel = nullptr;
const long long* kernel_arguments = nullptr;

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "stand-in driver: %s\n", why);
  std::abort();
}

void wait(State state, const void* site) {
  if (!running) die("a kernel that was taken to have no barrier has one");
  running->state = state;
  running->site = site;
  swapcontext(&running->context, &scheduler);
}

unsigned long long exchange(const void* site, unsigned long long bits, int lane) {
  if (running) running->bits = bits, running->lane = lane;
  wait(State::AtWarp, site);
  return running->bits;
}

bool have_met(std::span<Fiber> group, State state) {
  return std::ranges::all_of(group,
                             [&](const Fiber& each) { return each.state == state && each.site == group.front().site; });
}

// As far as it can go without the rest of its block, which shows up any barrier that is missing.
void run_warp(std::span<Fiber> warp, bool is_reversed) {
  while (true) {
    for (size_t turn = 0; turn < warp.size(); ++turn) {
      running = &warp[is_reversed ? warp.size() - 1 - turn : turn];
      if (running->state == State::Ready) swapcontext(&scheduler, &running->context);
    }
    if (!have_met(warp, State::AtWarp)) return;
    std::array<unsigned long long, kWarp> given{};
    std::ranges::transform(warp, given.begin(), &Fiber::bits);
    for (Fiber& each : warp) each.bits = given.at(each.lane), each.state = State::Ready;
  }
}

void run_block(std::span<Fiber> block, bool is_reversed) {
  for (Fiber& each : block) {
    if (!each.stack) each.stack = std::make_unique<char[]>(kStackBytes);
    getcontext(&each.context);
    each.context.uc_stack = {each.stack.get(), 0, kStackBytes};
    each.state = State::Ready;
    makecontext(
        &each.context,
        [] {
          kernel->run(&running->thread, kernel_arguments);
          wait(State::Ended, nullptr);
        },
        0);
  }
  for (const size_t warps = block.size() / kWarp; !have_met(block, State::Ended);) {
    for (size_t turn = 0; turn < warps; ++turn)
      run_warp(block.subspan(kWarp * (is_reversed ? warps - 1 - turn : turn), kWarp), is_reversed);
    if (have_met(block, State::AtBlock)) {
      for (Fiber& each : block) each.state = State::Ready;
    } else if (!have_met(block, State::Ended)) {
      die("threads wait at different places, or for one that has ended");
    }
  }
  running = nullptr;
}

}  // namespace

void run_grid(const Entry& entry, const long long* arguments, unsigned blocks, unsigned threads, size_t shared_bytes,
              bool cooperates) {
  static bool is_reversed = false;
  if (cooperates && threads % kWarp != 0) die("a block that is not whole warps");
  kernel = &entry;
  kernel_arguments = arguments;
  for (unsigned block = 0; block < blocks; ++block) {
    std::vector<char> shared(shared_bytes, '\xff');
    for (unsigned thread = 0; thread < threads; ++thread) {
      fibers[thread].thread = {
          {thread}, {block}, {blocks}, shared.data(), [](const void* site) { wait(State::AtBlock, site); }, exchange};
      if (!cooperates) entry.run(&fibers[thread].thread, arguments);
    }
    is_reversed = !is_reversed;
    if (cooperates) run_block({fibers.data(), threads}, is_reversed);
  }
}

}  // namespace stand_in
