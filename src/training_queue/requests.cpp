#include "training_queue/requests.h"

#include "catalog/options.h"
#include "statistics/statistics.h"
#include "storage/training_reason.h"
#include "training_queue/jobs.h"

namespace gpuivfpq {
namespace {

constexpr TimestampTz kResumeInterval = 10 * USECS_PER_SEC;

void request(Relation index) {
  add_job({MyDatabaseId, index->rd_index->indrelid, RelationGetRelid(index)});
}

}  // namespace

bool may_auto_train(Relation index) {
  return options_of(index).auto_train && index->rd_index->indisvalid &&
         !RelationUsesLocalBuffers(index) && IsUnderPostmaster && !IsBinaryUpgrade &&
         !RecoveryInProgress();
}

void consider_training(Relation index) {
  if (!may_auto_train(index)) return;
  const uint64_t outliers_read = read_counts(RelationGetRelid(index)).outliers_read;
  if (reason_to_train(IndexFile(index), outliers_read) != nullptr) request(index);
}

void resume_training(Relation index) {
  static Oid last_index = InvalidOid;
  static TimestampTz last_time = 0;
  const TimestampTz time = GetCurrentStatementStartTimestamp();
  if ((RelationGetRelid(index) == last_index && time < last_time + kResumeInterval) ||
      !may_auto_train(index))
    return;
  last_index = RelationGetRelid(index);
  last_time = time;
  request(index);
}

}  // namespace gpuivfpq
