#include "clustering.cuh"

#include <algorithm>
#include <vector>

#include "assigner.cuh"

namespace gpuivfpq::gpu {
namespace {

// Added points are kept in slabs of this size. A step reports its progress after each.
constexpr size_t kSlabFloats = size_t{16} << 20;

// A thread adds one component of one point to its cluster. The points are packed.
__global__ void accumulate_kernel(Points points, const uint32_t* __restrict__ labels,
                                  uint32_t clusters, float* sums, uint32_t* sizes) {
  const size_t at = global_thread_index();
  if (at >= points.rows * points.stride) return;
  const size_t subvector = at / points.width;
  const size_t cluster = subvector % points.subspaces * clusters + labels[subvector];
  atomicAdd(&sums[cluster * points.width + at % points.width], points.data[at]);
  if (at % points.width == 0) atomicAdd(&sizes[cluster], 1);
}

// A thread moves one component of one centroid to its cluster's mean.
__global__ void mean_kernel(const float* __restrict__ sums, const uint32_t* __restrict__ sizes,
                            size_t floats, uint32_t width, float* __restrict__ centroids) {
  const size_t at = global_thread_index();
  if (at < floats && sizes[at / width] > 0) centroids[at] = sums[at] / sizes[at / width];
}

class GpuClustering final : public Clustering {
 public:
  GpuClustering(std::shared_ptr<GpuResources> resources, const Points& points, uint32_t clusters)
      : resources_(std::move(resources)),
        subspaces_(points.subspaces),
        width_(points.width),
        clusters_(clusters) {
    add_slab(points.rows).rows = points.rows;
    const size_t row_bytes = stride() * sizeof(float);
    check(cudaMemcpy2DAsync(slabs_[0].values.data(), row_bytes, points.data,
                            points.stride * sizeof(float), row_bytes, points.rows,
                            cudaMemcpyHostToDevice, stream()));
  }

  void add(const float* rows, size_t count) override {
    while (count > 0) {
      if (room() == 0) add_slab(std::min<size_t>(kSlabFloats / stride(), kMaxSlabRows));
      Slab& slab = slabs_.back();
      const size_t taken = std::min(count, room());
      check(cudaMemcpyAsync(slab.values.data() + slab.rows * stride(), rows,
                            taken * stride() * sizeof(float), cudaMemcpyHostToDevice, stream()));
      slab.rows += taken;
      rows += taken * stride();
      count -= taken;
    }
    stream().wait();
  }

  void step(float* centroids, uint32_t* sizes, const Progress& progress) override {
    const size_t count = size_t{subspaces_} * clusters_;
    const size_t floats = count * width_;
    Assigner assigner(*resources_, centroids_.upload(centroids, floats), clusters_);
    sums_.zeros(floats);
    sizes_.zeros(count);
    for (const Slab& slab : slabs_) {
      assigner.assign(points_of(slab), labels_.reserve(slab.rows * subspaces_));
      accumulate_kernel<<<divide_up(slab.rows * stride(), kThreads), kThreads, 0, stream()>>>(
          points_of(slab), labels_.data(), clusters_, sums_.data(), sizes_.data());
      check_launch();
      stream().wait();
      progress(slab.rows);
    }
    mean_kernel<<<divide_up(floats, kThreads), kThreads, 0, stream()>>>(
        sums_.data(), sizes_.data(), floats, width_, centroids_.data());
    check_launch();
    centroids_.download(centroids, floats);
    sizes_.download(sizes, count);
  }

  std::vector<uint32_t> labels(const float* centroids) override {
    std::vector<uint32_t> labels(slabs_[0].rows * subspaces_);
    Assigner assigner(*resources_, centroids_.upload(centroids, clusters_ * stride()), clusters_);
    assigner.assign(points_of(slabs_[0]), labels_.reserve(labels.size()));
    labels_.download(labels.data(), labels.size());
    return labels;
  }

 private:
  static constexpr size_t kMaxSlabRows = 256 << 10;

  struct Slab {
    DeviceArray<float> values;
    size_t rows = 0;
  };

  const Stream& stream() const { return resources_->stream(); }
  size_t stride() const { return size_t{subspaces_} * width_; }
  size_t room() const { return slabs_.back().values.size() / stride() - slabs_.back().rows; }
  Points points_of(const Slab& slab) const {
    return {slab.values.data(), slab.rows, stride(), subspaces_, width_};
  }
  Slab& add_slab(size_t rows) {
    slabs_.push_back({DeviceArray<float>(stream(), rows * stride())});
    return slabs_.back();
  }

  std::shared_ptr<GpuResources> resources_;
  uint32_t subspaces_;
  uint32_t width_;
  uint32_t clusters_;
  std::vector<Slab> slabs_;  // the first holds the points that the object was created with
  DeviceArray<float> centroids_{stream()};
  DeviceArray<float> sums_{stream()};
  DeviceArray<uint32_t> sizes_{stream()};
  DeviceArray<uint32_t> labels_{stream()};
};

}  // namespace

std::unique_ptr<Clustering> make_clustering(std::shared_ptr<GpuResources> resources,
                                            const Points& points, uint32_t clusters) {
  return std::make_unique<GpuClustering>(std::move(resources), points, clusters);
}

}  // namespace gpuivfpq::gpu
