// What the names in the text form mean.
#pragma once

#include "ir/graph/graph.h"
#include "ir/text/lexer.h"

namespace tiercel {

std::optional<Literal> constant_named(const std::string& name);
bool is_python_keyword(std::string_view name);
// Whether it is a keyword, a constant or a namespace, which no variable may be named.
bool is_reserved(const std::string& name);
bool names_an_op(const std::string& name);

// Whether a list display among the call's arguments can be a tuple, because the op neither keeps nor changes it.
bool takes_lists_as_tuples(const std::string& name, bool is_method);
// The op that a call of `call.name` means. A method's receiver is the first argument.
Node resolve_call(const Token& token, Node call, bool is_method);

}  // namespace tiercel
