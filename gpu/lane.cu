#include "lane.cuh"

#include <algorithm>
#include <bit>
#include <cstring>

#include "batch.cuh"
#include "pairs.cuh"
#include "resident.cuh"

namespace gpuivfpq::gpu {
namespace {

// Sizes vary from batch to batch; rounding up keeps an array from growing again and again.
template <class Item>
Item* room(DeviceArray<Item>& array, size_t size) {
  return array.reserve(std::bit_ceil(size));
}

class GpuLane final : public Lane {
 public:
  GpuLane(std::shared_ptr<Context> context, Urgency urgency)
      : context_(std::move(context)), stream_(urgency == Urgency::kForeground ? -1 : 0) {}

  ~GpuLane() override {
    cudaStreamSynchronize(stream_);
    context_->uploader().end_reading(done_);
  }

  void start(Resident& resident, std::span<const Query> queries) override {
    auto& index = static_cast<GpuResident&>(resident);
    Batch batch = prepare(index, queries);
    uint32_t probes = 0;
    uint32_t count = 0;
    for (const Query& query : queries) {
      probes = std::max(probes, query.search.probes);
      count = std::max(count, query.search.count);
    }
    const size_t padded = batch.index.shape.padded();

    if (batch.index.shape.rotated != 0) {
      float* rotated = room(rotated_, batch.size * padded);
      dot_products(stream_, Points::packed(batch.vectors, batch.size, padded), index.rotation(),
                   padded, rotated);
      batch.vectors = rotated;
    }
    context_->uploader().begin_reading(batch.index.lists, stream_, done_);
    squared_distances(stream_, Points::packed(batch.vectors, batch.size, padded),
                      batch.index.centroids, batch.index.shape.lists, batch.coarse);
    plan_batch(stream_, batch);
    scan_batch(stream_, *context_, batch, index.most_groups(probes));
    select_batch(stream_, batch);
    if (batch.refine) refine_batch(stream_, batch, count);
    done_.record(stream_);
  }

  bool finished() override {
    if (!done_.passed()) return false;
    context_->uploader().end_reading(done_);
    return true;
  }

  std::span<const Candidate> result(size_t query) const override {
    const auto* tasks = reinterpret_cast<const Task*>(host_input_.data());
    return {results_.data() + tasks[query].first_result, found_.data()[query]};
  }

 private:
  // Sends the tasks and their vectors in one copy, and sizes the arrays for the worst case.
  Batch prepare(GpuResident& index, std::span<const Query> queries) {
    const IndexView view = index.view();
    const size_t size = queries.size();
    const size_t task_bytes = divide_up(size * sizeof(Task), 128) * 128;
    const size_t vector_bytes = view.shape.padded() * sizeof(float);
    const size_t input_bytes = task_bytes + size * vector_bytes;
    std::byte* input = host_input_.reserve(input_bytes);
    Task next{};
    for (size_t q = 0; q < size; ++q) {
      const size_t groups = index.most_groups(queries[q].search.probes);
      next.search = queries[q].search;
      next.search.count = std::min<size_t>(next.search.count, groups * kWarp);
      reinterpret_cast<Task*>(input)[q] = next;
      std::memcpy(input + task_bytes + q * vector_bytes, queries[q].vector, vector_bytes);
      next.first_probe += next.search.probes;
      next.first_group += groups;
      next.first_result += next.search.count;
    }

    const Precision precision = queries.front().search.precision;
    const size_t table_words = size_t{plane_count(view.shape.subvectors, precision)} * kPlaneWords;

    const Batch batch{view,
                      static_cast<uint32_t>(size),
                      precision,
                      queries.front().search.refine,
                      reinterpret_cast<const Task*>(room(input_, input_bytes)),
                      reinterpret_cast<const float*>(input_.data() + task_bytes),
                      room(coarse_, size * view.shape.lists),
                      room(tables_, size * table_words),
                      room(probes_, next.first_probe),
                      room(keys_, next.first_group * kWarp),
                      room(minima_, next.first_group),
                      room(picks_, 2 * next.first_result),
                      room(selected_, next.first_result),
                      results_.reserve(next.first_result),
                      found_.reserve(size)};
    input_.upload(input, input_bytes);
    return batch;
  }

  std::shared_ptr<Context> context_;
  Stream stream_;
  Event done_;
  PinnedArray<std::byte> host_input_;
  PinnedArray<Candidate> results_;
  PinnedArray<uint32_t> found_;
  DeviceArray<std::byte> input_{stream_};
  DeviceArray<float> rotated_{stream_};
  DeviceArray<float> coarse_{stream_};
  DeviceArray<uint32_t> tables_{stream_};
  DeviceArray<Probe> probes_{stream_};
  DeviceArray<Key> keys_{stream_};
  DeviceArray<Key> minima_{stream_};
  DeviceArray<uint32_t> picks_{stream_};
  DeviceArray<Candidate> selected_{stream_};
};

}  // namespace

std::unique_ptr<Lane> make_lane(std::shared_ptr<Context> context, Urgency urgency) {
  return std::make_unique<GpuLane>(std::move(context), urgency);
}

}  // namespace gpuivfpq::gpu
