// The aminsert callback.
#include <vector>

#include "access/callbacks.h"
#include "build/reset.h"
#include "catalog/filter_columns.h"
#include "catalog/vector_column.h"
#include "client/row_encoder.h"
#include "postgres/row_id.h"
#include "storage/changes.h"
#include "storage/generations.h"
#include "training_queue/requests.h"

namespace gpuivfpq {
namespace {

// `row` has its id and its filter words already.
void insert_vector(const IndexFile& file, std::span<const float> vector, Entry row) {
  const Meta& meta = file.meta();
  if (!meta.trained()) return insert_row(file, meta.codeless_list(RowKind::kUncoded), row);

  const std::shared_ptr<Model> model = Model::of(file);
  std::vector<float> components(meta.shape.padded());
  const Prepared prepared = model->profile().space.prepare(vector, components.data());
  if (prepared.kind != RowKind::kCoded) {
    return insert_row(file, meta.codeless_list(prepared.kind), row);
  }
  std::vector<uint8_t> codes(meta.shape.code_bytes());
  const Encoding encoding = encode_row(file, *model, components, codes.data());
  row.term = encoding.term;
  row.error = encoding.error;
  row.original_norm = prepared.original_norm;
  row.codes = codes.data();
  insert_row(file, encoding.list, row);
}

// Inserts a row whose vector is empty for NULL. If the index has another dimension, it returns that
// dimension instead.
std::optional<uint32_t> try_insert(Relation index, std::span<const float> vector, const Entry& row,
                                   uint32_t words) {
  const GenerationLock lock(index, ShareLock);
  const IndexFile file(index);
  file.require_words(words);
  if (vector.empty()) {
    insert_row(file, file.meta().codeless_list(RowKind::kNull), row);
    return std::nullopt;
  }
  uint32_t dimensions = file.meta().dimensions;
  if (dimensions == 0) dimensions = set_dimensions_once(file, vector.size());
  if (dimensions != vector.size()) return dimensions;
  insert_vector(file, vector, row);
  return std::nullopt;
}

}  // namespace

bool insert_tuple(Relation index, Datum* values, bool* nulls, ItemPointer tid, Relation table,
                  IndexUniqueCheck /*unique*/, bool /*unchanged*/, IndexInfo* /*info*/) {
  pg::guard([&] {
    note_index_use(index);
    FilterColumns filters(index);
    VectorColumn column(index);
    const Entry row{.id = to_row_id(tid), .words = filters.read(values, nulls).data()};
    const auto vector = nulls[0] ? std::span<const float>() : column.read(values[0]);
    // If another insert resets the index first, its row is alive, and may have this dimension.
    for (bool may_reset = column.declared_dimensions() == 0;
         const auto other = try_insert(index, vector, row, filters.words());) {
      if (!may_reset) column.require_dimensions(vector, *other);
      may_reset = reset_if_no_vector_lives(table, index);
    }
  });
  return false;
}

}  // namespace gpuivfpq
