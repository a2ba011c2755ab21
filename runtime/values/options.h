#pragma once

#include <map>
#include <optional>
#include <set>

#include "ir/scalar/dtype.h"
#include "jit/policy.h"
#include "runtime/events/events.h"
#include "runtime/values/host.h"

namespace tiercel {

struct Options {
  // The tier of every call after a variant's first. With none, a variant climbs as far as its use repays.
  std::optional<Tier> tier;
  // Whether a variant is compiled for its first call too, since the program has run before by other means.
  bool skips_interpreter = false;
  // Whether the host may run the ops that Tiercel lacks, and on a GPU, those that it has libraries for.
  bool fallback = true;
  // If it is a GPU, every tensor is there, whichever device the program names.
  Device device;
  // Whether cuBLAS and cuDNN may round float32 operands to 10 bits.
  bool allows_tf32 = false;
  // The dtype of float results that no operand decides.
  DType default_float = DType::Float32;
  // Per segment. Past this, a call that no variant fits is recorded and interpreted on its own, until one is evicted.
  int max_variants = policy::kMaxVariants;
  // The parameters whose contents change only in ways that the host's Watch sees.
  std::set<int> frozen;
  // Whether a Model fills that in with the weights that its program leaves alone. Nobody else can write to them.
  bool freezes_weights = true;

  struct Region {
    std::optional<Tier> tier;
    std::optional<int> max_variants;
  };
  // By name. A region with no entry has its caller's options.
  std::map<std::string, Region> regions;

  // Makes the calls that name a function and have no callee.
  std::function<Value(const Node& call, Value::List args, Host::Keywords kwargs)> call_by_name;
  // It emits no events, being a front end's own scaffolding.
  bool is_silent = false;

  // Whether the host's own kernels are a GPU's first tier, and its libraries.
  bool leans_on(const Host& host) const { return fallback && host.has_ops(); }
};

}  // namespace tiercel
