#include "ir/ops/restored_writes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/ops/op.h"
#include "ir/ops/op_nodes.h"

namespace tiercel {
namespace {

using Operands = std::vector<Operand>;

constexpr std::string_view kWriteBack = "tiercel.write_back.default", kClone = "aten.clone.default";

// How to read and to put back the elements that an op reaches through its arguments after the first.
struct Indexing {
  int arguments;
  std::string_view read, restore;
};

constexpr Indexing kByIndices{1, "aten.index.Tensor", "aten.index_put_.default"},
    kAlongDimension{2, "aten.index_select.default", "aten.index_copy_.default"},
    kByElement{2, "aten.gather.default", "aten.scatter_.src"}, kUnreadable{};

// For an op that changes a copy, and has a form that works in place.
const Indexing* indexing_for(std::string_view stem) {
  static const std::map<std::string_view, Indexing> kUpdates = {
      {"index_put", kByIndices},         {"index_copy", kAlongDimension}, {"index_add", kAlongDimension},
      {"index_reduce", kAlongDimension}, {"scatter", kByElement},         {"scatter_add", kByElement},
      {"scatter_reduce", kByElement},    {"index_fill", kUnreadable},     {"put", kUnreadable}};
  const auto found = kUpdates.find(stem);
  return found == kUpdates.end() ? nullptr : &found->second;
}

// The view that an op replaces, or nothing. Its arguments after the second are the view's.
std::string_view replaced_view(std::string_view op) {
  if (op == "aten.slice_scatter.default") return "aten.slice.Tensor";
  if (op == "aten.select_scatter.default") return "aten.select.int";
  return op == "aten.diagonal_scatter.default" ? "aten.diagonal.default" : "";
}

// Each gives all of its operand's elements, once each.
constexpr std::array kSynonyms = {"alias", "clone", "detach"}, kReshapes = {"reshape", "squeeze", "unsqueeze"},
                     kPermutations = {"permute", "t", "transpose"};

// Each gives the same memory, or the same number, whenever it is given the same.
constexpr std::array kRepeatable = {"alias",   "diagonal", "permute", "select",    "slice",
                                    "squeeze", "sym_size", "t",       "transpose", "unsqueeze"};

bool is_among(std::string_view stem, std::span<const char* const> stems) { return std::ranges::count(stems, stem) > 0; }

std::string_view stem_of(const Node& node) {
  const std::string_view name = node.name;
  return node.op && name.starts_with("aten.") ? name.substr(5, name.rfind('.') - 5) : "";
}

bool shows_all(const Node& node) {
  const std::string_view stem = stem_of(node);
  return is_among(stem, kSynonyms) || is_among(stem, kReshapes) || is_among(stem, kPermutations);
}

// One for each formal.
Operands arguments_of(const Node& node) {
  Operands all;
  for (const Operand* operand : node.op->schema.bind(node)) all.push_back(*operand);
  return all;
}

int register_in(const Operand& operand) {
  const auto* reg = std::get_if<Register>(&operand.value);
  return reg ? reg->id : -1;
}

std::optional<int64_t> integer_in(const Operand& operand) {
  const auto* integer = std::get_if<int64_t>(std::get_if<Literal>(&operand.value));
  return integer ? std::optional(*integer) : std::nullopt;
}

// A view's signature has a mark, as in "Tensor(a) self". Some ops return their operand without one.
bool may_alias_operands(const Node& node) {
  const std::string_view stem = stem_of(node);
  if (stem.starts_with("sym_")) return false;
  return stem.empty() || node.op->is_composite || std::ranges::count(node.op->signature, '(') > 1 ||
         stem.ends_with("dropout") || stem == "type_as" || stem.starts_with("_unsafe") || stem.starts_with("unsafe");
}

class Restorer {
 public:
  explicit Restorer(Graph& graph)
      : graph_(graph), makers_(graph.register_count(), kNone), users_(graph.register_count()) {
    int depth = 0;
    for (int place = 0; const Node& node : graph.nodes) {
      depth += (node.kind == Node::Kind::If || node.kind == Node::Kind::Loop) - (node.kind == Node::Kind::End);
      if (node.kind == Node::Kind::Op) {
        const bool is_once = depth == 0 && makers_[node.result] == kNone && node.result >= std::ssize(graph.parameters);
        makers_[node.result] = is_once ? place : kSeveral;
      }
      ++place;
    }
    for (int place = 0; Node & node : graph.nodes) {
      if (std::optional<Node> scatter = as_select_scatter(node))
        choices_.emplace(place, std::exchange(node, *std::move(scatter)));
      for_each_register(node, [&](int id) { users_[id].push_back(place); });
      ++place;
    }
  }

