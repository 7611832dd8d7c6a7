#include "engine/cpu_quantizer.h"

#include <algorithm>
#include <utility>

#include "engine/cutoff.h"
#include "engine/fine_code.h"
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
    : quantizer_(std::move(quantizer)), codebooks_(*quantizer_), probes_(*quantizer_) {}

size_t CpuQuantizer::bytes() const {
  return quantizer_->size_bytes() + codebooks_.bytes() + probes_.bytes();
}

std::vector<float> CpuQuantizer::decode(const uint8_t* codes) const {
  const Shape& shape = quantizer_->shape();
  std::vector<float> decoded(shape.padded());
  for (uint32_t s = 0; s < shape.subvectors; ++s) {
    std::copy_n(quantizer_->codeword(s, codes[s]), shape.width, &decoded[size_t{s} * shape.width]);
  }
  return decoded;
}

float CpuQuantizer::refined_distance(const float* vector, uint32_t list, const Entry& entry) const {
  std::vector<uint8_t> codes(quantizer_->shape().code_bytes());
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = entry.code(i);
  std::vector<float> row = decode(codes.data());
  const float* centroid = quantizer_->centroid(list);
  const uint8_t* fine = &codes[quantizer_->shape().subvectors];
  const FineScale scale = FineScale::read(fine);
  for (size_t i = 0; i < row.size(); ++i)
    row[i] += centroid[i] + scale.decode(fine[FineScale::kBytes + i]);
  return simd().squared_distance(vector, row.data(), row.size());
}

Encoding CpuQuantizer::finish_encoding(uint32_t list, const float* residual, uint8_t* codes) const {
  const Shape& shape = quantizer_->shape();
  const size_t size = shape.padded();
  const std::vector<float> decoded = decode(codes);
  if (shape.refined != 0) {
    float largest = 0;
    for (size_t i = 0; i < size; ++i)
      largest = std::max(largest, std::abs(residual[i] - decoded[i]));
    const FineScale scale(largest);
    uint8_t* fine = codes + shape.subvectors;
    scale.write(fine);
    for (size_t i = 0; i < size; ++i)
      fine[FineScale::kBytes + i] = scale.encode(residual[i] - decoded[i]);
  }

  const Simd& loops = simd();
  const float* centroid = quantizer_->centroid(list);
  const float* r = decoded.data();
  return {list, loops.dot(r, r, size) + 2 * loops.dot(centroid, r, size),
          error_bound(shape, loops.squared_distance(residual, r, size),
                      loops.dot(residual, residual, size), loops.dot(centroid, centroid, size))};
}

bool CpuQuantizer::entry_matches(const float* row, uint32_t list, const Entry& entry,
                                 float slack) const {
  const Shape& shape = quantizer_->shape();
  const RotatedVectors rotated(*quantizer_, row, 1);
  const float* centroid = quantizer_->centroid(list);
  std::vector<float> residual(shape.padded());
  std::transform(rotated.data(), rotated.data() + shape.padded(), centroid, residual.begin(),
                 std::minus<>());
  std::vector<uint8_t> codes(shape.code_bytes());
  for (size_t i = 0; i < shape.subvectors; ++i) codes[i] = entry.code(i);
  const Encoding expected = finish_encoding(list, residual.data(), codes.data());

  // Either engine may have made the entry, and each rounds in its own way.
  const auto norm = [&](const float* vector) {
    return std::sqrt(simd().dot(vector, vector, shape.padded()));
  };
  const float size = norm(residual.data()) + norm(centroid) + expected.error;
  const float rounding = 4 * (sum_rounding(shape) + rotation_rounding(shape));
  const float tolerance = slack + rounding * size + 1e-18F;
  const float fine_error = std::sqrt(static_cast<float>(shape.padded())) * expected.error / 200;
  return std::abs(entry.error - expected.error) <= tolerance &&
         std::abs(entry.term - expected.term) <= rounding * size * size + 1e-36F &&
         (shape.refined == 0 ||
          std::sqrt(refined_distance(rotated.data(), list, entry)) <= fine_error + 2 * tolerance);
}

Encoding CpuQuantizer::encode(const float* row, uint8_t* codes) const {
  const RotatedVectors rotated(*quantizer_, row, 1);
  const uint32_t list = probes_.nearest(rotated.data(), 1).front().list;
  Encoding encoding{};
  encode_in(&list, rotated.data(), 1, &encoding, codes);
  return encoding;
}

void CpuQuantizer::encode_in(const uint32_t* lists, const float* rows, size_t count,
                             Encoding* encodings, uint8_t* codes) const {
  const Shape& shape = quantizer_->shape();
  const size_t size = shape.padded();
  std::vector<float> residuals(std::min(count, Codebooks::kBlockRows) * size);
  for (size_t first = 0; first < count; first += Codebooks::kBlockRows) {
    const size_t end = std::min(first + Codebooks::kBlockRows, count);
    for (size_t r = first; r < end; ++r) {
      std::transform(rows + r * size, rows + (r + 1) * size, quantizer_->centroid(lists[r]),
                     &residuals[(r - first) * size], std::minus<>());
    }
    codebooks_.encode(residuals.data(), end - first, codes + first * shape.code_bytes());
    for (size_t r = first; r < end; ++r) {
      encodings[r] =
          finish_encoding(lists[r], &residuals[(r - first) * size], codes + r * shape.code_bytes());
    }
  }
}

std::vector<Candidate> CpuQuantizer::search(const EngineQuery& query, ProbeCounts& counts,
                                            const ListReader& read_list) const {
  const Scoring& scoring = query.scoring;
  const RotatedVectors rotated(*quantizer_, query.vector, 1);
  const float* vector = rotated.data();
  LookupTable table(quantizer_->shape(), codebooks_.table(vector));
  TopK selection(query);

  const auto score = [&](const Probe& probe, uint32_t row, const Entry& entry) {
    const Position position{
        scoring.key(probe.distance, table.sum(entry), entry.term, entry.error, entry.original_norm),
        probe.list, row};
    if (position < query.from || !(position < selection.limit())) return;
    const float refined = query.refine ? scoring.rank(refined_distance(vector, probe.list, entry),
                                                      entry.original_norm)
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
       probes_.nearest(vector, query.max_probes(quantizer_->shape()), query.lists)) {
    if (counts.lists >= query.probes && counts.passed >= query.min_passing_rows) break;
    ++counts.lists;
    read_list(probe.list, [&](const RowRun& run) { scan(probe, run); });
  }
  return selection.take();
}

}  // namespace gpuivfpq
