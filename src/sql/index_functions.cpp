// The SQL functions that take an index: gpuivfpq_info and gpuivfpq_prewarm.
#include "access/callbacks.h"
#include "search/dispatch.h"
#include "sql/result_row.h"

namespace gpuivfpq {
namespace {

// For those who may read at least a column of the table. The locks last as long as the transaction.
Relation open_index(Oid oid) {
  const char* name = get_rel_name(oid);
  if (name == nullptr) {
    ereport(ERROR,
            (errcode(ERRCODE_UNDEFINED_TABLE), errmsg("there is no index with OID %u", oid)));
  }
  if (get_rel_relkind(oid) == RELKIND_PARTITIONED_INDEX) {
    ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("index \"%s\" is partitioned", name),
                    errhint("Name the index of one partition; pg_partition_tree() lists them.")));
  }
  Relation index = nullptr;
  if (const Oid table = IndexGetRelation(oid, true); OidIsValid(table)) {
    if (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
        pg_attribute_aclcheck_all(table, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK) {
      aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(table));
    }
    LockRelationOid(table, AccessShareLock);
    index = index_open(oid, AccessShareLock);
  }
  if (index == nullptr || index->rd_indam->ambuild != build_index) {
    ereport(ERROR,
            (errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("\"%s\" is not a gpuivfpq index", name)));
  }
  const char* problem = nullptr;
  if (RELATION_IS_OTHER_TEMP(index)) problem = "belongs to another connection";
  if (!index->rd_index->indisready) problem = "has not been built";
  if (index->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED && RecoveryInProgress()) {
    problem = "is unlogged, and cannot be read during recovery";
  }
  if (problem != nullptr) {
    ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("index \"%s\" %s", name, problem)));
  }
  return index;
}

template <class Function>
Datum with_index(Oid oid, Function function) {
  Relation index = open_index(oid);
  const Datum result = pg::guard([&] { return function(IndexFile(index)); });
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
  return with_index(PG_GETARG_OID(0), [&](const IndexFile& file) {
    const Meta& meta = file.meta();
    return ResultRow()
        .add(meta.trained())
        .add(file.summarize().rows())
        .add(if_known(meta.dimensions))
        .add(meta.shape.lists)
        .add(meta.shape.subvectors)
        .add(meta.format_version)
        .add(imbalance(file))
        .add(residency(pg::file_name(file.relation())).index_bytes)
        .to_datum(fcinfo);
  });
}

GPUIVFPQ_FUNCTION(gpuivfpq_prewarm) {
  using namespace gpuivfpq;
  return with_index(PG_GETARG_OID(0), [](const IndexFile& file) {
    if (!file.meta().trained()) return Int64GetDatum(0);
    return Int64GetDatum(static_cast<int64>(prewarm({file, file.summarize(), *Model::of(file)})));
  });
}
