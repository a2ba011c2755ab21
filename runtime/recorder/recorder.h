// The recorder. It follows a graph from some node for as long as it can without data. That stretch is a segment.
#pragma once

#include "ir/graph/flow.h"
#include "runtime/recorder/recording.h"

namespace tiercel {

// A call's frame has the graph's registers and then this one. It holds the numbers that the next op has asked for.
inline int answers_register(const Graph& graph) { return graph.register_count(); }

// Whether the recorder can take a node on at all.
bool is_recordable(const Node& node);

// Why the host runs a node that is not.
constexpr const char* kMissingOp = "Tiercel does not have this op";

// With no `lessons`, each op that the host runs ends the segment.
Recording record(const Graph& graph, const Flow& flow, const Setting& setting, int start, std::span<const Value> frame,
                 History& history, Host& host = default_host(), Lessons* lessons = nullptr);

}  // namespace tiercel
