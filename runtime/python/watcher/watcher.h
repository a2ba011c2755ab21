// Lets CPython run a call, and shows an observer each instruction with its operands and then its outcome.
#pragma once

#include <memory>
#include <unordered_map>

#include "runtime/python/watcher/cpython.h"

namespace tiercel::python {

// Thrown at anything that cannot be recorded. The call goes on as plain Python.
struct Stop {
  std::string reason;
};

class Observer {
 public:
  virtual ~Observer() = default;

  // Returns false to see nothing of this frame, nor of those that it calls.
  virtual bool entered(Frame frame) = 0;
  virtual void before(Frame frame, const Instruction& instruction, Stack stack) = 0;
  // The stack is the one that the instruction has left, or null if it raised.
  virtual void after(const Instruction& instruction, const Stack* stack) = 0;
  // With null if it raised, or if it is a generator that has ended.
  virtual void left(Frame frame, PyObject* value) = 0;
  // The frames are those that are still running.
  virtual void stopped(std::string reason) = 0;
  // After a stop, it is shown the frames that start for as long as it returns true.
  virtual bool glimpsed(Frame frame) = 0;
};

// It watches from its construction until a stop, or until its end. The hooks must be free.
class Watcher final : Hooks::Listener {
 public:
  explicit Watcher(Observer& observer);
  ~Watcher() override;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

 private:
  enum class State : uint8_t { Watching, Glimpsing, Ended };

  struct Running {
    Frame frame;
    const Bytecode* bytecode;
    const Instruction* last = nullptr;
    int last_offset = -1;
  };

  bool enter(Frame frame) noexcept override;
  bool step(Frame frame, int offset) noexcept override;
  bool leave(Frame frame, PyObject* value) noexcept override;

  template <typename Work>
  bool attempt(const Work& work) noexcept;
  void stop(std::string reason);
  void end();

  Observer& observer_;
  State state_ = State::Watching;
  std::vector<Running> frames_;
  int hidden_frames_ = 0;
  bool collected_garbage_;
  std::unordered_map<PyCodeObject*, std::unique_ptr<Bytecode>> bytecodes_;
};

}  // namespace tiercel::python
