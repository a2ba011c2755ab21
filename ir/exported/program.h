// What a file holds: a graph, and for an exported program, its weights and what it may be called with.
#pragma once

#include <optional>

#include "ir/graph/graph.h"
#include "ir/support/file_bytes.h"

namespace tiercel {

// A size, or an int, that may differ from call to call.
struct FreeSize {
  std::string name;
  int64_t least = 0, most = INT64_MAX, example = 0;
};

// `offset`, or `scale` times a free size plus `offset`.
struct Extent {
  int64_t offset = 0, scale = 0;
  int free_size = -1;
};

// One input or output.
struct Port {
  enum class Kind : uint8_t { Any, Tensor, Number };

  std::string name;
  Kind kind = Kind::Any;
  DType dtype = DType::Float32;  // a Number's is bool, int64 or float64
  std::vector<Extent> extents;   // a Tensor's sizes, or an int's value
  // The program copies a result to it at the end, which is right only if no other input shares its memory.
  bool is_written_back = false;
};

// How ports are nested in arguments and results. Its leaves are the ports, in order.
struct Tree {
  enum class Kind : uint8_t { Leaf, Constant, Tuple, List, Dict };

  Kind kind = Kind::Leaf;
  Literal constant;
  std::string type;           // Python's
  std::vector<Literal> keys;  // a Dict's, or the fields of a named Tuple
  std::vector<Tree> children;

  // A child's key, or its place.
  std::string label(size_t child) const;
};

struct Storage {
  Bytes bytes;
  DType dtype;
};

// A parameter, a buffer or a constant. Tied ones have one storage.
struct Weight {
  size_t storage;
  std::vector<int64_t> sizes, strides;
  int64_t offset;
};

struct Program {
  Graph graph;  // its parameters are the inputs, and then the weights
  std::vector<Port> inputs;
  std::vector<FreeSize> free_sizes;
  Tree arguments;         // a Dict, by name
  size_t positional = 0;  // how many of those may be given by position

  // The rest is for an exported program, whose inputs must be as the ports say. Its graph returns a tuple of the
  // outputs.
  bool is_exported = false;
  std::vector<Port> outputs;
  Tree result;
  std::vector<Storage> storages;
  std::vector<Weight> weights;
  std::vector<std::string> warnings;
  // The graph for a caller who has the CPU's autocast on, with this dtype. It has the same parameters.
  std::function<Graph(DType)> graph_under_autocast;
};

// A .pt2 file or the text form, by its contents. Raises a FileError, or for the text form, a syntax error.
Program read_program(const InputFile& file);

// Whether the file is meant to be an exported program.
bool is_archive(const InputFile& file);

// From UTF-8, or from UTF-16 with a byte order mark.
std::string decode_text(const InputFile& file);

// Its annotations describe the inputs.
Program program_of(Graph graph);

// As in "float32[s0, 3]".
std::string to_string(const Port& port, const std::vector<FreeSize>& free_sizes);

}  // namespace tiercel
