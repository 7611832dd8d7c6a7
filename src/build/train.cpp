#include "build/train.h"

#include <algorithm>
#include <array>
#include <random>
#include <unordered_set>
#include <utility>
#include <vector>

#include "build/build_phase.h"
#include "build/list_sample.h"
#include "catalog/options.h"
#include "model/training.h"
#include "postgres/crc.h"
#include "postgres/guard.h"

namespace gpuivfpq {
namespace {

struct Sample {
  std::vector<float> rows;  // [ids][padded]
  std::vector<RowId> ids;
  double coded_share = 1;  // of the vectors that were drawn
};

// Draws `draws` vectors, and keeps up to `capacity` of those that can be coded. They are in random
// order, by a Fisher-Yates shuffle that runs as the rows arrive.
Sample draw_sample(TableReader& table, const Space& space, size_t draws, size_t capacity) {
  const size_t size = space.shape().padded();
  Sample sample;
  sample.rows.reserve(std::min(draws, capacity) * size);
  std::mt19937_64 random(draws);
  std::vector<float> row(size);
  size_t coded = 0;
  table.sample(draws, [&](const TableRow& drawn) {
    if (space.prepare(drawn.vector, row.data()).kind != RowKind::kCoded) return;
    RowId id = drawn.id;
    const size_t place = random() % ++coded;
    if (place < sample.ids.size()) {
      std::swap_ranges(row.begin(), row.end(), &sample.rows[place * size]);
      std::swap(id, sample.ids[place]);
    }
    if (coded > capacity) return;
    sample.rows.insert(sample.rows.end(), row.begin(), row.end());
    sample.ids.push_back(id);
  });
  sample.coded_share = static_cast<double>(coded) / static_cast<double>(draws);
  return sample;
}

// Draws again from more of the table while too few vectors can be coded, such as when most are
// zeros that stand in for a missing embedding.
Sample fill_sample(TableReader& table, const Space& space, size_t capacity) {
  constexpr size_t kGrowth = 8;
  for (size_t draws = capacity;; draws *= kGrowth) {
    table.survey(draws);
    Sample sample = draw_sample(table, space, std::min(draws, table.surveyed()), capacity);
    if (sample.ids.size() >= std::min(capacity, std::max(capacity / 2, kMinTrainingRows)) ||
        table.surveyed() < draws) {
      return sample;
    }
  }
}

// Moves `count` different vectors to the end of the sample, as far as it has so many. Copies of one
// vector, such as a placeholder, find each other at no cost. As queries they would use up the
// calibration's quantiles, and leave the whole allowed loss to the other rows.
void move_distinct_rows_last(Sample& sample, size_t size, size_t count) {
  const auto row = [&](size_t r) { return std::span(sample.rows).subspan(r * size, size); };
  std::unordered_set<uint32_t> checksums;
  for (size_t r = sample.ids.size(); r-- > 0 && checksums.size() < count;) {
    if (!checksums.insert(pg::crc(std::as_bytes(row(r)))).second) continue;
    const size_t place = sample.ids.size() - checksums.size();
    if (place == r) continue;
    std::ranges::swap_ranges(row(r), row(place));
    std::swap(sample.ids[r], sample.ids[place]);
  }
}

void report_training(TrainingPhase phase, uint64_t done, uint64_t total) {
  constexpr std::array kPhases = {BuildPhase::kTrainingLists, BuildPhase::kTrainingCodebooks,
                                  BuildPhase::kTryingRotation};
  report_phase(kPhases[static_cast<size_t>(phase)], done, total);
  pg::poll();
}

std::optional<Training> sample_and_train(Relation index, TableReader& table) {
  report_phase(BuildPhase::kSampling);
  const double rows = table.survey(kMinTrainingRows);
  if (rows < kMinTrainingRows) return std::nullopt;
  const uint32_t dimensions = table.dimensions();
  const size_t memory = static_cast<size_t>(maintenance_work_mem) << 10;
  BuildEngine engine(rows * dimensions, most_threads(dimensions, memory));
  const Shape codes = codes_for(index, dimensions, table.words(), engine.is_large_without_gpu());
  BuildPlan plan = plan_build(
      {rows, static_cast<uint32_t>(options_of(index).lists), codes, memory, table.words()});

  Space space(table.metric(), dimensions, plan.shape);
  Sample sample = fill_sample(table, space, plan.sample_rows);
  const double estimate = table.estimate();
  pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, static_cast<int64>(estimate));
  // Vectors that cannot be coded may have left the sample short.
  const size_t queries = std::min(plan.queries, sample.ids.size() / 6);
  const size_t training_rows = sample.ids.size() - queries;
  if (training_rows < kCodewords) return std::nullopt;
  space.fit(sample.rows);
  const size_t size = plan.shape.padded();
  move_distinct_rows_last(sample, size, queries);
  const auto split = static_cast<ptrdiff_t>(training_rows * size);
  const std::span<float> held_out = std::span(sample.rows).subspan(split);

  const RowSource more = [&](Engine& chosen, const RowSink& sink) {
    if (plan.list_rows <= training_rows || estimate <= static_cast<double>(plan.sample_rows))
      return;
    const size_t room = engine.room_for_sample(chosen) / ((size + 1) * sizeof(float));
    read_list_sample(table, space, sample.ids, std::min(plan.list_rows - training_rows, room),
                     sample.coded_share, plan.sample_batch_rows, sink);
  };
  const StepRunner run = [&](const auto& step) {
    engine.run([&](Engine& chosen, bool) { step(chosen); });
  };
  const auto quantizer = train_quantizer(
      run, plan.shape,
      {std::span(sample.rows).first(split), plan.may_rotate ? held_out : held_out.first(0), more},
      report_training);
  plan.shape = quantizer->shape();
  space = Space(table.metric(), dimensions, plan.shape, space.center(), space.scale());

  Calibrator calibrator(space, quantizer, {held_out.begin(), held_out.end()},
                        {sample.ids.end() - static_cast<ptrdiff_t>(queries), sample.ids.end()});
  return Training{plan, std::move(engine), std::move(space), quantizer, std::move(calibrator)};
}

}  // namespace

// A concurrent build samples what the active snapshot sees. The caller's may be older than the
// index, and see row versions that the index never held, whose vectors need not be valid.
std::optional<Training> train(Relation index, TableReader& table) {
  if (!table.info()->ii_Concurrent) return sample_and_train(index, table);
  pg::call([] { PushActiveSnapshot(GetLatestSnapshot()); });
  std::optional<Training> training = sample_and_train(index, table);
  pg::call([] { PopActiveSnapshot(); });
  return training;
}

}  // namespace gpuivfpq
