#include "catalog/options.h"

#include "engine/quantizer.h"
#include "postgres/guard.h"
#include "storage/format.h"

namespace gpuivfpq {
namespace {

relopt_kind option_kind;

relopt_parse_elt field_of(const char* name, relopt_type type, size_t offset) {
  relopt_parse_elt field{};
  field.optname = name;
  field.opttype = type;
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
  static relopt_enum_elt_def bits[] = {{"auto", 0}, {"4", 4}, {"8", 8}, {}};
  add_enum_reloption(option_kind, "bits", "Bits per code; auto chooses from the hardware", bits, 0,
                     "Valid values are auto, 4 and 8.", ShareUpdateExclusiveLock);
  add_bool_reloption(option_kind, "refine", "Also keep a fine code per row, for gpuivfpq_search",
                     false, ShareUpdateExclusiveLock);
  add_bool_reloption(option_kind, "auto_train", "Train again as the table grows or drifts", true,
                     ShareUpdateExclusiveLock);
}

bytea* parse_options(Datum options, bool validate) {
  const relopt_parse_elt fields[] = {
      field_of("lists", RELOPT_TYPE_INT, offsetof(Options, lists)),
      field_of("subvectors", RELOPT_TYPE_INT, offsetof(Options, subvectors)),
      field_of("bits", RELOPT_TYPE_ENUM, offsetof(Options, bits)),
      field_of("refine", RELOPT_TYPE_BOOL, offsetof(Options, refine)),
      field_of("auto_train", RELOPT_TYPE_BOOL, offsetof(Options, auto_train))};
  return static_cast<bytea*>(
      build_reloptions(options, validate, option_kind, sizeof(Options), fields, lengthof(fields)));
}

Options options_of(Relation index) {
  return index->rd_options != nullptr ? *reinterpret_cast<const Options*>(index->rd_options)
                                      : Options{};
}

void check_options(const Options& options, uint32_t dimensions, uint32_t words) {
  if (dimensions == 0) return;
  if (static_cast<uint32_t>(options.subvectors) > dimensions) {
    pg::fail(ERRCODE_INVALID_PARAMETER_VALUE,
             format("subvectors is %d, but the vectors have only %u dimensions", options.subvectors,
                    dimensions),
             format("Use at most %u, or leave the option out.", dimensions));
  }
  const RowLayout layout(DataPage::kBytes, options.codes(dimensions), true, words);
  if (layout.capacity() == 0) {
    pg::fail(ERRCODE_PROGRAM_LIMIT_EXCEEDED,
             format("with refine, a row of %u dimensions takes %zu bytes, and a page holds %zu",
                    dimensions, layout.row_bytes(), DataPage::kBytes - layout.bytes()),
             "Turn refine off.");
  }
}

}  // namespace gpuivfpq
