#include "search_stream.cuh"

#include <algorithm>
#include <bit>
#include <cstring>

#include "batch.cuh"
#include "pairwise_distance.cuh"
#include "resident_index.cuh"

namespace gpuivfpq::gpu {
namespace {

// For inner product, a threshold prepass first searches this many lists. The highest key that it
// selects becomes the limit of the full search, which can then skip the rows whose norms are too
// small. This changes no result.
constexpr uint32_t kPrepassProbes = 8;
// The prepass takes four more launches, which pay off only in a scan of this many table lookups.
constexpr size_t kMinPrepassLookups = 64 << 20;

// Sizes vary from batch to batch; rounding up keeps an array from growing again and again.
template <class Item>
Item* reserve_rounded(DeviceArray<Item>& array, size_t size) {
  return array.reserve(std::bit_ceil(size));
}

class GpuSearchStream final : public SearchStream {
 public:
  GpuSearchStream(std::shared_ptr<GpuResources> resources, StreamPriority priority)
      : resources_(std::move(resources)),
        stream_(resources_->pool(), priority == StreamPriority::kHigh ? -1 : 0) {}

  ~GpuSearchStream() override {
    cudaStreamSynchronize(stream_);
    resources_->uploader().end_reading(done_);
  }

  void start(ResidentIndex& resident, std::span<const EngineQuery> queries) override {
    auto& index = static_cast<GpuResidentIndex&>(resident);
    Batch batch = prepare(index, queries);
    uint32_t probes = 0;
    uint32_t count = 0;
    const Shape& shape = batch.index.shape;
    for (const EngineQuery& query : queries) {
      probes = std::max(probes, query.max_probes(shape));
      count = std::max(count, query.count);
    }
    const size_t padded = shape.padded();
    const size_t groups = index.max_groups(probes);
    const EngineQuery& first = queries.front();
    uint32_t* passing = first.filter.empty()
                            ? nullptr
                            : reserve_rounded(passing_, size_t{batch.size} * shape.lists);

    if (shape.rotated != 0) {
      float* rotated = reserve_rounded(rotated_, batch.size * padded);
      dot_products(stream_, Points::packed(batch.vectors, batch.size, padded), index.rotation(),
                   padded, rotated);
      batch.vectors = rotated;
    }
    resources_->uploader().begin_reading(batch.index.lists, stream_, done_);
    squared_distances(stream_, Points::packed(batch.vectors, batch.size, padded),
                      batch.index.centroids, shape.lists, batch.coarse);
    if (passing != nullptr) fit_probes_to_filters(stream_, batch, passing);
    if (passing == nullptr && first.scoring.slope != 0 && probes >= 4 * kPrepassProbes &&
        batch.size * groups * kWarp * shape.subvectors >= kMinPrepassLookups) {
      threshold_prepass(index, batch);
      select_probes(stream_, batch);
    } else {
      select_probes_and_fill_tables(stream_, batch);
    }
    scan_batch(stream_, *resources_, batch, groups);
    select_batch(stream_, batch);
    if (first.refine) refine_batch(stream_, batch, count);
    done_.record(stream_);
  }

  bool finished() override {
    if (!done_.completed()) return false;
    resources_->uploader().end_reading(done_);
    return true;
  }

  std::span<const Candidate> result(size_t query) const override {
    const auto* tasks = reinterpret_cast<const Task*>(host_input_.data());
    return {results_.data() + tasks[query].first_result, summaries_.data()[query].found};
  }

  ProbeCounts counts(size_t query) const override { return summaries_.data()[query].counts; }

 private:
  // Also fills the lookup tables, which the full search reuses.
  void threshold_prepass(GpuResidentIndex& index, const Batch& batch) {
    Batch prepass = batch;
    prepass.tasks += batch.size;
    prepass.keep_on_device = true;
    select_probes_and_fill_tables(stream_, prepass);
    scan_batch(stream_, *resources_, prepass, index.max_groups(kPrepassProbes));
    select_batch(stream_, prepass);
    apply_prepass_limits(stream_, batch);
  }

