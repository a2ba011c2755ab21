// The CUDA graphs of one plan. A graph is replayed only for the very addresses and sizes that it was made with, so
// nothing is copied, and outputs belong to the caller. Allocators hand a steady loop the same few addresses.
#pragma once

#include <list>

#include "runtime/system/cuda_driver.h"

namespace tiercel::cuda {

class Replays {
 public:
  // All that the work depends on.
  using Key = std::vector<int64_t>;

  // Launches the graph for this key, which `make` makes once the key is hot. Returns false if there is none.
  bool launch(const Gpu& gpu, const Key& key, const std::function<Graph()>& make, Stream stream);

 private:
  struct Entry {
    Key key;
    int calls = 0;
    Graph graph;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  bool has_failed_ = false;
};

}  // namespace tiercel::cuda
