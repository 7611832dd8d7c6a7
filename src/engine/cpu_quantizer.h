// Encoding and searching on the CPU, over rows that are stored elsewhere.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/panels.h"

namespace gpuivfpq {

using RunVisitor = std::function<void(const RowRun&)>;
// Shows each run of a list to the visitor, in any order.
using ListReader = std::function<void(uint32_t list, const RunVisitor&)>;

// The squared distance from a prepared vector to each centroid.
std::vector<float> centroid_distances(const Quantizer& quantizer, const float* vector);

class CpuQuantizer final : public Encoder {
 public:
  explicit CpuQuantizer(std::shared_ptr<const Quantizer> quantizer);

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override;
  // In no order.
  std::vector<Candidate> search(const Query& query, const ListReader& read_list) const;

  size_t bytes() const;

 private:
  void assign(const float* rows, size_t count, uint32_t* lists);
  // r, for codes that lie together.
  std::vector<float> decode(const uint8_t* codes) const;
  // Also writes the fine code, if there is one.
  Encoding describe(uint32_t list, const float* residual, uint8_t* codes) const;
  float refined_distance(const float* vector, uint32_t list, const uint8_t* codes) const;

  std::shared_ptr<const Quantizer> quantizer_;
  Panels codebooks_;
  std::optional<Panels> centroids_;  // made for the first batch; single rows do without
};

}  // namespace gpuivfpq
