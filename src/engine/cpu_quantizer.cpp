#include "engine/cpu_quantizer.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "engine/fine_code.h"
#include "engine/rough_table.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// Keeps the first `count` candidates of a stream in memory for twice as many.
class Selection {
 public:
  explicit Selection(size_t count) : count_(count) {}

  const Position& limit() const { return limit_; }

  // It must come before the limit.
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
  Position limit_{kExcluded, 0, 0};
  std::vector<Candidate> kept_;
};

std::vector<uint32_t> nearest_lists(const std::vector<float>& distances, uint32_t probes) {
  std::vector<uint32_t> lists(distances.size());
  std::iota(lists.begin(), lists.end(), 0);
  std::partial_sort(lists.begin(), lists.begin() + probes, lists.end(), [&](auto a, auto b) {
    return std::pair(to_key(distances[a]), a) < std::pair(to_key(distances[b]), b);
  });
  lists.resize(probes);
  return lists;
}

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
    : quantizer_(std::move(quantizer)),
      codebooks_(quantizer_->codebooks(), quantizer_->shape().subvectors, kCodewords,
                 quantizer_->shape().width) {}

size_t CpuQuantizer::bytes() const {
  return quantizer_->size_bytes() + quantizer_->shape().codebook_floats() * sizeof(float);
}

void CpuQuantizer::assign(const float* rows, size_t count, uint32_t* lists) {
  const Shape& shape = quantizer_->shape();
  if (count == 1) {
    lists[0] = simd().smallest(centroid_distances(*quantizer_, rows).data(), shape.lists);
    return;
  }
  if (!centroids_) centroids_.emplace(quantizer_->centroids(), 1, shape.lists, shape.padded());
  centroids_->nearest(0, rows, shape.padded(), count, lists);
}

std::vector<float> CpuQuantizer::decode(const uint8_t* codes) const {
  const Shape& shape = quantizer_->shape();
  std::vector<float> decoded(shape.padded());
  for (uint32_t s = 0; s < shape.subvectors; ++s) {
    std::copy_n(quantizer_->codeword(s, codes[s]), shape.width, &decoded[size_t{s} * shape.width]);
  }
  return decoded;
}

float CpuQuantizer::refined_distance(const float* vector, uint32_t list,
                                     const uint8_t* codes) const {
  std::vector<float> row = decode(codes);
  const float* centroid = quantizer_->centroid(list);
  const uint8_t* fine = codes + quantizer_->shape().subvectors;
  const FineScale scale = FineScale::read(fine);
  for (size_t i = 0; i < row.size(); ++i)
    row[i] += centroid[i] + scale.decode(fine[FineScale::kBytes + i]);
  return simd().squared_distance(vector, row.data(), row.size());
}

Encoding CpuQuantizer::describe(uint32_t list, const float* residual, uint8_t* codes) const {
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

void CpuQuantizer::encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) {
  const Shape& shape = quantizer_->shape();
  const size_t size = shape.padded();
  std::vector<float> residuals(std::min(count, Panels::kBlockRows) * size);
  std::array<uint32_t, Panels::kBlockRows> lists{};
  std::array<uint32_t, Panels::kBlockRows> labels{};
  for (size_t first = 0; first < count; first += Panels::kBlockRows) {
    const size_t block = std::min(Panels::kBlockRows, count - first);
    uint8_t* block_codes = codes + first * shape.code_bytes();
    assign(rows + first * size, block, lists.data());
    for (size_t r = 0; r < block; ++r) {
      const float* row = rows + (first + r) * size;
      std::transform(row, row + size, quantizer_->centroid(lists[r]), &residuals[r * size],
                     std::minus<>());
    }
    for (uint32_t s = 0; s < shape.subvectors; ++s) {
      codebooks_.nearest(s, &residuals[size_t{s} * shape.width], size, block, labels.data());
      for (size_t r = 0; r < block; ++r) {
        block_codes[r * shape.code_bytes() + s] = static_cast<uint8_t>(labels[r]);
      }
    }
    for (size_t r = 0; r < block; ++r) {
      encodings[first + r] =
          describe(lists[r], &residuals[r * size], block_codes + r * shape.code_bytes());
    }
  }
}

std::vector<Candidate> CpuQuantizer::search(const Query& query, const ListReader& read_list) const {
  const Shape& shape = quantizer_->shape();
  const Search& search = query.search;
  std::vector<float> table(size_t{shape.subvectors} * kCodewords);
  for (size_t s = 0; s < shape.subvectors; ++s) {
    codebooks_.multiply(s, query.vector + s * shape.width, &table[s * kCodewords]);
  }

  const std::vector<float> coarse = centroid_distances(*quantizer_, query.vector);
  const auto sum_lookups = simd().sum_lookups;
  const Scoring& scoring = search.scoring;
  std::optional<RoughTable> rough;
  if (shape.bits == 4) rough.emplace(table);
  std::vector<uint8_t> gathered(shape.code_bytes());
  Selection selection(search.count);

  const auto score = [&](uint32_t list, uint32_t row, const Entry& entry) {
    const uint8_t* codes = entry.codes;
    if (entry.stride != 1) {
      const size_t needed = search.refine ? gathered.size() : shape.subvectors;
      for (size_t i = 0; i < needed; ++i) gathered[i] = entry.code(i);
      codes = gathered.data();
    }
    const float lookups = sum_lookups(table.data(), codes, shape.subvectors);
    const Position position{
        scoring.key(coarse[list], lookups, entry.term, entry.error, entry.length), list, row};
    if (position < search.from || !(position < selection.limit())) return;
    const float refined =
        search.refine ? scoring.rank(refined_distance(query.vector, list, codes), entry.length) : 0;
    selection.add({position, refined, entry.id});
  };
  for (const uint32_t list : nearest_lists(coarse, search.probes)) {
    read_list(list, [&](const RowRun& run) {
      if (rough) rough->scan(run);
      for (uint32_t slot = 0; slot < run.count; ++slot) {
        const Entry entry = run[slot];
        if (!rough || !scoring.rules_out(selection.limit().key, coarse[list], rough->bound(slot),
                                         entry.term, entry.error, entry.length)) {
          score(list, run.first + slot, entry);
        }
      }
    });
  }
  return selection.take();
}

}  // namespace gpuivfpq
