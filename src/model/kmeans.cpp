#include "model/kmeans.h"

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "engine/codebooks.h"
#include "model/sizing.h"

namespace gpuivfpq {
namespace {

constexpr int kSteps = 12;
// The last steps split no cluster, so that the centroids can converge.
constexpr int kStepsWithoutSplits = 2;

// Runs Lloyd's algorithm on each subspace of the points.
class KMeans {
 public:
  // The first points become the initial centroids.
  KMeans(Engine& engine, const Points& points, uint32_t clusters, float* centroids)
      : points_(points),
        rows_(points.rows),
        clusters_(clusters),
        centroids_(centroids),
        sizes_(points.subspaces * clusters_),
        random_(points.rows),
        clustering_(engine.clustering(points, clusters)) {
    for (size_t subspace = 0; subspace < points_.subspaces; ++subspace) {
      for (size_t cluster = 0; cluster < std::min(clusters_, rows_); ++cluster) {
        std::copy_n(point(subspace, cluster), points_.width, centroid(subspace, cluster));
      }
    }
  }

  size_t rows() const { return rows_; }

  // Adds points of one subspace. By reservoir sampling, each is as likely as any other point to be
  // an initial centroid.
  void add(const float* rows, size_t count) {
    clustering_->add(rows, count);
    for (size_t r = 0; r < count; ++r, ++rows_) {
      const size_t place = rows_ < clusters_ ? rows_ : random_() % (rows_ + 1);
      if (place < clusters_)
        std::copy_n(rows + r * points_.width, points_.width, centroid(0, place));
    }
  }

  // A cluster of fewer than `min_size` points gives up its centroid to split another.
  void run(uint32_t min_size, const StepReport& report) {
    min_size_ = min_size;
    uint64_t done = 0;
    const Clustering::Progress progress = [&](size_t rows) {
      report(done += rows, kSteps * rows_);
    };
    progress(0);
    for (int step = 0; step < kSteps; ++step) {
      clustering_->step(centroids_, sizes_.data(), progress);
      if (step >= kSteps - kStepsWithoutSplits) continue;
      for (size_t subspace = 0; subspace < points_.subspaces; ++subspace) rebalance(subspace);
    }
  }

 private:
  const float* point(size_t subspace, size_t row) const {
    return points_.data + row * points_.stride + subspace * points_.width;
  }
  float* centroid(size_t subspace, size_t cluster) const {
    return centroids_ + (subspace * clusters_ + cluster) * points_.width;
  }

  // Moves the centroid of each undersized cluster next to another centroid, where it takes about
  // half of that one's points. Larger clusters are more likely to be split, but the choice is
  // random, since a cluster may consist of duplicates of one point.
  void rebalance(size_t subspace) {
    const std::span sizes(&sizes_[subspace * clusters_], clusters_);
    const auto weight = [&](double middle) {
      const uint32_t size = sizes[static_cast<size_t>(middle)];
      return size < min_size_ ? 0.0 : size;
    };
    std::discrete_distribution<size_t> cluster_to_split(clusters_, 0,
                                                        static_cast<double>(clusters_), weight);
    for (size_t cluster = 0; cluster < clusters_; ++cluster) {
      if (sizes[cluster] >= min_size_) continue;
      const float* split_centroid = centroid(subspace, cluster_to_split(random_));
      std::transform(split_centroid, split_centroid + points_.width,
                     point(subspace, random_() % points_.rows), centroid(subspace, cluster),
                     [](float from, float toward) { return from + (toward - from) / 64; });
    }
  }

  Points points_;
  size_t rows_;  // with the added ones
  size_t clusters_;
  uint32_t min_size_ = 1;
  float* centroids_;  // [subspaces][clusters][width]
  std::vector<uint32_t> sizes_;
  std::mt19937_64 random_;
  std::unique_ptr<Clustering> clustering_;
};

// Learns 16 codewords for each half of each subvector, and writes all 256 combinations.
void train_halves(Engine& engine, Points points, float* codebooks, const StepReport& report) {
  points.subspaces *= 2;
  points.width /= 2;
  std::vector<float> halves(size_t{points.subspaces} * kHalfCodewords * points.width);
  KMeans(engine, points, kHalfCodewords, halves.data()).run(1, report);
  for (size_t subspace = 0; subspace < points.subspaces; subspace += 2) {
    const float* low = &halves[subspace * kHalfCodewords * points.width];
    const float* high = low + size_t{kHalfCodewords} * points.width;
    for (size_t code = 0; code < kCodewords; ++code) {
      codebooks = std::copy_n(low + code % kHalfCodewords * points.width, points.width, codebooks);
      codebooks = std::copy_n(high + code / kHalfCodewords * points.width, points.width, codebooks);
    }
  }
}

}  // namespace

void train_lists(Engine& engine, std::span<const float> sample, const RowSource& more,
                 Quantizer& quantizer, const StepReport& report) {
  Shape shape = quantizer.shape();
  const size_t size = shape.padded();
  KMeans means(engine, Points::packed(sample.data(), sample.size() / size, size), shape.lists,
               quantizer.centroids());
  if (more) more(engine, [&](const float* rows, size_t count) { means.add(rows, count); });
  if (means.rows() > shape.lists) {
    return means.run(std::max<size_t>(1, means.rows() / shape.lists / 4), report);
  }
  // Every row is a centroid already.
  shape.lists = means.rows();
  quantizer.shrink(shape);
}

void train_codebooks(Engine& engine, std::span<const float> residuals, Quantizer& quantizer,
                     const StepReport& report) {
  constexpr size_t kEnoughRows = size_t{256} * kCodewords;
  const Shape& shape = quantizer.shape();
  const size_t rows = std::min(kEnoughRows, residuals.size() / shape.padded());
  const uint32_t round = codebooks_per_round(shape);
  for (uint32_t first = 0; first < shape.subvectors; first += round) {
    const size_t offset = size_t{first} * shape.width;
    const Points points{residuals.data() + offset, rows, shape.padded(),
                        std::min(round, shape.subvectors - first), shape.width};
    float* codebooks = quantizer.codebooks() + offset * kCodewords;
    const StepReport report_round = [&](uint64_t /*done*/, uint64_t /*total*/) {
      report(first, shape.subvectors);
    };
    if (shape.bits == 4) {
      train_halves(engine, points, codebooks, report_round);
    } else {
      KMeans(engine, points, kCodewords, codebooks).run(1, report_round);
    }
  }
}

}  // namespace gpuivfpq