  std::set<int> run(const std::set<int>& logged) && {
    std::set<int> restored;
    for (int place = 0; place < std::ssize(graph_.nodes); ++place) {
      const Node& node = graph_.nodes[place];
      if (node.name != "aten.copy_.default" || !node.op || makers_[node.result] != place) continue;
      const Operands args = arguments_of(node);
      const int parameter = register_in(args[0]);
      if (parameter < 0 || parameter >= std::ssize(graph_.parameters) || makers_[parameter] != kNone) continue;
      Chain chain{parameter, place};
      if (!follow(register_in(args[1]), parameter, chain) || chain.writes.empty() || !is_safe(chain)) continue;
      const auto is_readable = [&](int write) { return !indexing_of(write) || indexing_of(write)->arguments > 0; };
      const bool logs =
          logged.contains(parameter) && !chain.is_permuted && std::ranges::all_of(chain.writes, is_readable);
      rewrite(chain, args[1], logs);
      if (logs) restored.insert(parameter);
    }
    rebuild(!logged.empty());
    return restored;
  }

 private:
  static constexpr int kNone = -1, kSeveral = -2, kLongestChain = 1024, kDeepestView = 8;

  // The nodes that lead from a parameter to its new value.
  struct Chain {
    int parameter, copy_back;
    std::set<int> links, writes;  // the second are some of the first
    std::set<int> nested;         // writes whose source is their own view, already written
    bool has_whole_views = false;
    bool is_permuted = false;  // so that copying back may move every element
  };

  const Node* maker_of(int id) const { return id >= 0 && makers_[id] >= 0 ? &graph_.nodes[makers_[id]] : nullptr; }

  // Each write through a view takes that view afresh. A reshape may copy, so two of those are never the same.
  bool are_same(const Operand& a, const Operand& b, int depth = 0) const {
    if (a.value.index() != b.value.index()) return false;
    if (const auto* literal = std::get_if<Literal>(&a.value)) return identical(*literal, std::get<Literal>(b.value));
    if (const auto* items = std::get_if<Operands>(&a.value))
      return std::ranges::equal(*items, std::get<Operands>(b.value),
                                [&](const Operand& x, const Operand& y) { return are_same(x, y, depth); });
    if (register_in(a) == register_in(b)) return true;
    const Node *first = maker_of(register_in(a)), *second = maker_of(register_in(b));
    if (!first || !second || first->op != second->op || depth == kDeepestView) return false;
    return is_among(stem_of(*first), kRepeatable) &&
           are_same({arguments_of(*first)}, {arguments_of(*second)}, depth + 1);
  }

  // The arguments of the node that makes an operand, if it is this op. Otherwise none.
  Operands made_by(std::string_view op, const Operands& args, size_t place) const {
    const Node* node = place < args.size() ? maker_of(register_in(args[place])) : nullptr;
    return node && node->op && node->name == op ? arguments_of(*node) : Operands();
  }

