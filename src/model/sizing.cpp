#include "model/sizing.h"

#include <algorithm>
#include <cmath>

#include "engine/cpu_engine.h"
#include "engine/panels.h"
#include "model/calibrator.h"

namespace gpuivfpq {
namespace {

// A plan uses this share of the memory. The rest covers threads, the table scan and small
// allocations.
constexpr double kUsableShare = 0.84;
constexpr double kThreadShare = 0.12;
constexpr double kThreadBytes = 256 << 10;
// A rotation's matrix may take this share of the codes' size, and learning it this share of the
// memory.
constexpr double kRotationShareOfCodes = 0.25;
constexpr double kRotationShareOfMemory = 1.0 / 3;

// A backend that searches or inserts on the CPU holds the centroids, which limits the default.
constexpr double kMaxDefaultCentroidBytes = 256 << 20;
// The lists are trained on kRowsPerList rows each, or on fewer if those exceed kListSampleBytes.
constexpr double kRowsPerList = 64;
constexpr double kListSampleBytes = 8e9;
constexpr double kMinRowsPerList = 4;
constexpr double kMinCodebookRows = 1.25 * kCodewords;
constexpr double kTargetCodebookRows = 128.0 * kCodewords;

constexpr double kMinQueries = 32;
constexpr double kMaxQueries = 512;
constexpr double kMinBatchRows = 32;
constexpr double kMaxBatchRows = 16384;
constexpr double kMaxSharedBytes = 24 << 20;  // containers often have only 64 MB of /dev/shm
constexpr double kMinBufferBytes = 64 << 10;
constexpr double kMaxBufferBytes = 256 << 20;

// The bytes that a build needs for one item of each kind.
struct Costs {
  Costs(const Shape& shape, uint32_t words)
      : vector(static_cast<double>(shape.padded() * sizeof(float))),
        sample_row(vector + 24 + sizeof(uint32_t) * codebooks_per_round(shape)),
        query(2 * vector + Calibrator::kBytesPerQuery),
        table_row(vector + 16 + static_cast<double>(words * sizeof(Word))),
        encoded_row(static_cast<double>(shape.code_bytes() + words * sizeof(Word)) + 24),
        codebooks(kCodewords * vector),
        codebook_round(2.0 * kCodewords * sizeof(float) * codebooks_per_round(shape) * shape.width),
        matrix(vector * static_cast<double>(shape.padded())),
        rotation_training(matrix + 2 * codebooks) {}

