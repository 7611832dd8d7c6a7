// The SQL functions that take an index: gpuivfpq_info and gpuivfpq_prewarm.
#include "search/dispatch.h"
#include "sql/open_index.h"
#include "sql/result_row.h"

namespace gpuivfpq {
namespace {

template <class Function>
Datum with_index(Oid oid, Function function) {
  Relation index =
      open_index(oid, "Name the index of one partition; pg_partition_tree() lists them.");
  const Datum result = pg::guard([&] { return function(OpenIndex(index)); });
  index_close(index, NoLock);
  return result;
}

// How many times longer a row's list is, on average, than it would be if all were equal.
std::optional<double> imbalance(const IndexFile& file) {
  const Meta& meta = file.meta();
  double rows = 0;
  double squares = 0;
  for (uint32_t stripe = 0; stripe < meta.stripes; ++stripe) {
    const DirectoryPage directory = file.read_stripe(stripe);
    for (uint32_t list = stripe; list < meta.shape.lists; list += meta.stripes) {
      const ListEntry& entry = directory.entries[list / meta.stripes];
      const auto size = static_cast<double>(entry.rows);
      rows += size;
      squares += size * size;
    }
  }
  return rows > 0 ? std::optional(meta.shape.lists * squares / (rows * rows)) : std::nullopt;
}

std::optional<uint32_t> if_known(uint32_t value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

}  // namespace
}  // namespace gpuivfpq

GPUIVFPQ_FUNCTION(gpuivfpq_info) {
  using namespace gpuivfpq;
  return with_index(PG_GETARG_OID(0), [&](const OpenIndex& index) {
    const IndexFile& file = index.file;
    const Meta& meta = file.meta();
    return ResultRow()
        .add(meta.trained())
        .add(index.summary.rows())
        .add(if_known(meta.dimensions))
        .add(meta.shape.lists)
        .add(meta.shape.codes())
        .add(meta.format_version)
        .add(imbalance(file))
        .add(residency(pg::file_name(file.relation())).index_bytes)
        .add(meta.trained() ? std::optional(meta.shape.bits) : std::nullopt)
        .add(meta.shape.refined != 0)
        .add(meta.shape.rotated != 0)
        .to_datum(fcinfo);
  });
}

GPUIVFPQ_FUNCTION(gpuivfpq_prewarm) {
  using namespace gpuivfpq;
  return with_index(PG_GETARG_OID(0), [](const OpenIndex& index) {
    return Int64GetDatum(index.model ? static_cast<int64>(prewarm(index)) : 0);
  });
}
