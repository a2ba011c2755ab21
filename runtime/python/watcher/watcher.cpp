#include "runtime/python/watcher/watcher.h"

#include <algorithm>
#include <array>

namespace tiercel::python {
namespace {

// A signal's handler may raise in any Python that the observer calls, and that belongs to the program.
bool is_the_programs(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) return true;
  return error.traceback().is_valid() && !error.matches(PyExc_RecursionError) && !error.matches(PyExc_MemoryError);
}

bool is_accident(PyObject* exception) {
  return std::ranges::any_of(std::array{PyExc_KeyboardInterrupt, PyExc_MemoryError, PyExc_RecursionError},
                             [&](PyObject* type) { return PyErr_GivenExceptionMatches(exception, type) != 0; });
}

}  // namespace

// A collection would run finalizers that have nothing to do with the call.
Watcher::Watcher(Observer& observer) : observer_(observer), collected_garbage_(PyGC_Disable() != 0) {
  Hooks::install(*this);
}

Watcher::~Watcher() {
  if (state_ == State::Watching && collected_garbage_) PyGC_Enable();
  end();
}

void Watcher::end() {
  if (std::exchange(state_, State::Ended) != State::Ended) Hooks::remove();
}

void Watcher::stop(std::string reason) {
  if (state_ != State::Watching) return end();
  state_ = State::Glimpsing;
  for (const Running& running : frames_) running.frame.set_stepping(false);
  frames_.clear();
  Hooks::stop_steps();
  if (collected_garbage_) PyGC_Enable();
  observer_.stopped(std::move(reason));
}

template <typename Work>
bool Watcher::attempt(const Work& work) noexcept {
  try {
    try {
      work();
    } catch (Stop& request) {
      stop(std::move(request.reason));
    } catch (const nb::python_error& error) {
      if (is_the_programs(error)) {
        stop("it was interrupted");
        throw;
      }
      stop(std::string("Tiercel's own look at a value raised ") + Py_TYPE(error.value().ptr())->tp_name);
    } catch (const std::exception& error) {
      stop(error.what());
    }
    return true;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    PyErr_NoMemory();
  }
  return false;
}

bool Watcher::enter(Frame frame) noexcept {
  if (state_ != State::Watching) return attempt([&] { observer_.glimpsed(frame) ? void() : end(); });
  return attempt([&] {
    if (hidden_frames_ > 0 || !observer_.entered(frame)) return void(++hidden_frames_);
    std::unique_ptr<Bytecode>& bytecode = bytecodes_[frame.code()];
    if (!bytecode) bytecode = std::make_unique<Bytecode>(frame.code());
    frames_.push_back({frame, bytecode.get()});
    frame.set_stepping(true);
  });
}

bool Watcher::step(Frame frame, int offset) noexcept {
  if (frames_.empty() || hidden_frames_ > 0) return true;
  return attempt([&] {
    Running& running = frames_.back();
    if (running.frame != frame) throw Stop{"a frame ran without being entered"};
    const Instruction& instruction = running.bytecode->at(offset);
    // Its prefixes may have events of their own.
    if (std::exchange(running.last_offset, offset) < offset && running.last == &instruction) return;
    const Stack stack = frame.stack(instruction);
    if (instruction.is_handler && is_accident(stack[0])) throw Stop{"it handles an error that may not come again"};
    if (const Instruction* last = std::exchange(running.last, &instruction)) {
      if (!instruction.is_handler && !running.bytecode->follows(*last, instruction))
        throw Stop{"an instruction ran unseen"};
      if (last->action != Action::Nothing) observer_.after(*last, instruction.is_handler ? nullptr : &stack);
    }
    if (instruction.action != Action::Nothing) observer_.before(frame, instruction, stack);
  });
}

bool Watcher::leave(Frame frame, PyObject* value) noexcept {
  if (state_ != State::Watching) return true;
  if (hidden_frames_ > 0) return --hidden_frames_, true;
  if (frames_.empty()) return true;
  return attempt([&] {
    const Running running = frames_.back();
    if (running.frame != frame) throw Stop{"a frame ended without being entered"};
    if (running.last && running.last->action != Action::Nothing) observer_.after(*running.last, nullptr);
    frame.set_stepping(false);
    frames_.pop_back();
    const bool is_exhausted = (frame.code()->co_flags & CO_GENERATOR) != 0 && !(running.last && running.last->yields);
    observer_.left(frame, is_exhausted ? nullptr : value);
  });
}

}  // namespace tiercel::python
