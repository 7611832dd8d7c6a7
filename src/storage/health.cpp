#include "storage/health.h"

#include <algorithm>

#include "model/sizing.h"

namespace gpuivfpq {
namespace {

constexpr BlockNumber kSampledPages = 1024;

// Growth leaves lists few and long, so a search slows by about the root of this before it acts.
constexpr double kGrowth = 3;
constexpr double kShrinkage = 8;
constexpr double kMostDrift = 0.2;
constexpr double kImbalanceGrowth = 2;
// Changes since the last training, for each of its rows, before another could come out differently.
constexpr double kLeastChanges = 0.1;

}  // namespace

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

std::optional<double> drift(const IndexFile& file) {
  const Meta& meta = file.meta();
  if (!meta.trained()) return std::nullopt;
  // With room for the rounding in errors that are really equal.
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
  const Summary summary = file.summarize();
  const auto stored = static_cast<double>(
      meta.trained() ? summary.coded_rows
                     : summary.plain[static_cast<size_t>(RowKind::kUncoded)].rows);
  // Dead rows that wait for VACUUM are no growth.
  const double rows = table_rows >= 0 ? std::min(stored, table_rows) : stored;
  if (rows < kMinTrainingRows) return nullptr;
  if (!meta.trained()) return "it was untrained";

  const auto trained = static_cast<double>(meta.trained_rows);
  // Dead rows that an old snapshot keeps would be carried over again.
  const auto changes = static_cast<double>(summary.changes() - meta.carried_rows);
  if (rows >= kGrowth * trained) return "it had grown";
  if (stored * kShrinkage <= trained) return "it had shrunk";
  if (changes < kLeastChanges * trained) return nullptr;
  if (imbalance(file) >= kImbalanceGrowth * meta.trained_imbalance) return "its lists were uneven";
  return drift(file) >= kMostDrift ? "its rows had drifted" : nullptr;
}

}  // namespace gpuivfpq
