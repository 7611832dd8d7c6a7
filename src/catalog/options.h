// The options of CREATE INDEX ... WITH. They take effect when the index is built or trained.
#pragma once

#include "model/sizing.h"
#include "postgres/server.h"

namespace gpuivfpq {

struct Options {
  // With fewer dimensions, 8-bit codes are short enough for the CPU.
  static constexpr uint32_t kMinFourBitDimensions = 32;

  int32 varlena_header = 0;
  // For these three, 0 means the default.
  int lists = 0;
  int subvectors = 0;
  int bits = 0;
  bool refine = false;
  bool auto_train = true;

  // 4-bit codes are the default where no GPU will search the index. The number of `subvectors` and
  // the room for fine codes are meant for 8 bits, so either option keeps those.
  Shape codes(uint32_t dimensions, bool for_cpu = false) const {
    const bool halves =
        for_cpu && subvectors == 0 && !refine && dimensions >= kMinFourBitDimensions;
    return choose_codes(dimensions, subvectors, bits != 0 ? bits : (halves ? 4 : 8), refine);
  }
};

// These two raise PostgreSQL errors directly. parse_options() is the amoptions callback.
void define_options();
bytea* parse_options(Datum options, bool validate);

Options options_of(Relation index);

// Fails if the options do not suit rows with this dimension and this many filter words. It checks
// nothing if `dimensions` is 0, which means unknown.
void check_options(const Options& options, uint32_t dimensions, uint32_t words);

}  // namespace gpuivfpq
