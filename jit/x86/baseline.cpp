#include "jit/x86/baseline.h"

#include <cstdio>

#include "ir/support/error.h"
#include "ir/support/short_lock.h"
#include "jit/x86/emitter.h"

// Debian's libasmjit.a is not position-independent, and its one reference to stderr cannot be linked into a shared
// object. The linker's --wrap=stderr points it here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
__attribute__((visibility("default"))) extern FILE* __real_stderr;
FILE* __wrap_stderr = __real_stderr;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tiercel::x86 {
namespace {

// Its own lock is taken only under the short one, so that a forked child never inherits it held.
asmjit::JitRuntime& runtime() {
  static auto* const instance = new asmjit::JitRuntime;  // outlives every kernel
  return *instance;
}

class OwnedCode : public MachineCode {
 public:
  ~OwnedCode() override {
    const ShortLock lock;
    if (function) runtime().release(function);
  }
};

// asmjit is built without exceptions, so the first error is kept and raised afterwards.
class FirstError : public asmjit::ErrorHandler {
 public:
  void handleError(asmjit::Error /*code*/, const char* message, asmjit::BaseEmitter* /*origin*/) override {
    if (text.empty()) text = message;
  }

  std::string text;
};

void assemble(const KernelIr& kernel, Isa isa, asmjit::CodeHolder& code, asmjit::Logger* logger) {
  FirstError error;
  code.init(runtime().environment());
  code.setErrorHandler(&error);
  code.setLogger(logger);
  {
    asmjit::x86::Compiler compiler(&code);
    // The register allocator rewrites operands, and the assembler would encode a wrong form without a word.
    compiler.addDiagnosticOptions(asmjit::DiagnosticOptions::kValidateAssembler);
    Emitter(compiler, kernel, isa == Isa::Avx512).emit_function();
    if (error.text.empty()) compiler.finalize();
  }
  code.resetErrorHandler();
  if (!error.text.empty()) fail("asmjit: {}", error.text);
}

}  // namespace

std::shared_ptr<const MachineCode> compile(const KernelIr& kernel, Isa isa) {
  asmjit::CodeHolder code;
  assemble(kernel, isa, code, nullptr);
  auto owned = std::make_shared<OwnedCode>();
  if (const ShortLock lock; const asmjit::Error error = runtime().add(&owned->function, &code)) {
    fail("there is no executable memory: {}", asmjit::DebugUtils::errorAsString(error));
  }
  owned->bytes = code.codeSize();
  return owned;
}

std::string assembly_of(const KernelIr& kernel, Isa isa) {
  asmjit::StringLogger logger;
  asmjit::CodeHolder code;
  assemble(kernel, isa, code, &logger);
  return logger.data();
}

}  // namespace tiercel::x86
