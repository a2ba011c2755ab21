// Kernel IR: a scheduled kernel as structured loops over 64-bit scalars and vectors of a fixed number of lanes.
// It assumes no instruction set. Every CPU emitter starts from it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/scalar/scalar_op.h"
#include "ir/support/fingerprint.h"

namespace tiercel {

// Runs tasks [begin, end). Each argument is a pointer or the bits of a scalar. `scratch` is the thread's own.
using KernelFunction = void (*)(const int64_t* arguments, int64_t begin, int64_t end, std::byte* scratch);
constexpr int kArgumentsParameter = 0, kFirstTaskParameter = 1, kEndTaskParameter = 2, kScratchParameter = 3;

// A Scalar is an integer, a pointer, or a truth as 0 or 1. The rest have one element per lane.
enum class Type : uint8_t { Scalar, Mask, I32, I64, F32, F64 };

constexpr bool is_wide(Type type) { return type == Type::I64 || type == Type::F64; }
constexpr bool is_float(Type type) { return type == Type::F32 || type == Type::F64; }
Type vector_type(DType compute);
DType element_type(Type type);

// An instruction's number, which is also the name of its result.
using Reg = int;
constexpr Reg kNoReg = -1;

// Operands are a, b, c and d. Memory instructions address `a + (b + imm) * size of element`, where b may be absent; c
// is a mask, or absent for all lanes; d is the value to store. Integers narrower than 32 bits are I32 in registers.
#define TIERCEL_KERNEL_CODES(X)                                                                                        \
  X(Parameter)   /* number `imm` of the KernelFunction */                                                              \
  X(Argument)    /* a[imm] */                                                                                          \
  X(Constant)    /* the bits `imm` in every lane; for a Mask, one bit per lane */                                      \
  X(LaneNumbers) /* 0, 1, 2, ... */                                                                                    \
  X(LanesBelow)  /* the Mask of the first a lanes, for a from 0 to 64 */                                               \
  X(Broadcast)   /* the low bits of the Scalar a in every lane */                                                      \
  X(FirstLane)   /* of integers, as a Scalar */                                                                        \
  X(AnyLane)     /* whether a Mask has one, as a Scalar */                                                             \
  X(SwapLanes)   /* lane i takes lane i ^ imm */                                                                       \
  X(Shuffle)     /* of two vectors, by the Shuffle that imm encodes */                                                 \
  X(Apply)       /* op(a, b, c) */                                                                                     \
  X(Patch)       /* op(a, b) in the lanes of c, which are rare, and d in the others */                                 \
  X(FloorDiv)    /* of Scalars, with b positive */                                                                     \
  X(Offset)      /* the pointer a + b * imm, for imm of 1, 2, 4 or 8 */                                                \
  X(Convert)     /* by value; from a Scalar only to floats */                                                          \
  X(Bitcast)                                                                                                           \
  X(HalfToFloat) /* from float16 bits in an I32 */                                                                     \
  X(FloatToHalf)                                                                                                       \
  X(MultiplyBytes)  /* each half of a lane: the sum of two of a's unsigned bytes times b's signed ones. It must fit */ \
  X(AddHalves)      /* a + b, in each half of a lane */                                                                \
  X(MultiplyHalves) /* the dot product of the two signed halves in each lane of a and of b */                          \
  X(Load)           /* consecutive elements; 0 outside the mask, where memory is not touched */                        \
  X(LoadOne)        /* one element, as a Scalar or in every lane */                                                    \
  X(LoadApart)      /* at most 8 elements of 4 bytes, `step` apart, with no mask: quicker than a gather */             \
  X(Gather)         /* b has an index per lane */                                                                      \
  X(Store)                                                                                                             \
  X(StoreOne)   /* the first lane */                                                                                   \
  X(StoreApart) /* likewise */                                                                                         \
  X(Scatter)    /* in order of lane */                                                                                 \
  X(Prefetch)   /* never faults */                                                                                     \
  X(Variable)   /* starts as a */                                                                                      \
  X(Assign)     /* a = b */                                                                                            \
  X(Accumulate) /* a = fma(b, c, a) */                                                                                 \
  X(AddPairs)   /* a += the dot product of the two bfloat16s in each lane of b and of c */                             \
  X(AddQuads)   /* a += the dot product of the four unsigned bytes in each lane of b and the signed ones of c */       \
  X(Loop)       /* for (result = a; result < b; result += imm) run block `body` */

enum class Code : uint8_t {
#define TIERCEL_ENUMERATOR(name) name,
  TIERCEL_KERNEL_CODES(TIERCEL_ENUMERATOR)
#undef TIERCEL_ENUMERATOR
};

struct Shuffle {
  enum class Kind : uint8_t {
    Low,         // a step of a transposition: the first `width` lanes of every two such runs, of a and then of b
    High,        // and the second
    Alternate,   // of 32-bit lanes, like the next two: a's even lanes, and then b's odd ones
    SpreadLow,   // a's first half in the even lanes, and b in the rest
    SpreadHigh,  // a's second half in the odd lanes, and b in the rest
  };

  Kind kind;
  int width = 0;

  int64_t encoded() const { return width << 3 | static_cast<int>(kind); }
  static Shuffle decoded(int64_t imm) { return {static_cast<Kind>(imm & 7), static_cast<int>(imm >> 3)}; }
  // Which lane a result lane takes. Those of b count on from a's.
  int source(int lane, int lanes) const;
};

struct Instruction {
  Code code;
  Type type = Type::Scalar;
  Reg a = kNoReg, b = kNoReg, c = kNoReg, d = kNoReg;
  int64_t imm = 0;
  ScalarOp op = ScalarOp::Constant;
  DType element = DType::Bool;
  int body = 0, step = 0;

  std::array<Reg, 4> operands() const { return {a, b, c, d}; }
  bool has_effect() const { return code >= Code::Store && code != Code::Variable; }
  void hash_into(Hasher& hasher) const;
};

struct KernelIr {
  int lanes;
  std::vector<Instruction> instructions;
  std::vector<std::vector<Reg>> blocks;  // the first is the function's

  Fingerprint fingerprint() const;
  // How many lanes a mask has, if it is a constant that has the first few and no others. Otherwise zero.
  int known_tail(Reg mask) const;
};

std::string to_string(const KernelIr& kernel);
// One instruction.
std::string to_string(const KernelIr& kernel, Reg reg);

}  // namespace tiercel
