// Decides which neighbouring nodes share a nest. They must agree on rows: axes along which each reads only the element
// of the others that has its own coordinates.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ir/trace/trace.h"

namespace tiercel {

class FusionGroup {
 public:
  struct Member {
    int id;
    std::map<int, int> dims;  // its dimension along each row axis. An axis is named by the first member's dimension

    bool is_row_dim(int dim) const;
  };

  FusionGroup(const Trace& trace, int first);

  // Adds a node if that is both right and likely to be faster.
  bool try_add(int id);
  const std::vector<Member>& members() const { return members_; }

 private:
  const Member* find(int id) const;
  std::optional<Member> align(int id) const;
  std::optional<Member> align_with_sibling(int id) const;
  bool is_worthwhile(const std::vector<Member>& members) const;

  const Trace& trace_;
  std::vector<Member> members_;
  std::set<int> operands_;  // the nodes that the members read
};

}  // namespace tiercel
