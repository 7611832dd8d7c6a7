// aminsert.
#include <vector>

#include "access/callbacks.h"
#include "access/column.h"
#include "access/options.h"
#include "postgres/row_id.h"
#include "search/dispatch.h"
#include "storage/changes.h"

namespace gpuivfpq {
namespace {

void insert_vector(const IndexFile& file, Datum value, RowId id) {
  const Meta& meta = file.meta();
  Column column(file.relation());
  const std::span<const float> vector = column.read(value);
  if (meta.dimensions == 0) check_options(options_of(file.relation()), vector.size());
  column.require_dimensions(
      vector, meta.dimensions != 0 ? meta.dimensions : fix_dimensions(file, vector.size()));
  if (!meta.trained()) return insert_row(file, meta.plain_list(RowKind::kUncoded), {.id = id});

  const std::shared_ptr<Model> model = Model::of(file);
  std::vector<float> row(meta.shape.padded());
  const Prepared prepared = model->profile().space.prepare(vector, row.data());
  if (prepared.kind != RowKind::kCoded) {
    return insert_row(file, meta.plain_list(prepared.kind), {.id = id});
  }
  std::vector<uint8_t> codes(meta.shape.code_bytes());
  const Encoding encoding = encode_row(file, *model, row, codes.data());
  insert_row(file, encoding.list,
             {id, encoding.term, encoding.error, prepared.length, codes.data()});
}

}  // namespace

bool insert_tuple(Relation index, Datum* values, bool* nulls, ItemPointer tid, Relation /*table*/,
                  IndexUniqueCheck /*unique*/, bool /*unchanged*/, IndexInfo* /*info*/) {
  pg::guard([&] {
    const IndexFile file(index);
    if (nulls[0]) {
      insert_row(file, file.meta().plain_list(RowKind::kNull), {.id = to_row_id(tid)});
    } else {
      insert_vector(file, values[0], to_row_id(tid));
    }
  });
  return false;
}

}  // namespace gpuivfpq