  // Uploads the tasks, their prepass tasks, their vectors and their filters in one copy, and sizes
  // the arrays for the worst case.
  Batch prepare(GpuResidentIndex& index, std::span<const EngineQuery> queries) {
    const IndexView view = index.view();
    const size_t size = queries.size();
    const size_t task_bytes = divide_up(2 * size * sizeof(Task), 128) * 128;
    const size_t vector_bytes = view.shape.padded() * sizeof(float);
    size_t filter_offset = divide_up(task_bytes + size * vector_bytes, 16) * 16;
    size_t input_bytes = filter_offset;
    for (const EngineQuery& query : queries) input_bytes += query.filter.bytes();
    std::byte* input = host_input_.reserve(input_bytes);
    std::byte* on_device = reserve_rounded(input_, input_bytes);

    // Copies one of a filter's arrays to the input, and points to where it will be on the device.
    const auto stage = [&]<class Item>(const Item*& items, size_t count) {
      std::copy_n(items, count, reinterpret_cast<Item*>(input + filter_offset));
      items = reinterpret_cast<const Item*>(on_device + filter_offset);
      filter_offset += count * sizeof(Item);
    };
    auto* tasks = reinterpret_cast<Task*>(input);
    Task next{};
    for (size_t q = 0; q < size; ++q) {
      const EngineQuery& query = queries[q];
      const uint32_t probes = query.max_probes(view.shape);
      const size_t groups = index.max_groups(probes);
      next.query = query;
      next.query.count = std::min<size_t>(query.count, groups * kWarp);
      Filter& filter = next.query.filter;
      stage(filter.intervals, filter.size);
      stage(filter.rows.words, filter.rows.size);
      tasks[q] = tasks[size + q] = next;
      tasks[size + q].query.probes = std::min(query.probes, kPrepassProbes);
      std::memcpy(input + task_bytes + q * vector_bytes, query.vector, vector_bytes);
      next.first_probe += probes;
      next.first_group += groups;
      next.first_result += next.query.count;
    }

    const Precision precision = queries.front().precision;
    const size_t table_words = size_t{plane_count(view.shape.subvectors, precision)} * kPlaneWords;

    const Batch batch{view,
                      static_cast<uint32_t>(size),
                      precision,
                      queries.front().refine,
                      queries.front().has_prefilter(),
                      reinterpret_cast<Task*>(on_device),
                      reinterpret_cast<const float*>(on_device + task_bytes),
                      reserve_rounded(coarse_, size * view.shape.lists),
                      reserve_rounded(tables_, size * table_words),
                      reserve_rounded(probes_, next.first_probe),
                      reserve_rounded(keys_, next.first_group * kWarp),
                      reserve_rounded(minima_, next.first_group),
                      reserve_rounded(best_indexes_, 2 * next.first_result),
                      reserve_rounded(selected_, next.first_result),
                      results_.reserve(next.first_result),
                      summaries_.reserve(size)};
    input_.upload(input, input_bytes);
    return batch;
  }

  std::shared_ptr<GpuResources> resources_;
  Stream stream_;
  Event done_;
  PinnedArray<std::byte> host_input_;
  PinnedArray<Candidate> results_;
  PinnedArray<QuerySummary> summaries_;
  DeviceArray<std::byte> input_{stream_};
  DeviceArray<float> rotated_{stream_};
  DeviceArray<float> coarse_{stream_};
  DeviceArray<uint32_t> passing_{stream_};
  DeviceArray<uint32_t> tables_{stream_};
  DeviceArray<Probe> probes_{stream_};
  DeviceArray<Key> keys_{stream_};
  DeviceArray<Key> minima_{stream_};
  DeviceArray<uint32_t> best_indexes_{stream_};
  DeviceArray<Candidate> selected_{stream_};
};

}  // namespace

std::unique_ptr<SearchStream> make_search_stream(std::shared_ptr<GpuResources> resources,
                                                 StreamPriority priority) {
  return std::make_unique<GpuSearchStream>(std::move(resources), priority);
}

}  // namespace gpuivfpq::gpu