  // Decomposing writes one as `where(arange(size).view(1, -1, 1) == index, source.unsqueeze(dim).expand(sizes), x)`.
  std::optional<Node> as_select_scatter(const Node& node) const {
    if (!node.op || node.name != "aten.where.self") return std::nullopt;
    const Operands choice = arguments_of(node), test = made_by("aten.eq.Scalar", choice, 0);
    const Operands shaped = made_by("aten.reshape.default", test, 0),
                   range = made_by("aten.arange.start_step", shaped, 0);
    const Operands source = made_by("aten.unsqueeze.default", made_by("aten.expand.default", choice, 1), 0);
    if (range.empty() || source.empty() || integer_in(range[0]) != 0 || integer_in(range[2]) != 1) return std::nullopt;
    const std::optional<int64_t> index = integer_in(test[1]), dim = integer_in(source[1]);
    const auto* sizes = std::get_if<Operands>(&shaped[1].value);
    if (!sizes || index < 0 || index >= integer_in(range[1]) || dim < 0 || dim >= std::ssize(*sizes))
      return std::nullopt;
    for (int64_t each = 0; each < std::ssize(*sizes); ++each) {
      if (integer_in((*sizes)[each]) != (each == dim ? -1 : 1)) return std::nullopt;
    }
    Node scatter = node;
    scatter.op = find_op(scatter.name = "aten.select_scatter.default");
    scatter.args = {choice[2], source[0], source[1], test[1]};
    scatter.kwargs.clear();
    return scatter;
  }

  const Indexing* indexing_of(int place) const { return indexing_for(stem_of(graph_.nodes[place])); }

  // The operand that a node changes a copy of, or shows all of. Otherwise -1.
  int predecessor_of(int id) const {
    const Node* node = maker_of(id);
    if (!node || !node->op) return -1;
    const bool is_link = indexing_for(stem_of(*node)) || !replaced_view(node->name).empty() || shows_all(*node);
    return is_link ? register_in(arguments_of(*node).front()) : -1;
  }

  // Whether `id` is `root` after some links. If so, it adds those to the chain.
  bool follow(int id, int root, Chain& chain) const {
    std::vector<int> path;
    for (; id != root; id = predecessor_of(id)) {
      if (id < 0 || path.size() + chain.links.size() > kLongestChain) return false;
      path.push_back(id);
    }
    for (const int each : path) {
      const int place = makers_[each];
      const Node& node = graph_.nodes[place];
      chain.links.insert(place);
      if (shows_all(node)) {
        chain.has_whole_views = chain.has_whole_views || !is_among(stem_of(node), kSynonyms);
        chain.is_permuted = chain.is_permuted || is_among(stem_of(node), kPermutations);
        continue;
      }
      chain.writes.insert(place);
      if (!replaced_view(node.name).empty()) follow_source(place, chain);
    }
    return true;
  }

  // As in `x[layer][rows] = y`, what replaces a view may be a changed copy of that very view.
  void follow_source(int place, Chain& chain) const {
    const Node& node = graph_.nodes[place];
    Operands wanted = arguments_of(node);
    const int source = register_in(wanted[1]);
    wanted.erase(wanted.begin() + 1);
    int root = source;
    for (int length = 0; predecessor_of(root) >= 0 && length < kLongestChain; ++length) root = predecessor_of(root);
    const Node* view = maker_of(root);
    if (!view || !view->op || view->name != replaced_view(node.name) || !are_same({arguments_of(*view)}, {wanted}))
      return;
    const bool had_whole_views = std::exchange(chain.has_whole_views, false);
    if (follow(source, root, chain)) {
      chain.links.insert(makers_[root]);
      if (!chain.has_whole_views) chain.nested.insert(place);
    }
    chain.has_whole_views = had_whole_views;
  }

