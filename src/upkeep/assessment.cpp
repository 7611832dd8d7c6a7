#include "upkeep/assessment.h"

#include "postgres/guard.h"
#include "statistics/statistics.h"
#include "storage/training_reason.h"
#include "table/row_fetcher.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace gpuivfpq {

const char* assess(Relation table, Relation index) {
  RowFetcher rows(table, index);
  pg::call([&] { rows.open(); });
  const IsLive is_live = [&](RowId id) {
    pg::poll();
    return pg::call([&] { return rows.fetch(id, GetActiveSnapshot()); });
  };
  const char* reason =
      reason_to_train(IndexFile(index), read_counts(RelationGetRelid(index)).excess_reads, is_live);
  pg::call([&] { rows.close(); });
  return reason;
}

}  // namespace gpuivfpq
