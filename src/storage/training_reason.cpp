#include "storage/training_reason.h"

#include "model/schedule.h"
#include "model/sizing.h"

namespace gpuivfpq {
namespace {

// An index is trained again when it has grown by this factor. Until then its lists are too few and
// too long, which slows a search by up to about the square root of the factor.
constexpr double kGrowth = 3;
constexpr double kShrinkage = 8;
constexpr double kMaxDrift = 0.2;
constexpr double kImbalanceGrowth = 2;
// With fewer changes than this for each trained row, drift is as training left it.
constexpr double kMinChanges = 0.1;

// A freed slot serves only its own list, so where topics come and go, the lists keep growing. The
// file must hold them beside the next generation, so a training comes once they have grown by this
// share.
constexpr double kMostPageGrowth = 0.06;
// The growth may instead be the table's, or that of updates, whose slots are used again after
// VACUUM. So rows must also have moved between lists: this share of all, and this share of the
// entries that lists have gained.
constexpr double kLeastMovedShare = 0.025;
constexpr double kLeastMovedShareOfGain = 0.25;

// A row with this many times the largest norm of the training makes most searches probe every list.
constexpr double kNormGrowth = 1.5;
// So does the loss of the rows that training found to be the usual neighbours. They count as gone
// once fewer than this many rows come within this factor of their norm.
constexpr uint64_t kLeastLargeRows = 5;
constexpr double kNormShrinkage = 1.2;

// Outliers, and the longest list, are a reason once they have doubled and gained this many rows.
constexpr double kLeastNewRows = 128;
// A top-10 reads some fifteen rows, so this many outliers more are worth a training.
constexpr double kMostOutliersPerSearch = 4;

constexpr RecallTarget kUsualTarget{.recall = 0.95, .probes = 0};
// A search may read twice its usual pages, and this many more, for the sake of freed slots.
constexpr double kSparePages = 200;
// Fewer spare pages than this share of the index do not repay its rewriting.
constexpr double kLeastSpareShare = 0.01;

constexpr const char* kMostlyEmpty = "some of its lists were mostly empty";

bool has_shrunk(const IndexFile& file, const DirectorySummary& summary) {
  return static_cast<double>(summary.coded_rows) * kShrinkage <=
         static_cast<double>(file.meta().trained_rows);
}

bool has_drifted(const IndexFile& file, const DirectorySummary& summary, const Health& health) {
  return static_cast<double>(summary.changes()) >=
             kMinChanges * static_cast<double>(file.meta().trained_rows) &&
         health.drift() >= kMaxDrift;
}

// Every search reads the whole list of uncoded rows. Its rewriting copies the other lists too.
bool has_emptied_uncoded_list(const IndexFile& file, const DirectorySummary& summary) {
  const Meta& meta = file.meta();
  const double needed = static_cast<double>(summary.rows()) /
                        meta.layout(meta.codeless_list(RowKind::kUncoded)).capacity();
  return summary.uncoded().pages > 3 * needed + kSparePages;
}

bool has_emptied_lists(const IndexFile& file, const DirectorySummary& summary,
                       const Health& health) {
  const Meta& meta = file.meta();
  const uint32_t probes =
      stage_at(health.profile(), kUsualTarget, summary.coded_rows, 0).likely_probes;
  const double rows_in_list = static_cast<double>(summary.coded_rows) / meta.shape.lists;
  const double usual_pages = probes * (1 + rows_in_list / meta.layout(0).capacity());
  const auto spare = static_cast<double>(health.most_spare_pages(probes));
  return spare > 2 * usual_pages + kSparePages &&
         spare > kLeastSpareShare * static_cast<double>(summary.coded_pages);
}

// The changes must account for the rise. Format 1 does not record `before`, which is then zero.
bool has_doubled(double before, double now, double changes) {
  return now >= 2 * before + kLeastNewRows && changes >= (now - before) / 2;
}

bool has_far_larger_norms(const Health& health) {
  const auto& reaches = health.profile().calibration.reaches;
  return reaches && health.largest_norm() > kNormGrowth * reaches->largest_norm;
}

// The table is not asked which rows live: until VACUUM, searches meet the dead ones too.
bool has_lost_large_norms(const IndexFile& file, const Health& health) {
  const auto& reaches = health.profile().calibration.reaches;
  if (!reaches || file.meta().metric != Metric::kInnerProduct) return false;
  const double usual = std::min(reaches->neighbour_norm, reaches->largest_norm);
  return !health.has_entries_of_norm(usual / kNormShrinkage, kLeastLargeRows);
}

double least_moved_rows(const Meta& meta) {
  return std::max(kLeastNewRows, kLeastMovedShare * static_cast<double>(meta.trained_rows));
}

bool has_grown_lists(const Meta& meta, const Health& health) {
  return health.page_growth() >= kMostPageGrowth &&
         health.gained_entries() >= least_moved_rows(meta);
}

// Rows have moved as far as the lists that gained rows gained more than the table did.
bool has_moved_rows(const Meta& meta, const Health& health) {
  if (!has_grown_lists(meta, health)) return false;
  const double gained = health.gained_entries();
  const double growth = std::max(0.0, health.rows() - static_cast<double>(meta.trained_rows));
  const double needed = growth + std::max(least_moved_rows(meta), kLeastMovedShareOfGain * gained);
  // The first test saves the second one's reads of the table.
  return gained >= needed && health.gained_rows() >= needed;
}

// A training reads each row once. So it pays if searches have already wasted as many reads, and
// something has changed that it would mend.
const char* local_reason(const IndexFile& file, const Health& health, double changes,
                         uint64_t excess_reads) {
  if (changes < kLeastNewRows) return nullptr;
  const bool pays = static_cast<double>(excess_reads) >= health.rows();
  const Outliers outliers = health.outliers();
  if (has_doubled(file.meta().trained_outliers, outliers.count, changes) &&
      (pays || outliers.per_search >= kMostOutliersPerSearch))
    return "its codes did not fit some new rows";
  if (pays && has_doubled(file.meta().trained_longest_list, health.longest_list(), changes))
    return "one of its lists was crowded";
  return nullptr;
}

const char* judge(const IndexFile& file, const DirectorySummary& summary, uint64_t excess_reads,
                  const Health& health) {
  const Meta& meta = file.meta();
  if (health.rows() < kMinTrainingRows) return nullptr;
  if (!meta.trained()) return "it was untrained";

  const auto trained = static_cast<double>(meta.trained_rows);
  const auto changes = static_cast<double>(summary.changes());
  if (health.rows() >= kGrowth * trained) return "it had grown";
  if (has_shrunk(file, summary)) return "it had shrunk";
  if (health.imbalance() >= kImbalanceGrowth * meta.trained_imbalance)
    return "its lists were uneven";
  if (has_drifted(file, summary, health)) return "its rows had drifted";
  if (has_far_larger_norms(health)) return "some new rows had far larger norms";
  if (has_lost_large_norms(file, health)) return "its rows of large norm had gone";
  if (const char* reason = local_reason(file, health, changes, excess_reads)) return reason;
  if (has_emptied_lists(file, summary, health)) return kMostlyEmpty;
  return has_moved_rows(meta, health) ? "its rows had moved to other lists" : nullptr;
}

}  // namespace

const char* reason_to_train(const IndexFile& file, uint64_t excess_reads, const IsLive& is_live) {
  const DirectorySummary summary = file.summarize();
  const bool trained = file.meta().trained();
  if (trained && summary.changes() == 0) return nullptr;
  if (should_untrain(file, summary)) return trained ? "too few rows were left" : kMostlyEmpty;
  if (!has_rows_for_training(summary)) return nullptr;
  const Health all(file);
  const char* reason = judge(file, summary, excess_reads, all);
  // Until VACUUM, only the table shows which lists have lost rows.
  if (!is_live || (reason == nullptr && !has_grown_lists(file.meta(), all))) return reason;
  return judge(file, summary, excess_reads, Health(file, is_live));
}

bool has_rows_for_training(const DirectorySummary& summary) {
  return summary.rows_with_distance() >= kMinTrainingRows;
}

bool should_untrain(const IndexFile& file, const DirectorySummary& summary) {
  if (has_rows_for_training(summary)) return false;
  if (!file.meta().trained()) return has_emptied_uncoded_list(file, summary);
  if (has_shrunk(file, summary)) return true;
  const Health health(file);
  return has_emptied_lists(file, summary, health) || has_drifted(file, summary, health);
}

}  // namespace gpuivfpq
