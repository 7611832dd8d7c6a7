#include "engine/cpu_quantizer.h"

#include <algorithm>
#include <utility>

#include "engine/cutoff.h"
#include "engine/lookup_table.h"
#include "engine/rotation.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// Keeps the best `count` of the candidates added, in a buffer of twice that size.
class TopK {
 public:
  explicit TopK(const EngineQuery& query)
      : count_(query.count), limit_{query.limit, UINT32_MAX, UINT32_MAX} {}

  const Position& limit() const { return limit_; }

  // The candidate must come before limit().
  void add(const Candidate& candidate) {
    kept_.push_back(candidate);
    if (kept_.size() == 2 * count_) trim();
  }

  std::vector<Candidate> take() {
    if (kept_.size() > count_) trim();
    return std::move(kept_);
  }

 private:
  void trim() {
    const auto cut = kept_.begin() + static_cast<ptrdiff_t>(count_);
    std::nth_element(kept_.begin(), cut, kept_.end());
    limit_ = cut->position;
    kept_.resize(count_);
  }

  size_t count_;
  Position limit_;
  std::vector<Candidate> kept_;
};

}  // namespace

std::vector<float> centroid_distances(const Quantizer& quantizer, const float* vector) {
  const Shape& shape = quantizer.shape();
  std::vector<float> distances(shape.lists);
  for (uint32_t list = 0; list < shape.lists; ++list) {
    distances[list] = simd().squared_distance(vector, quantizer.centroid(list), shape.padded());
  }
  return distances;
}

CpuQuantizer::CpuQuantizer(std::shared_ptr<const Quantizer> quantizer)
    : coder_(std::move(quantizer)), probes_(coder_.quantizer()) {}

size_t CpuQuantizer::bytes() const {
  return quantizer().size_bytes() + coder_.codebooks().bytes() + probes_.bytes();
}

Encoding CpuQuantizer::encode(const float* row, uint8_t* codes) const {
  const RotatedVectors rotated(quantizer(), row, 1);
  const uint32_t list = probes_.nearest(rotated.data(), 1).front().list;
  Encoding encoding{};
  coder_.encode(&list, rotated.data(), 1, &encoding, codes);
  return encoding;
}

std::vector<Candidate> CpuQuantizer::search(const EngineQuery& query, ProbeCounts& counts,
                                            const ListReader& read_list) const {
  const Scoring& scoring = query.scoring;
  const RotatedVectors rotated(quantizer(), query.vector, 1);
  const float* vector = rotated.data();
  LookupTable table(quantizer().shape(), coder_.codebooks().table(vector));
  TopK selection(query);

  const auto score = [&](const Probe& probe, uint32_t row, const Entry& entry) {
    const Position position{
        scoring.key(probe.distance, table.sum(entry), entry.term, entry.error, entry.original_norm),
        probe.list, row};
    if (position < query.from || !(position < selection.limit())) return;
    const float refined =
        query.refine
            ? scoring.rank(coder_.refined_distance(vector, probe.list, entry), entry.original_norm)
            : 0;
    selection.add({position, refined, entry.id});
  };
  // The codes of a run are not read if the prefilter rules out all of its rows.
  const auto scan = [&, has_prefilter = query.has_prefilter()](const Probe& probe,
                                                               const RowRun& run) {
    const Cutoff cutoff(scoring, selection.limit().key, probe.distance);
    std::span<const float> bounds;
    uint32_t failed = 0;
    uint32_t norm_too_small = 0;
    for (uint32_t slot = 0; slot < run.count; ++slot) {
      if (has_prefilter && !run.passes(slot, query.filter)) {
        ++failed;
      } else if (has_prefilter &&
                 scoring.norm_too_small(selection.limit().key, run[slot].original_norm)) {
        ++norm_too_small;
      } else {
        if (bounds.empty() && table.has_bounds()) bounds = table.bounds(run);
        if (!bounds.empty() && cutoff.rules_out(bounds[slot], run[slot])) continue;
        score(probe, run.first + slot, run[slot]);
      }
    }
    counts.probed += run.count;
    counts.passed += run.count - failed;
    counts.scored += run.count - failed - norm_too_small;
  };
  counts = {};
  for (const Probe& probe :
       probes_.nearest(vector, query.max_probes(quantizer().shape()), query.lists)) {
    if (counts.lists >= query.probes && counts.passed >= query.min_passing_rows) break;
    ++counts.lists;
    read_list(probe.list, [&](const RowRun& run) { scan(probe, run); });
  }
  return selection.take();
}

}  // namespace gpuivfpq
