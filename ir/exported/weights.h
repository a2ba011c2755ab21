// An exported program's parameters, buffers and constants.
#pragma once

#include "ir/exported/archive.h"
#include "ir/exported/program.h"
#include "ir/exported/schema.h"

namespace tiercel::exported {

class WeightReader {
 public:
  WeightReader(const Archive& archive, const std::string& model, Program& program);

  // Adds it to the program, with its storage if that is new. One of a dtype that Tiercel lacks is added as bytes, with
  // a last dimension for those of each element.
  void add(const std::string& name);

 private:
  const Archive& archive_;
  Program& program_;
  std::map<std::string, Json> configs_;   // by folder
  std::map<std::string, Bytes> members_;  // weights of two dtypes may share one
  std::map<std::pair<std::string, DType>, size_t> storages_;
};

}  // namespace tiercel::exported