  static constexpr double kList = 96;  // sizes, norms and directory entries
  double vector;
  double sample_row;
  double query;
  double table_row;
  double encoded_row;
  double codebooks;
  double codebook_round;
  double matrix;
  double rotation_training;
};

// A search of a large table takes as long as its probed rows do, and their share falls with about
// the root of the number of lists. So that number rises faster than the root of the rows.
double default_lists(double rows, const Shape& shape) {
  const double wanted = std::max(2 * std::sqrt(rows), 0.05 * std::pow(rows, 0.8));
  // Each list's last page is half empty, so short lists waste space.
  const double filling =
      rows / std::max(64.0, 16384.0 / static_cast<double>(shape.code_bytes() + 14));
  return std::min(
      {wanted, filling, kMaxDefaultCentroidBytes / Costs(shape, 0).vector, double{kMaxLists}});
}

// 4-bit codes are for the CPU, on which each search would read the whole matrix.
bool suits_rotation(const SizingInput& input, const Costs& costs) {
  const Shape& shape = input.codes;
  return shape.bits == 8 && shape.width > 1 && shape.subvectors > 1 &&
         shape.padded() <= kMaxRotated &&
         costs.matrix <= kRotationShareOfCodes * input.rows * shape.subvectors &&
         costs.rotation_training <=
             kRotationShareOfMemory * static_cast<double>(input.memory_bytes);
}

// `memory` is what is left after the lists and the queries.
void plan_training(const Costs& costs, double memory, BuildPlan& plan) {
  const double lists = plan.shape.lists;
  const double list_rows =
      std::clamp(kListSampleBytes / costs.vector, kMinRowsPerList * lists, kRowsPerList * lists);
  const double batch =
      std::clamp(std::min(memory / 6, kMaxSharedBytes) / kRowBatches / costs.table_row,
                 kMinBatchRows, kMaxBatchRows);
  // Each of these is needed in a phase of its own.
  const double scratch =
      std::max(kRowBatches * batch * costs.table_row,
               costs.codebook_round + (plan.may_rotate ? costs.rotation_training : 0));
  const double wanted = std::clamp(list_rows, kTargetCodebookRows, 2 * kTargetCodebookRows);
  plan.sample_rows =
      plan.queries + static_cast<size_t>(std::clamp((memory - scratch) / costs.sample_row,
                                                    kMinCodebookRows, wanted));
  plan.list_rows = static_cast<size_t>(list_rows);
  plan.sample_batch_rows = static_cast<size_t>(batch);
}

void plan_encoding(const Costs& costs, double memory, double rows, BuildPlan& plan) {
  const double scratch_rows = kMinBatchRows + (plan.may_rotate ? double{kRotatedRows} : 0);
  const double spare = memory - costs.codebooks - scratch_rows * costs.vector;
  const double batch_row = kRowBatches * costs.table_row + kEncodedBatches * costs.encoded_row;
  const double batch = std::clamp(std::min(rows, std::min(spare / 2, kMaxSharedBytes) / batch_row),
                                  kMinBatchRows, kMaxBatchRows);
  plan.batch_rows = static_cast<size_t>(batch);
  plan.buffer_bytes =
      static_cast<size_t>(std::clamp(spare - batch * batch_row, kMinBufferBytes, kMaxBufferBytes));
}

}  // namespace

// The default is two bits for each dimension, or more while the codes fit in 64 bytes: scanning
// those costs less than the reranking that they save.
Shape choose_codes(uint32_t dimensions, uint32_t codes, uint32_t bits, bool refined) {
  if (codes == 0) {
    const uint32_t bytes = divide_up(dimensions, std::min(4U, divide_up(dimensions, 64)));
    codes = std::min(dimensions, bytes * 8 / bits);
  }
  Shape shape = Shape::of_codes(dimensions, codes, bits);
  shape.refined = refined ? 1 : 0;
  return shape;
}

uint32_t codebooks_per_round(const Shape& shape) {
  return std::min(shape.subvectors, std::clamp(128 / shape.width, 1U, 32U));
}

BuildPlan plan_build(const SizingInput& input) {
  const Costs costs(input.codes, input.words);
  const double wanted = input.lists != 0 ? input.lists : default_lists(input.rows, input.codes);
  const double lists = std::max(1.0, std::floor(std::min(wanted, input.rows / kMinRowsPerList)));
  const double memory = kUsableShare * static_cast<double>(input.memory_bytes);
  const double queries = std::floor(
      std::clamp(std::min(input.rows / 8, memory / 7 / costs.query), kMinQueries, kMaxQueries));

  BuildPlan plan{};
  plan.shape = input.codes;
  plan.shape.lists = static_cast<uint32_t>(lists);
  plan.may_rotate = suits_rotation(input, costs);
  plan.queries = static_cast<size_t>(queries);
  // Smaller batches would slow a build with very many lists far more than they save.
  const double after_lists = std::max(memory / 2, memory - lists * Costs::kList);
  plan_training(costs, after_lists - 2 * queries * costs.vector, plan);
  plan_encoding(costs, after_lists - queries * costs.query, input.rows, plan);
  return plan;
}

unsigned most_threads(uint32_t dimensions, size_t memory_bytes) {
  constexpr size_t kThreadVectors = Panels::kBlockRows + 10;
  const double each =
      kThreadBytes + static_cast<double>(kThreadVectors * dimensions * sizeof(float));
  return 1 + static_cast<unsigned>(kThreadShare * static_cast<double>(memory_bytes) / each);
}

}  // namespace gpuivfpq
