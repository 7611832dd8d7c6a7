#include "engine/cpu_clustering.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "engine/centroid_finder.h"
#include "engine/panels.h"

namespace gpuivfpq {
namespace {

class MemoryFile final : public SpillFile {
 public:
  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    bytes_.resize(std::max(bytes_.size(), offset + bytes.size()));
    std::ranges::copy(bytes, &bytes_[offset]);
  }
  void read(uint64_t offset, std::span<std::byte> bytes) override {
    std::copy_n(&bytes_[offset], bytes.size(), bytes.begin());
  }

 private:
  std::vector<std::byte> bytes_;
};

// A step reads the points twice: to assign them, and then to add them up in the centroids' place.
// The file has the added points, and after them the labels that the first pass gave them.
class CpuClustering final : public Clustering {
 public:
  CpuClustering(const Points& points, uint32_t clusters, Threads threads, SpillFactory spill)
      : points_(points),
        clusters_(clusters),
        threads_(std::move(threads)),
        spill_(std::move(spill)) {}

  void add(const float* rows, size_t count) override {
    if (count == 0) return;
    if (!file_) file_ = spill_ ? spill_() : std::make_unique<MemoryFile>();
    file_->write(row_offset(added_), std::as_bytes(std::span(rows, count * row_floats())));
    added_ += count;
    batch_rows_ = std::max(batch_rows_, count);
  }

  void step(float* centroids, uint32_t* sizes, const Progress& progress) override {
    const size_t count = size_t{points_.subspaces} * clusters_;
    std::vector<uint32_t> labels(points_.rows * points_.subspaces);
    const Assign assign = assigner(centroids);
    assign(points_, labels.data());
    progress(points_.rows);
    for_batches([&](const Points& batch, std::span<uint32_t> its_labels, uint64_t label_offset) {
      assign(batch, its_labels.data());
      file_->write(label_offset, std::as_bytes(its_labels));
      progress(batch.rows);
    });

    std::fill_n(sizes, count, 0);
    accumulate(points_, labels.data(), centroids, sizes);
    for_batches([&](const Points& batch, std::span<uint32_t> its_labels, uint64_t label_offset) {
      file_->read(label_offset, std::as_writable_bytes(its_labels));
      accumulate(batch, its_labels.data(), centroids, sizes);
    });
    for (size_t cluster = 0; cluster < count; ++cluster) {
      const float share = 1.0F / static_cast<float>(std::max(sizes[cluster], 1U));
      for (float& sum : std::span(centroids + cluster * points_.width, points_.width)) sum *= share;
    }
  }

  std::vector<uint32_t> labels(const float* centroids) override {
    std::vector<uint32_t> labels(points_.rows * points_.subspaces);
    assigner(centroids)(points_, labels.data());
    return labels;
  }

 private:
  using Assign = std::function<void(const Points&, uint32_t* labels)>;

  size_t row_floats() const { return size_t{points_.subspaces} * points_.width; }
  uint64_t row_offset(size_t row) const { return row * row_floats() * sizeof(float); }

  Assign assigner(const float* centroids) const {
    if (points_.subspaces == 1) {
      return [finder = CentroidFinder(centroids, clusters_, points_.width, threads_)](
                 const Points& points, uint32_t* labels) { finder.assign(points, labels); };
    }
    return [this, codewords = Panels(centroids, points_.subspaces, clusters_, points_.width)](
               const Points& points, uint32_t* labels) { assign_codes(codewords, points, labels); };
  }

  void assign_codes(const Panels& codewords, const Points& points, uint32_t* labels) const {
    threads_.for_blocks(points.rows, Panels::kBlockRows, [&](size_t first, size_t rows) {
      std::array<uint32_t, Panels::kBlockRows> nearest{};
      for (size_t subspace = 0; subspace < points.subspaces; ++subspace) {
        codewords.nearest(subspace, points.data + first * points.stride + subspace * points.width,
                          points.stride, rows, nearest.data());
        for (size_t r = 0; r < rows; ++r)
          labels[(first + r) * points.subspaces + subspace] = nearest[r];
      }
    });
  }

  // One thread does all the adding, so that the sums do not depend on the number of threads. A
  // cluster's first point replaces its centroid.
  void accumulate(const Points& points, const uint32_t* labels, float* sums,
                  uint32_t* sizes) const {
    for (size_t row = 0; row < points.rows; ++row) {
      if (row % 1024 == 0) threads_.poll();
      for (size_t subspace = 0; subspace < points.subspaces; ++subspace) {
        const size_t cluster = subspace * clusters_ + labels[row * points.subspaces + subspace];
        const float* point = points.data + row * points.stride + subspace * points.width;
        float* sum = sums + cluster * points.width;
        if (sizes[cluster]++ == 0) std::fill_n(sum, points.width, 0.0F);
        std::transform(sum, sum + points.width, point, sum, std::plus<>());
      }
    }
  }

  // Visits each batch of the added points, with room for its labels and their offset in the file.
  template <class Visit>
  void for_batches(Visit visit) {
    std::vector<float> rows(batch_rows_ * row_floats());
    std::vector<uint32_t> labels(batch_rows_ * points_.subspaces);
    for (size_t first = 0; first < added_; first += batch_rows_) {
      const size_t count = std::min(batch_rows_, added_ - first);
      file_->read(row_offset(first),
                  std::as_writable_bytes(std::span(rows).first(count * row_floats())));
      visit(Points{rows.data(), count, row_floats(), points_.subspaces, points_.width},
            std::span(labels).first(count * points_.subspaces),
            row_offset(added_) + first * points_.subspaces * sizeof(uint32_t));
    }
  }

  Points points_;
  uint32_t clusters_;
  Threads threads_;
  SpillFactory spill_;
  std::unique_ptr<SpillFile> file_;
  size_t added_ = 0;
  size_t batch_rows_ = 0;  // the most that were added at once, and so that the caller has room for
};

}  // namespace

std::unique_ptr<Clustering> make_cpu_clustering(const Points& points, uint32_t clusters,
                                                const Threads& threads, const SpillFactory& spill) {
  return std::make_unique<CpuClustering>(points, clusters, threads, spill);
}

}  // namespace gpuivfpq
