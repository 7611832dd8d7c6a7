#include "search_stream.cuh"

#include <algorithm>
#include <bit>
#include <cstring>

#include "batch.cuh"
#include "block_select.cuh"
#include "host_lists.cuh"
#include "pairwise_distance.cuh"
#include "resident_index.cuh"
#include "vector_layout.cuh"

namespace gpuivfpq::gpu {
namespace {

// For inner product, a threshold prepass first searches this many lists. The highest key that it
// selects becomes the limit of the full search, which can then skip the rows whose norms are too
// small. This changes no result.
constexpr uint32_t kPrepassProbes = 8;
// The prepass takes four more launches, which pay off only in a scan of this many table lookups.
constexpr size_t kMinPrepassLookups = 64 << 20;

// A filtered search first counts the passing rows in this many times its probes, or in lists that
// would fill the scratch memory divided by this. If too few pass, it tries this many times as many.
constexpr uint32_t kFilterGrowth = 8;

// A stream of low priority has short pieces. A vector scan gets through this many times the rows in
// the same time.
constexpr size_t kVectorScanGrowth = 2;

// Sizes vary from batch to batch; rounding up keeps an array from growing again and again.
template <class Item>
Item* reserve_rounded(DeviceArray<Item>& array, size_t size) {
  return array.reserve(std::bit_ceil(size) + kKeyOverrun);
}

class GpuSearchStream final : public SearchStream {
 public:
  GpuSearchStream(std::shared_ptr<GpuResources> resources, const StreamOptions& options)
      : resources_(std::move(resources)),
        scratch_groups_(divide_up(options.scratch_rows, kWarp)),
        staging_bytes_(options.staging_bytes),
        vector_scan_groups_(options.priority == StreamPriority::kLow
                                ? kVectorScanGrowth * scratch_groups_
                                : scratch_groups_),
        stream_(resources_->pool(),
                options.priority == StreamPriority::kHigh ? kHighPriority : kLowPriority) {}

  ~GpuSearchStream() override {
    cudaStreamSynchronize(stream_);
    cudaStreamSynchronize(slow_stream_);
    resources_->uploader().end_reading(done_);
  }

  void start(ResidentIndex& resident, std::span<const EngineQuery> queries,
             KeySource source) override {
    index_ = &static_cast<GpuResidentIndex&>(resident);
    changes_at_start_ = index_->changes();
    stage_input(queries, source);
    launch_first_piece(stream_);
  }

  bool finished() override {
    if (!done_.completed()) return false;
    resources_->uploader().end_reading(done_);
    const std::span summaries(summaries_.data(), batch_.size);
    if (std::ranges::any_of(summaries, &QuerySummary::needs_more_lists)) {
      widen_filtered_searches();
      launch_first_piece(slow_stream_);
    } else if (std::ranges::any_of(summaries, &QuerySummary::has_more_pieces)) {
      ++batch_.piece;
      resources_->uploader().begin_reading(batch_.index.lists, slow_stream_, done_);
      refresh_probes(slow_stream_, batch_);
      finish_piece(slow_stream_);
    } else {
      return true;
    }
    return false;
  }

  std::span<const Candidate> result(size_t query) const override {
    return {results_.data() + tasks()[query].first_result, summaries_.data()[query].found};
  }

  ProbeCounts counts(size_t query) const override { return summaries_.data()[query].counts; }

 private:
  // The host's copy of the tasks. Their prepass tasks follow them.
  std::span<Task> tasks() const {
    return {reinterpret_cast<Task*>(host_input_.data()), batch_.size};
  }

