#include "search/coded_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr uint32_t kGrowth = 4;

}  // namespace

CodedRows::CodedRows(const OpenIndex& index, const PreparedQuery& query, bool refine,
                     Effort& effort)
    : index_(index),
      query_(query),
      effort_(effort),
      goal_{settings().target_recall, static_cast<uint32_t>(settings().probes), refine},
      stage_(stage_at(index.model->profile(), goal_, index.summary.coded_rows, {0, -INFINITY})) {
  restart();
}

void CodedRows::restart() {
  search_ = query_.search(stage_.margin, settings().lookup_table());
  search_.refine = goal_.refine;
  // Its allowance would shift the reported distances.
  if (goal_.refine) search_.scoring.ceiling = 1;
  search_.probes = stage_.probes;
  search_.count = stage_.candidates;
  replace_answer({});
  freed_ = 0;
}

void CodedRows::provide_for(uint64_t depth, double distance) {
  const Progress progress{depth, query_.rank(distance)};
  if (stage_.covers(progress)) return;
  const Stage before = std::exchange(
      stage_, stage_at(index_.model->profile(), goal_, index_.summary.coded_rows, progress));
  stage_.margin = std::max(stage_.margin, before.margin);
  stage_.probes = std::max(stage_.probes, before.probes);
  if (stage_.probes != before.probes || stage_.margin != before.margin) restart();
}

double CodedRows::bound() const {
  const auto& candidates = answer_.candidates;
  if (candidates.empty()) return -INFINITY;
  const size_t at = std::min(next_, candidates.size() - 1);
  return query_.bound(search_.scoring, candidates[at].position.key);
}

void CodedRows::fetch() {
  if (!answer_.candidates.empty()) {
    search_.from = answer_.candidates.back().position;
    ++search_.from.row;
    search_.count = std::min(search_.count, UINT32_MAX / kGrowth) * kGrowth;
  }
  const Query query = question();
  accept(std::move(search_index(index_, {&query, 1}, answer_.source).front()));
}

void CodedRows::accept(Answer answer) {
  if (answer.source != answer_.source) freed_ = 0;
  replace_answer(std::move(answer));
  ++(answer_.source == kCpuSource ? effort_.cpu_rounds : effort_.gpu_rounds);
  effort_.probes = search_.probes;
  if (!answer_.fallback.empty()) effort_.fallback = answer_.fallback;

  // The far end of the probed lists is farther than much that has not been probed.
  const uint32_t lists = index_.file.meta().shape.lists;
  if (answer_.exhausted && stage_.probes < lists) {
    stage_.probes = std::min(lists, stage_.probes * kGrowth);
    restart();
  }
}

void CodedRows::replace_answer(Answer answer) {
  for (const Candidate& taken : std::span(answer_.candidates).first(std::exchange(next_, 0))) {
    seen_[taken.id / 64] |= uint64_t{1} << taken.id % 64;
  }
  answer_ = std::move(answer);
}

bool CodedRows::seen(RowId id) const {
  const auto bits = seen_.find(id / 64);
  return bits != seen_.end() && (bits->second >> id % 64 & 1) != 0;
}

std::optional<Prospect> CodedRows::step() {
  if (next_ == answer_.candidates.size()) {
    fetch();
    return std::nullopt;
  }
  const Candidate& candidate = answer_.candidates[next_++];
  if (candidate.id == kNoRow) most_freed_ = std::max(most_freed_, ++freed_);
  if (candidate.id == kNoRow || seen(candidate.id)) return std::nullopt;
  if (!goal_.refine) return Prospect{candidate.id, std::nullopt};
  const double distance = query_.distance(candidate.refined);
  if (stage_.margin < 1) return Prospect{candidate.id, distance};
  // Below a true bound the fine code is wrong, and its row would miss its place.
  return Prospect{candidate.id,
                  std::max(distance, query_.bound(search_.scoring, candidate.position.key))};
}

}  // namespace gpuivfpq
