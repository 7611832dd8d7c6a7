// The SQL functions that take an index: gpuivfpq_info and gpuivfpq_prewarm.
#include "client/residency.h"
#include "sql/index_argument.h"
#include "sql/result_row.h"
#include "storage/health.h"

namespace gpuivfpq {
namespace {

template <class Function>
Datum with_index(Oid oid, Function function) {
  Relation index = open_index(oid);
  const Datum result =
      pg::guard([&] { return retry_if_replaced([&] { return function(OpenIndex(index)); }); });
  index_close(index, NoLock);
  return result;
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
    const Health health(file);
    return ResultRow()
        .add(meta.trained())
        .add(index.summary.rows())
        .add(if_known(meta.dimensions))
        .add(meta.shape.lists)
        .add(meta.shape.codes())
        .add(meta.format_version)
        .add(health.imbalance())
        .add(residency(pg::file_name(file.relation())).index_bytes)
        .add(meta.trained() ? std::optional(meta.shape.bits) : std::nullopt)
        .add(meta.shape.refined != 0)
        .add(meta.shape.rotated != 0)
        .add(health.drift())
        .add(meta.trained_rows)
        .to_datum(fcinfo);
  });
}

GPUIVFPQ_FUNCTION(gpuivfpq_prewarm) {
  using namespace gpuivfpq;
  return with_index(PG_GETARG_OID(0), [](const OpenIndex& index) {
    return Int64GetDatum(index.model ? static_cast<int64>(prewarm(index)) : 0);
  });
}
