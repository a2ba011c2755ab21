// Through LLVM's C interface wherever it has one, which is stable and quick to compile.
#include "jit/llvm/orc.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Pass.h>
#include <llvm/Transforms/Scalar.h>
#include <pthread.h>
#include <sys/mman.h>

#include <mutex>
#include <vector>

#include "ir/support/error.h"
#include "ir/support/short_lock.h"
#include "jit/llvm/module_text.h"

namespace tiercel::llvm {
namespace {

constexpr const char* kTriple = "x86_64-unknown-linux-gnu";

template <auto dispose>
struct Disposer {
  template <typename T>
  void operator()(T* pointer) const {
    dispose(pointer);
  }
};

template <typename Pointer, auto dispose>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Disposer<dispose>>;

std::string taken(char* message) { return Owned<char*, LLVMDisposeMessage>(message).get(); }

void check(LLVMErrorRef error) {
  if (error) fail("LLVM: {}", Owned<char*, LLVMDisposeErrorMessage>(LLVMGetErrorMessage(error)).get());
}

// Never destroyed. fork() waits for the thread inside LLVM, so that a child inherits none of its locks.
struct Session {
  std::mutex mutex;
  bool is_shut_down = false;
  LLVMOrcLLJITRef jit = nullptr;
  // Empty libraries, for reuse: each kernel has one of its own, since all have the same name.
  std::vector<LLVMOrcJITDylibRef> spare;
  int libraries = 0;

  // Under the short lock, so that dropping a kernel never waits for a compilation.
  std::vector<LLVMOrcJITDylibRef> dropped;

  void free_dropped() {
    std::vector<LLVMOrcJITDylibRef> taken;
    {
      const ShortLock lock;
      taken.swap(dropped);
    }
    for (LLVMOrcJITDylibRef library : taken) {
      LLVMConsumeError(LLVMOrcJITDylibClear(library));
      spare.push_back(library);
    }
  }
};

Session& session() {
  static Session* const instance = [] {
    // Handlers run in reverse order, and this lock is taken before the short one.
    const ShortLock lock;
    return new Session;
  }();
  return *instance;
}

int install_fork_handlers() noexcept {
  session();
  const auto unlock = []() noexcept { session().mutex.unlock(); };
  return pthread_atfork([]() noexcept { session().mutex.lock(); }, unlock, unlock);
}

[[maybe_unused]] const int kForkHandlers = install_fork_handlers();

// LLVM ends the process when it runs out of memory, so it is entered only with room to spare.
void require_room() {
  constexpr size_t kRoom = 64 << 20;
  void* room = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) fail(ErrorKind::Memory, "out of memory: LLVM needs {} MB to spare", kRoom >> 20);
  munmap(room, kRoom);
}

std::unique_lock<std::mutex> enter() {
  require_room();
  std::unique_lock lock(session().mutex);
  if (session().is_shut_down) fail(ErrorKind::Interrupt, "the process is exiting");
  [[maybe_unused]] static const bool kHasTarget = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    return true;
  }();
  return lock;
}

std::string features_of(const CpuTarget& cpu) {
  // Left to itself, LLVM takes masked gathers apart into branches.
  const std::string host = taken(LLVMGetHostCPUFeatures()) + (cpu.has_gathers ? ",+fast-gather" : "");
  const bool has_vnni = cpu.dot_products.int8 && cpu.has_baseline;
  switch (cpu.isa) {
    case Isa::Portable: return host + ",-avx2,-fma,-f16c";
    case Isa::Avx2: return host + ",-avx512f" + (has_vnni ? ",+avxvnni" : "");
    case Isa::Avx512:
      return host + ",+avx512f,+avx512vl,+avx512bw,+avx512dq,+evex512" + (has_vnni ? ",+avx512vnni" : "");
  }
  bug("unknown instruction set");
}

class LoadedCode : public MachineCode {
 public:
  explicit LoadedCode(LLVMOrcJITDylibRef library) : library_(library) {}

  ~LoadedCode() override {
    {
      const ShortLock lock;
      session().dropped.push_back(library_);
    }
    const std::unique_lock lock(session().mutex, std::try_to_lock);
    if (lock && !session().is_shut_down) session().free_dropped();
  }

 private:
  LLVMOrcJITDylibRef library_;
};

// What a kernel may call: the reference functions, and on a CPU that lacks an instruction, the C library's.
LLVMErrorRef define_imports(LLVMOrcDefinitionGeneratorRef, void*, LLVMOrcLookupStateRef*, LLVMOrcLookupKind,
                            LLVMOrcJITDylibRef library, LLVMOrcJITDylibLookupFlags, LLVMOrcCLookupSet wanted,
                            size_t count) {
  std::vector<LLVMOrcCSymbolMapPair> symbols;
  for (const LLVMOrcCLookupSetElement& each : std::span(wanted, count)) {
    const void* address = imported_function(LLVMOrcSymbolStringPoolEntryStr(each.Name));
    if (!address) continue;
    LLVMOrcRetainSymbolStringPoolEntry(each.Name);
    symbols.push_back({each.Name, {reinterpret_cast<uint64_t>(address), {LLVMJITSymbolGenericFlagsExported, 0}}});
  }
  return symbols.empty() ? nullptr
                         : LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(symbols.data(), symbols.size()));
}