  // Lays out the tasks, their prepass tasks, their vectors and their filters for one copy, and
  // sizes the arrays that do not depend on the number of lists that are selected.
  void stage_input(std::span<const EngineQuery> queries, KeySource source) {
    const IndexView view = index_->view();
    const size_t size = queries.size();
    const size_t task_bytes = divide_up(2 * size * sizeof(Task), 128) * 128;
    const size_t vector_bytes = view.shape.padded() * sizeof(float);
    size_t filter_offset = divide_up(task_bytes + size * vector_bytes, 16) * 16;
    input_bytes_ = filter_offset;
    for (const EngineQuery& query : queries) input_bytes_ += query.filter.bytes();
    std::byte* input = host_input_.reserve(input_bytes_);
    std::byte* on_device = reserve_rounded(input_, input_bytes_);
    const auto* vectors = reinterpret_cast<const float*>(on_device + task_bytes);

    // Copies one of a filter's arrays to the input, and points to where it will be on the device.
    const auto stage = [&]<class Item>(const Item*& items, size_t count) {
      std::copy_n(items, count, reinterpret_cast<Item*>(input + filter_offset));
      items = reinterpret_cast<const Item*>(on_device + filter_offset);
      filter_offset += count * sizeof(Item);
    };
    size_t results = 0;
    for (size_t q = 0; q < size; ++q) {
      const EngineQuery& query = queries[q];
      Task& task = reinterpret_cast<Task*>(input)[q] = {.query = query, .first_result = results};
      task.nearest_lists = first_nearest_lists(query, view.shape);
      results += task.query.count = std::min<size_t>(
          query.count, index_->max_groups(query.probes_with_filter(view.shape)) * kWarp);
      stage(task.query.filter.intervals, query.filter.size);
      stage(task.query.filter.rows.words, query.filter.rows.size);
      if (query.vectors.values > 0)
        check(cudaHostGetDevicePointer(&task.query.values, query.values, 0));
      std::memcpy(input + task_bytes + q * vector_bytes, query.vector, vector_bytes);
    }

    const EngineQuery& first = queries.front();
    const bool scans_vectors = source != KeySource::kCodes;
    reranks_ = scans_vectors || std::ranges::any_of(queries, [](const EngineQuery& query) {
                 return query.vectors.rerank != 0;
               });
    if (view.shape.rotated != 0) reserve_rounded(rotated_, size * view.shape.padded());
    batch_ = {.index = view,
              .size = static_cast<uint32_t>(size),
              .precision = first.precision,
              .keep_on_device = first.refine || reranks_,
              .has_prefilter = first.has_prefilter() || scans_vectors,
              .source = source,
              .tasks = reinterpret_cast<Task*>(on_device),
              .vectors = view.shape.rotated != 0 ? rotated_.data() : vectors,
              .unrotated = vectors,
              .coarse = reserve_rounded(coarse_, size * view.shape.lists),
              .best_indexes = reserve_rounded(best_indexes_, 2 * results),
              .finalists = reserve_rounded(finalists_, kFinalistsPerResult * results),
              .selected = reserve_rounded(selected_, results),
              .earlier = reserve_rounded(earlier_, results),
              .results = results_.reserve(results),
              .summaries = summaries_.reserve(size)};
    if (source != KeySource::kVectors) reserve_tables();
    if (scans_vectors) {
      batch_.half_queries =
          reserve_rounded(half_queries_, size * view.vector_format.slices * kRowSliceItems);
      batch_.visit_counts = reserve_rounded(visit_counts_, view.shape.lists);
      batch_.visits = reserve_rounded(visits_, size * view.shape.lists);
    }
  }

  void reserve_tables() {
    const size_t planes = plane_count(batch_.index.shape.subvectors, batch_.precision);
    batch_.tables = reserve_rounded(tables_, batch_.size * planes * kPlaneWords);
  }

  // The caller's word that every row is cached holds only until the index changes.
  void use_codes_if_changed(const Stream& stream) {
    if (batch_.source != KeySource::kVectors || index_->changes() == changes_at_start_) return;
    reserve_tables();
    stream_.wait();  // for that allocation
    fill_tables(stream, batch_);
    batch_.source = KeySource::kVectorsAndCodes;
  }

