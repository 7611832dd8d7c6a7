#include "storage/health.h"

#include <algorithm>

#include "model/sizing.h"
#include "storage/stripe_cursor.h"

namespace gpuivfpq {
namespace {

constexpr BlockNumber kSampledPages = 1024;

// An index is trained again when it has grown by this factor. Until then its lists are too few and
// too long, which slows a search by up to about the square root of the factor.
constexpr double kGrowth = 3;
constexpr double kShrinkage = 8;
constexpr double kMaxDrift = 0.2;
constexpr double kImbalanceGrowth = 2;
// With fewer changes than this for each trained row, a new training would give the same result.
constexpr double kMinChanges = 0.1;

}  // namespace

std::optional<double> imbalance(const IndexFile& file) {
  const Meta& meta = file.meta();
  double rows = 0;
  double squares = 0;
  for (uint32_t stripe = 0; stripe < meta.stripes; ++stripe) {
    for (StripeCursor lists(file, stripe); lists.next() && lists.list() < meta.shape.lists;) {
      const auto size = static_cast<double>(lists.entry().rows);
      rows += size;
      squares += size * size;
    }
  }
  return rows > 0 ? std::optional(meta.shape.lists * squares / (rows * rows)) : std::nullopt;
}

std::optional<double> drift(const IndexFile& file) {
  const Meta& meta = file.meta();
  if (!meta.trained()) return std::nullopt;
  // The tolerance keeps errors that differ only by rounding from counting as drift.
  const float high_error = 1.01F * file.read_profile().calibration.high_error + 1e-4F;
  const RowLayout layout = meta.layout(0);
  const BlockNumber blocks = pg::block_count(file.relation());
  const uint64_t samples = std::min(blocks - 1, kSampledPages);
  double rows = 0;
  double high = 0;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    pg::poll();
    const LockedPage page(file.relation(), 1 + sample * (blocks - 1) / samples, BUFFER_LOCK_SHARE);
    const PageTag tag = contents_of<PageTag>(page.page());
    if (tag.kind != PageKind::kData || tag.generation != meta.generation) continue;
    const DataPage& data = file.check_data(page);
    for (uint32_t slot = 0; data.list < meta.shape.lists && slot < data.used; ++slot) {
      const Entry row = layout.read(data.rows.data(), slot);
      if (row.id == kNoRow) continue;
      ++rows;
      if (row.error > high_error) ++high;
    }
  }
  if (rows == 0) return std::nullopt;
  return std::max(0.0, (high / rows - Calibration::kHighShare) / (1 - Calibration::kHighShare));
}

const char* reason_to_train(const IndexFile& file, double table_rows) {
  const Meta& meta = file.meta();
  const DirectorySummary summary = file.summarize();
  const auto stored = static_cast<double>(
      meta.trained() ? summary.coded_rows
                     : summary.codeless[static_cast<size_t>(RowKind::kUncoded)].rows);
  // Dead rows that wait for VACUUM do not count as growth.
  const double rows = table_rows >= 0 ? std::min(stored, table_rows) : stored;
  if (rows < kMinTrainingRows) return nullptr;
  if (!meta.trained()) return "it was untrained";

  const auto trained = static_cast<double>(meta.trained_rows);
  // Rows that the last training carried over do not count as changes. They may be dead rows that an
  // old snapshot keeps, which every further training would carry over again.
  const auto changes = static_cast<double>(summary.changes() - meta.carried_rows);
  if (rows >= kGrowth * trained) return "it had grown";
  if (stored * kShrinkage <= trained) return "it had shrunk";
  if (changes < kMinChanges * trained) return nullptr;
  if (imbalance(file) >= kImbalanceGrowth * meta.trained_imbalance) return "its lists were uneven";
  return drift(file) >= kMaxDrift ? "its rows had drifted" : nullptr;
}

}  // namespace gpuivfpq