// The kernel is an object file's largest symbol.
size_t code_bytes(const std::string& object) {
  const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> buffer(
      LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "kernel", 0));
  char* message = nullptr;
  const Owned<LLVMBinaryRef, LLVMDisposeBinary> binary(LLVMCreateBinary(buffer.get(), nullptr, &message));
  if (!binary) fail("LLVM: {}", taken(message));
  const Owned<LLVMSymbolIteratorRef, LLVMDisposeSymbolIterator> symbol(LLVMObjectFileCopySymbolIterator(binary.get()));
  size_t bytes = 0;
  for (; symbol && !LLVMObjectFileIsSymbolIteratorAtEnd(binary.get(), symbol.get()); LLVMMoveToNextSymbol(symbol.get()))
    bytes = std::max(bytes, LLVMGetSymbolSize(symbol.get()));
  return bytes;
}

LLVMOrcJITDylibRef empty_library(Session& s) {
  if (!s.jit) {
    check(LLVMOrcCreateLLJIT(&s.jit, nullptr));
    // It would print the cause. The lookup fails too, and that is reported.
    LLVMOrcExecutionSessionSetErrorReporter(
        LLVMOrcLLJITGetExecutionSession(s.jit), [](void*, LLVMErrorRef error) { LLVMConsumeError(error); }, nullptr);
  }
  s.free_dropped();
  if (s.spare.empty()) {
    s.spare.push_back(LLVMOrcExecutionSessionCreateBareJITDylib(LLVMOrcLLJITGetExecutionSession(s.jit),
                                                                std::to_string(s.libraries++).c_str()));
    LLVMOrcJITDylibAddGenerator(s.spare.back(),
                                LLVMOrcCreateCustomCAPIDefinitionGenerator(define_imports, nullptr, nullptr));
  }
  LLVMOrcJITDylibRef library = s.spare.back();
  s.spare.pop_back();
  return library;
}

// Kernel IR is already vectorised and hoisted. What LLVM adds is in its back end: strength reduction, instruction
// selection, scheduling and register allocation. instcombine would turn AVX2's masks into a type that it handles badly.
// To ask for passes by name would link all of them, which are a quarter of LLVM's size.
void run_passes(LLVMModuleRef module, LLVMTargetMachineRef machine) {
  const Owned<LLVMPassManagerRef, LLVMDisposePassManager> passes(LLVMCreatePassManager());
  LLVMAddAnalysisPasses(machine, passes.get());
  ::llvm::unwrap(passes.get())->add(::llvm::createSROAPass(/*PreserveCFG=*/false));
  ::llvm::unwrap(passes.get())->add(::llvm::createEarlyCSEPass());
  LLVMRunPassManager(passes.get(), module);
}

}  // namespace

std::string toolchain(const CpuTarget& cpu) {
  return fmt::format("Tiercel {}, LLVM {}, {}, {}\n", TIERCEL_VERSION, LLVM_VERSION_STRING, taken(LLVMGetHostCPUName()),
                     features_of(cpu));
}

std::string compile(const std::string& text, const CpuTarget& cpu) {
  const std::unique_lock lock = enter();
  const Owned<LLVMContextRef, LLVMContextDispose> context(LLVMContextCreate());
  LLVMModuleRef parsed = nullptr;
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMParseIRInContext(context.get(), LLVMCreateMemoryBufferWithMemoryRange(text.c_str(), text.size(), "kernel", 1),
                           &parsed, &message)) {
    bug("LLVM rejects a kernel: " + taken(message));
  }
  const Owned<LLVMModuleRef, LLVMDisposeModule> module(parsed);
  if (LLVMGetTargetFromTriple(kTriple, &target, &message)) fail("LLVM: {}", taken(message));
  const Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> machine(
      LLVMCreateTargetMachine(target, kTriple, taken(LLVMGetHostCPUName()).c_str(), features_of(cpu).c_str(),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall));
  const Owned<LLVMTargetDataRef, LLVMDisposeTargetData> layout(LLVMCreateTargetDataLayout(machine.get()));
  LLVMSetTarget(parsed, kTriple);
  LLVMSetModuleDataLayout(parsed, layout.get());
  run_passes(parsed, machine.get());
  LLVMMemoryBufferRef emitted = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), parsed, LLVMObjectFile, &message, &emitted))
    fail("LLVM: {}", taken(message));
  const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> object(emitted);
  session().free_dropped();
  return {LLVMGetBufferStart(emitted), LLVMGetBufferSize(emitted)};
}

std::shared_ptr<const MachineCode> load(const std::string& object) {
  std::shared_ptr<LoadedCode> code;  // outlives the lock, which its destructor takes
  const std::unique_lock lock = enter();
  Session& s = session();
  LLVMOrcJITDylibRef library = empty_library(s);
  code = std::make_shared<LoadedCode>(library);
  check(LLVMOrcLLJITAddObjectFile(s.jit, library,
                                  LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel")));
  struct Found {
    LLVMErrorRef error = nullptr;
    uint64_t address = 0;
  } found;
  LLVMOrcCJITDylibSearchOrderElement where{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
  LLVMOrcCLookupSetElement what{LLVMOrcLLJITMangleAndIntern(s.jit, kFunctionName),
                                LLVMOrcSymbolLookupFlagsRequiredSymbol};
  // The session has no threads of its own, so the answer comes before this returns.
  const auto receive = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs symbols, size_t, void* result) {
    *static_cast<Found*>(result) = {error, error ? 0 : symbols->Sym.Address};
  };
  LLVMOrcExecutionSessionLookup(LLVMOrcLLJITGetExecutionSession(s.jit), LLVMOrcLookupKindStatic, &where, 1, &what, 1,
                                receive, &found);
  LLVMOrcReleaseSymbolStringPoolEntry(what.Name);
  check(found.error);
  code->bytes = code_bytes(object);
  code->function = reinterpret_cast<KernelFunction>(found.address);  // NOLINT(performance-no-int-to-ptr)
  return code;
}

void shut_down() {
  const std::lock_guard lock(session().mutex);
  session().is_shut_down = true;
}

}  // namespace tiercel::llvm