  uint32_t first_nearest_lists(const EngineQuery& query, const Shape& shape) const {
    if (query.filter.empty()) return query.most_probes();
    const size_t cheap =
        scratch_groups_ / kFilterGrowth * shape.lists / (index_->max_groups(shape.lists) + 1);
    return std::min<size_t>(std::max<size_t>({cheap, query.most_probes(),
                                              size_t{query.likely_probes()} * kFilterGrowth}),
                            query.lists.size(shape));
  }

  void widen_filtered_searches() {
    for (size_t q = 0; q < batch_.size; ++q) {
      Task& task = tasks()[q];
      if (!summaries_.data()[q].needs_more_lists) continue;
      task.nearest_lists =
          std::min(task.nearest_lists * kFilterGrowth, task.query.lists.size(batch_.index.shape));
    }
  }

  // Divides the scratch memory among the tasks. Returns an upper bound on one task's groups.
  size_t assign_scratch() {
    size_t total = 0;
    size_t most = 0;
    for (Task& task : tasks()) {
      total += task.piece_groups = index_->max_groups(task.nearest_lists);
      most = std::max<size_t>(most, task.piece_groups);
    }
    const size_t room = batch_.source == KeySource::kCodes ? scratch_groups_ : vector_scan_groups_;
    const size_t piece_groups = total <= room ? most : std::max<size_t>(1, room / batch_.size);
    size_t probes = 0;
    piece_size_ = {};
    size_t& groups = piece_size_.most;
    for (Task& task : tasks()) {
      task.piece_groups = std::min<size_t>(task.piece_groups, piece_groups);
      task.first_probe = std::exchange(probes, probes + divide_up(task.nearest_lists, 4) * 4);
      task.first_group = std::exchange(groups, groups + task.piece_groups);
      const uint32_t likely =
          task.query.filter.empty() ? task.query.likely_probes() : task.nearest_lists;
      piece_size_.likely += std::min<size_t>(index_->max_groups(likely), task.piece_groups);
      EngineQuery& prepass = ((&task)[batch_.size] = task).query;
      prepass.probes = std::min(prepass.probes, kPrepassProbes);
      prepass.further = {};
    }
    batch_.probes = reserve_rounded(probes_, probes);
    batch_.probe_scratch = reserve_rounded(probe_scratch_, 2 * probes);
    batch_.passing = batch_.probe_scratch + probes;
    batch_.keys = reserve_rounded(keys_, groups * kWarp);
    batch_.minima = reserve_rounded(minima_, groups);
    return most;
  }

  void launch_first_piece(const Stream& stream) {
    const size_t groups = assign_scratch();
    if (&stream != &stream_) stream_.wait();  // for the arrays that have just been allocated
    batch_.piece = 0;
    check(cudaMemcpyAsync(input_.data(), host_input_.data(), input_bytes_, cudaMemcpyHostToDevice,
                          stream));
    const Shape& shape = batch_.index.shape;
    if (shape.rotated != 0) {
      dot_products(stream, Points::packed(batch_.unrotated, batch_.size, shape.padded()),
                   index_->rotation(), shape.padded(), rotated_.data());
    }
    resources_->uploader().begin_reading(batch_.index.lists, stream, done_);
    squared_distances(stream, Points::packed(batch_.vectors, batch_.size, shape.padded()),
                      batch_.index.centroids, shape.lists, batch_.coarse);
    if (batch_.source == KeySource::kVectors) {
      select_probes(stream, batch_);
    } else if (suits_prepass()) {
      threshold_prepass(stream);
      select_probes(stream, batch_);
    } else {
      select_probes_and_fill_tables(stream, batch_);
    }
    if (!tasks().front().query.filter.empty()) fit_probes_to_filters(stream, batch_, groups);
    finish_piece(stream);
  }