  // The registers that may share the parameter's memory once the chain works in place, each with the last write that it
  // is meant to show, or -1.
  std::map<int, int> aliases_of(const Chain& chain) const {
    std::map<int, int> aliases = {{chain.parameter, -1}};
    for (std::vector<int> open = {chain.parameter}; !open.empty();) {
      const int id = open.back();
      open.pop_back();
      for (const int place : users_[id]) {
        const Node& node = graph_.nodes[place];
        if (node.kind != Node::Kind::Op || !(chain.links.contains(place) || may_alias_operands(node))) continue;
        if (!chain.links.contains(place) && node.name.starts_with("aten.copy_.") && place != chain.copy_back &&
            register_in(node.args.front()) != id)
          continue;
        const int shown = chain.writes.contains(place) ? place
                          : place == chain.copy_back   ? *chain.writes.rbegin()
                                                       : aliases[id];
        const auto [entry, is_new] = aliases.try_emplace(node.result, shown);
        if (is_new || shown < entry->second) entry->second = shown, open.push_back(node.result);
      }
    }
    return aliases;
  }

  // Whether nothing needs contents that a write has by then replaced, or writes to them too, or looks at their strides.
  bool is_safe(const Chain& chain) const {
    const std::map<int, int> aliases = aliases_of(chain);
    for (const auto& [id, shown] : aliases) {
      const auto next_write = chain.writes.upper_bound(shown);
      const int last_chance = next_write == chain.writes.end() ? INT32_MAX : *next_write;
      if (makers_[id] == kSeveral || (id != chain.parameter && last_chance != INT32_MAX && is_returned(id)))
        return false;
      for (const int place : users_[id]) {
        const Node& node = graph_.nodes[place];
        if (place == chain.copy_back || stem_of(node).starts_with("sym_size")) continue;
        if (chain.links.contains(place) ? !is_sound_link(place, id, last_chance, chain)
                                        : place > last_chance || is_intrusive(node, id))
          return false;
      }
    }
    return true;
  }

  // An op that works in place must not read its destination through its other arguments.
  bool is_sound_link(int place, int id, int last_chance, const Chain& chain) const {
    const Node& node = graph_.nodes[place];
    const Operands args = arguments_of(node);
    int uses = 0;
    for_each_register(node, [&](int read) { uses += read == id; });
    if (register_in(args[0]) == id && uses == 1) return true;
    return !replaced_view(node.name).empty() && (place <= last_chance || chain.nested.contains(place));
  }

  static bool is_intrusive(const Node& node, int id) {
    if (node.kind != Node::Kind::Op || node.callee || node.name.find("stride") != std::string::npos) return true;
    if (!node.op) return node.name.find("_.") != std::string::npos || !node.name.starts_with("aten.");
    const Operands args = arguments_of(node);
    bool writes = false;
    for (size_t i = 0; i < args.size(); ++i) {
      const Formal& formal = node.op->schema.formals[i];
      if (formal.written || formal.name.starts_with("running_"))
        for_each_register(args[i], [&](int each) { writes = writes || each == id; });
    }
    return writes;
  }

  bool is_returned(int id) const {
    bool found = false;
    for_each_register(graph_.result, [&](int each) { found = found || each == id; });
    return found;
  }

