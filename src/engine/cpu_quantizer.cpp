#include "engine/cpu_quantizer.h"

#include <algorithm>
#include <utility>

#include "engine/cutoff.h"
#include "engine/lookup_table.h"
#include "engine/rotation.h"

namespace gpuivfpq {
namespace {

// Summing one row's lookups in full costs about as much as tightening the bounds of this many rows.
// The first bounds are loose where a few components hold most of the variance.
constexpr uint32_t kTighteningsPerSum = 10;

// Keeps the best `count` of the candidates added, in a somewhat larger buffer. A small buffer keeps
// the limit tight, so that fewer rows are scored in full.
class TopK {
 public:
  explicit TopK(const EngineQuery& query)
      : count_(query.count), limit_{query.limit, UINT32_MAX, UINT32_MAX} {}

  const Position& limit() const { return limit_; }

  // The candidate must come before limit().
  void add(const Candidate& candidate) {
    kept_.push_back(candidate);
    if (kept_.size() > count_ + count_ / 3) trim();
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

// Flags with 1 those rows of a run that cannot be ruled out before their codes are read. Returns
// whether there are any.
bool prefilter(const EngineQuery& query, Key limit, const RowRun& run, std::vector<uint32_t>& flags,
               ProbeCounts& counts) {
  flags.assign(run.count, 1);
  uint32_t failed = 0;
  uint32_t norm_too_small = 0;
  if (query.has_prefilter()) {
    for (uint32_t slot = 0; slot < run.count; ++slot) {
      if (!run.passes(slot, query.filter)) {
        ++failed;
        flags[slot] = 0;
      } else if (query.scoring.norm_too_small(limit, run[slot].original_norm)) {
        ++norm_too_small;
        flags[slot] = 0;
      }
    }
  }
  counts.probed += run.count;
  counts.passed += run.count - failed;
  counts.scored += run.count - failed - norm_too_small;
  return failed + norm_too_small < run.count;
}

// An image holds the quantizer, the packed codebooks, the rounded centroids, and then the two small
// copies that only encode() reads.
size_t codebooks_offset(const Shape& shape) {
  return whole_cache_lines(shape.floats() * sizeof(float));
}

size_t probes_offset(const Shape& shape) {
  return codebooks_offset(shape) + whole_cache_lines(Codebooks::bytes(shape));
}

size_t nibble_centroids_offset(const Shape& shape) {
  return probes_offset(shape) + whole_cache_lines(ProbeFinder::bytes(shape));
}

size_t byte_codebooks_offset(const Shape& shape) {
  return nibble_centroids_offset(shape) + whole_cache_lines(NibbleCentroids::bytes(shape));
}

}  // namespace

CpuQuantizer::CpuQuantizer(std::shared_ptr<const Quantizer> quantizer)
    : coder_(std::move(quantizer)),
      probes_(coder_.quantizer()),
      nibble_centroids_(coder_.quantizer(), nullptr),
      byte_codebooks_(coder_.quantizer().shape(), nullptr) {}

size_t CpuQuantizer::image_bytes(const Shape& shape) {
  return byte_codebooks_offset(shape) + ByteCodebooks::bytes(shape);
}

void CpuQuantizer::complete_image(const Shape& shape, std::byte* image) {
  const QuantizerView quantizer(shape, reinterpret_cast<const float*>(image));
  Codebooks::pack(quantizer, image + codebooks_offset(shape));
  ProbeFinder::pack(quantizer, image + probes_offset(shape));
  NibbleCentroids::pack(quantizer, image + nibble_centroids_offset(shape));
  ByteCodebooks::pack(quantizer, image + byte_codebooks_offset(shape));
}

CpuQuantizer::CpuQuantizer(const Shape& shape, const std::byte* image)
    : coder_({shape, reinterpret_cast<const float*>(image)},
             Codebooks(shape, image + codebooks_offset(shape))),
      probes_(coder_.quantizer(), image + probes_offset(shape)),
      nibble_centroids_(coder_.quantizer(), image + nibble_centroids_offset(shape)),
      byte_codebooks_(shape, image + byte_codebooks_offset(shape)) {}

Encoding CpuQuantizer::encode(const float* row, uint8_t* codes) const {
  const RotatedVectors rotated(quantizer(), row, 1);
  std::optional<uint32_t> list = nibble_centroids_.nearest(rotated.data());
  if (!list) list = probes_.nearest(rotated.data(), 1).front().list;
  return coder_.encode(*list, rotated.data(), byte_codebooks_, codes);
}

std::vector<Candidate> CpuQuantizer::search(const EngineQuery& query, ProbeCounts& counts,
                                            const ListReader& read_list) const {
  const Scoring& scoring = query.scoring;
  const RotatedVectors rotated(quantizer(), query.vector, 1);
  const float* vector = rotated.data();
  LookupTable table(quantizer().shape(), coder_.codebooks().table(vector));
  TopK selection(query);

  const auto score = [&](const Probe& probe, uint32_t row, const Entry& entry) {
    if (entry.id == kNoRow) return;
    const Position position{
        scoring.key(probe.distance, table.sum(entry), entry.term, entry.error, entry.original_norm),
        probe.list, row};
    if (position < query.from || !(position < selection.limit())) return;
    Candidate candidate{position, {entry.error}, entry.id};
    if (query.refine) {
      candidate.refined =
          scoring.rank(coder_.refined_distance(vector, probe.list, entry), entry.original_norm);
    }
    counts.largest_norm = std::max(counts.largest_norm, entry.original_norm);
    selection.add(candidate);
  };
  std::vector<uint32_t> flags;
  const auto scan = [&](const Probe& probe, const RowRun& run,
                        std::span<const std::byte> upcoming) {
    if (!prefilter(query, selection.limit().key, run, flags, counts)) return;
    const Cutoff cutoff(scoring, selection.limit().key, probe.distance);
    std::span<const float> bounds;
    if (table.has_bounds()) {
      bounds = table.bounds(run, upcoming);
      const uint32_t left = cutoff.clear_far_rows(run, bounds.data(), flags.data());
      if (left == 0) return;
      if (left * kTighteningsPerSum > run.count) {
        table.tighten_bounds(run);
        cutoff.clear_far_rows(run, bounds.data(), flags.data());
      }
    }
    for (uint32_t slot = 0; slot < run.count; ++slot) {
      if (flags[slot] == 0 || (!bounds.empty() && cutoff.rules_out(bounds[slot], run[slot])))
        continue;
      score(probe, run.first + slot, run[slot]);
    }
  };
  const auto [probes, wanted, centroids] = probes_.order_for(vector, query);
  counts = {.centroids = centroids};
  for (const Probe& probe : probes) {
    if (counts.lists >= wanted && counts.passed >= query.min_passing_rows) {
      counts.centroids.unprobed = probe.distance;
      break;
    }
    const auto next =
        ++counts.lists < probes.size() ? std::optional(probes[counts.lists].list) : std::nullopt;
    read_list(probe.list, next, [&](const RowRun& run, std::span<const std::byte> upcoming) {
      scan(probe, run, upcoming);
    });
  }
  return selection.take();
}

}  // namespace gpuivfpq
