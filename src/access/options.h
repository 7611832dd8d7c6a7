// The options of CREATE INDEX ... WITH. They take effect when the index is built.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

// 0 is the default, which model/sizing.h chooses.
struct Options {
  int32 varlena_header;
  int lists;
  int subvectors;
};

// Raises PostgreSQL errors directly.
void define_options();

Options options_of(Relation index);

// Does nothing while the dimension is 0, for unknown.
void check_options(const Options& options, uint32_t dimensions);

}  // namespace gpuivfpq