  void rewrite(const Chain& chain, const Operand& new_value, bool logs) {
    for (const auto& [id, shown] : aliases_of(chain)) {
      if (shown >= 0 && id != graph_.nodes[chain.copy_back].result) copied_if_returned_.insert(id);
    }
    for (const int place : chain.links) {
      const Node& node = graph_.nodes[place];
      if (stem_of(node) == "clone") emit(place, kAssign, {arguments_of(node).front()}, node.result);
    }
    for (const int place : chain.writes) {
      const Node& node = graph_.nodes[place];
      Operands args = arguments_of(node);
      Operands undoing = {{Literal(int64_t{chain.parameter})}};
      if (const Indexing* indexing = indexing_of(place)) {
        if (logs) {
          const Operands located(args.begin(), args.begin() + 1 + indexing->arguments);
          undoing.insert(undoing.end(), {Operand{Literal(std::string(indexing->restore))}, args[0]});
          for (const Operand& each : std::span(located).subspan(1))
            undoing.push_back(snapshot(place, each, &each == &located.back()));
          undoing.push_back(emit(place, indexing->read, located));
        }
        Node in_place = node;
        in_place.op = find_op(in_place.name.insert(in_place.name.rfind('.'), "_"));
        replacements_[place].push_back(std::move(in_place));
      } else {
        if (!chain.nested.contains(place)) {
          if (const auto found = choices_.find(place); found != choices_.end()) {
            // A `where` broadcasts, so its dimensions count from the end.
            const Operands choice = arguments_of(found->second);
            const Operands shaped = made_by("aten.reshape.default", made_by("aten.eq.Scalar", choice, 0), 0);
            args[2] = {Literal(*integer_in(args[2]) - std::ssize(std::get<Operands>(shaped[1].value)))};
            args[1] = emit(place, "aten.select.int", {choice[1], args[2], args[3]});
          }
          Operands viewing = args;
          viewing.erase(viewing.begin() + 1);
          const Operand view = emit(place, replaced_view(node.name), viewing);
          if (logs)
            undoing.insert(undoing.end(),
                           {Operand{Literal(std::string("aten.copy_.default"))}, view, emit(place, kClone, {view})});
          emit(place, kWriteBack, {view, args[1]});
        }
        emit(place, kAssign, {args[0]}, node.result);
      }
      if (undoing.size() > 1) log_.push_back({std::move(undoing)});
    }
    // Even with nothing to copy, it shows that the parameter is written.
    const Operand parameter{Register{chain.parameter}};
    emit(chain.copy_back, kWriteBack, {parameter, chain.has_whole_views ? new_value : parameter},
         graph_.nodes[chain.copy_back].result);
  }

  // Indices may be the caller's, and change later.
  Operand snapshot(int place, const Operand& operand, bool is_index) {
    if (!is_index || std::holds_alternative<Literal>(operand.value)) return operand;
    if (register_in(operand) >= 0) return emit(place, kClone, {operand});
    Operands items;
    for (const Operand& item : std::get<Operands>(operand.value)) items.push_back(snapshot(place, item, true));
    return {std::move(items)};
  }

  // Adds to the nodes that take one's place.
  Operand emit(int place, std::string_view op, Operands args, int result = -1) {
    const Node& replaced = graph_.nodes[place];
    Node node{.name = std::string(op),
              .args = std::move(args),
              .op = find_op(op),
              .result = result < 0 ? graph_.add_local().id : result,
              .source = replaced.source,
              .module = replaced.module};
    return {Register{replacements_[place].emplace_back(std::move(node)).result}};
  }

  void rebuild(bool has_log) {
    std::vector<Node> old = std::exchange(graph_.nodes, {});
    for (auto& [place, choice] : choices_) old[place] = std::move(choice);
    for (int place = 0; place < std::ssize(old); ++place) {
      auto replaced = replacements_.extract(place);
      if (replaced) std::ranges::move(replaced.mapped(), std::back_inserter(graph_.nodes));
      if (!replaced) graph_.nodes.push_back(std::move(old[place]));
    }
    Operands& results = std::get<Operands>(graph_.result.value);
    // A result must not change with the parameter.
    for (Operand& result : results) {
      if (copied_if_returned_.contains(register_in(result)))
        result = {add_op(graph_, {"tiercel.own_copy.default", {result}})};
    }
    if (has_log) results.push_back({std::move(log_)});
  }

  Graph& graph_;
  std::vector<int> makers_;              // by register
  std::vector<std::vector<int>> users_;  // by register
  std::map<int, Node> choices_;  // each `where` that stands for a `select_scatter`, and has been set aside for one
  std::map<int, std::vector<Node>> replacements_;
  std::set<int> copied_if_returned_;
  Operands log_;
};

}  // namespace

std::set<int> restore_writes(Graph& graph, const std::set<int>& logged) { return Restorer(graph).run(logged); }

}  // namespace tiercel
