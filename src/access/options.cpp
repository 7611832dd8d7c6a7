#include "access/options.h"

#include "access/callbacks.h"
#include "engine/quantizer.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

relopt_kind option_kind;

relopt_parse_elt integer_field(const char* name, size_t offset) {
  relopt_parse_elt field{};
  field.optname = name;
  field.opttype = RELOPT_TYPE_INT;
  field.offset = static_cast<int>(offset);
  return field;
}

}  // namespace

void define_options() {
  option_kind = add_reloption_kind();
  add_int_reloption(option_kind, "lists", "Inverted lists; 0 chooses from the row count", 0, 0,
                    kMaxLists, ShareUpdateExclusiveLock);
  add_int_reloption(option_kind, "subvectors", "Codes per row; 0 chooses from the dimension", 0, 0,
                    kMaxSubvectors, ShareUpdateExclusiveLock);
}

bytea* parse_options(Datum options, bool validate) {
  const relopt_parse_elt fields[] = {integer_field("lists", offsetof(Options, lists)),
                                     integer_field("subvectors", offsetof(Options, subvectors))};
  return static_cast<bytea*>(
      build_reloptions(options, validate, option_kind, sizeof(Options), fields, lengthof(fields)));
}

Options options_of(Relation index) {
  return index->rd_options != nullptr ? *reinterpret_cast<const Options*>(index->rd_options)
                                      : Options{};
}

void check_options(const Options& options, uint32_t dimensions) {
  if (dimensions == 0 || static_cast<uint32_t>(options.subvectors) <= dimensions) return;
  pg::fail(ERRCODE_INVALID_PARAMETER_VALUE,
           format("subvectors is %d, but the vectors have only %u dimensions", options.subvectors,
                  dimensions),
           format("Use at most %u, or leave the option out.", dimensions));
}

}  // namespace gpuivfpq