  void finish_piece(const Stream& stream) {
    use_codes_if_changed(stream);
    if (batch_.source != KeySource::kCodes) plan_visits(stream, batch_, piece_size_.most);
    if (batch_.source != KeySource::kVectors) scan_lists(stream);
    if (batch_.source != KeySource::kCodes) {
      scan_vectors(stream, batch_, !tasks().front().query.filter.empty(),
                   index_->max_groups(batch_.index.shape.lists));
    }
    select_batch(stream, batch_);
    if (batch_.keep_on_device) {
      const auto count = [](const Task& task) { return task.query.count; };
      const uint32_t most = count(*std::ranges::max_element(tasks(), {}, count));
      (reranks_ ? rerank_batch : refine_batch)(stream, batch_, most);
    }
    done_.record(stream);
  }

  void scan_lists(const Stream& stream) {
    if (index_->host_bytes() == 0) return scan_batch(stream, *resources_, batch_, piece_size_);
    // A filtered search reads only the rows that pass, so whole lists are not worth copying.
    const size_t staging_bytes = tasks().front().query.filter.empty() ? staging_bytes_ : 0;
    host_list_scan_.run(stream, *resources_, *index_, batch_, piece_size_, staging_bytes);
  }

  bool suits_prepass() const {
    const EngineQuery& first = tasks().front().query;
    const auto probes_many = [](const Task& task) {
      return task.query.likely_probes() >= 4 * kPrepassProbes;
    };
    return batch_.source == KeySource::kCodes && first.filter.empty() && first.scoring.slope != 0 &&
           std::ranges::any_of(tasks(), probes_many) &&
           piece_size_.likely * kWarp * batch_.index.shape.subvectors >= kMinPrepassLookups;
  }

  // Also fills the lookup tables, which the full search reuses.
  void threshold_prepass(const Stream& stream) {
    Batch prepass = batch_;
    prepass.tasks += batch_.size;
    prepass.keep_on_device = true;
    select_probes_and_fill_tables(stream, prepass);
    const size_t groups = batch_.size * index_->max_groups(kPrepassProbes);
    scan_batch(stream, *resources_, prepass, {groups, groups});
    select_batch(stream, prepass);
    apply_prepass_limits(stream, batch_);
  }

  std::shared_ptr<GpuResources> resources_;
  size_t scratch_groups_;
  size_t staging_bytes_;
  size_t vector_scan_groups_;  // like scratch_groups_, for a vector scan
  Stream stream_;
  // A batch that needs more than one piece is a large one, and goes on at a low priority.
  Stream slow_stream_{resources_->pool()};
  Event done_;

  GpuResidentIndex* index_ = nullptr;
  Batch batch_{};
  size_t input_bytes_ = 0;
  bool reranks_ = false;  // by cached vectors
  uint64_t changes_at_start_ = 0;
  PieceSize piece_size_;

  PinnedArray<std::byte> host_input_;
  PinnedArray<Candidate> results_;
  PinnedArray<QuerySummary> summaries_;
  DeviceArray<std::byte> input_{stream_};
  DeviceArray<float> rotated_{stream_};
  DeviceArray<float> coarse_{stream_};
  DeviceArray<uint32_t> tables_{stream_};
  DeviceArray<Probe> probes_{stream_};
  DeviceArray<uint32_t> probe_scratch_{stream_};
  DeviceArray<Key> keys_{stream_};
  DeviceArray<Key> minima_{stream_};
  DeviceArray<uint32_t> best_indexes_{stream_};
  DeviceArray<Key> finalists_{stream_};
  DeviceArray<Candidate> selected_{stream_};
  DeviceArray<Candidate> earlier_{stream_};
  DeviceArray<uint4> half_queries_{stream_};
  DeviceArray<uint32_t> visit_counts_{stream_};
  DeviceArray<ListVisit> visits_{stream_};
  HostListScan host_list_scan_{stream_};
};

}  // namespace

std::unique_ptr<SearchStream> make_search_stream(std::shared_ptr<GpuResources> resources,
                                                 const StreamOptions& options) {
  return std::make_unique<GpuSearchStream>(std::move(resources), options);
}

}  // namespace gpuivfpq::gpu
