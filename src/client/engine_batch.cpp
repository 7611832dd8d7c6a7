#include "client/engine_batch.h"

#include <algorithm>
#include <utility>

#include "client/quantizer_cache.h"
#include "device/device.h"
#include "postgres/settings.h"
#include "statistics/statistics.h"

namespace gpuivfpq {
namespace {

// These rough rates only decide whether a search waits for the GPU or uses the CPU meanwhile.
constexpr double kCpuLookupsPerSecond = 1e9;
constexpr double kLookupsPerRow = 10;  // reading a row and testing a filter cost this many lookups

// Upper bound on the rows that the queries of one message may probe together.
constexpr double kRowsPerMessage = 16e6;
// A vector scan reads each row once for all of them.
constexpr double kRowsPerVectorScan = 64e6;
constexpr uint32_t kMostCpuCandidates = 1 << 17;

double rows_in(const OpenIndex& index, uint32_t lists) {
  return static_cast<double>(index.summary.coded_rows) * lists / index.file.meta().shape.lists;
}

// Under a filter, an engine may read the filter words of every row.
double rows_read(const OpenIndex& index, const EngineQuery& query) {
  const Shape& shape = index.file.meta().shape;
  return rows_in(index, query.filter.empty() ? query.likely_probes() : query.lists.size(shape));
}

EngineQuery fit_to_reply(const OpenIndex& index, EngineQuery query) {
  query.count = std::min(query.count, Message::kMaxCandidates);
  const size_t room = Message::kResultBytes - Message::result_bytes(query.count);
  query.vectors.values = std::min<size_t>(
      {query.vectors.values, query.count, room / index.model->vector_format().returned_bytes()});
  return query;
}

Seconds cpu_time(const OpenIndex& index, const EngineQuery& query) {
  const Shape& shape = index.file.meta().shape;
  const double lookups = rows_in(index, query.likely_probes()) * shape.subvectors +
                         rows_read(index, query) * kLookupsPerRow +
                         static_cast<double>(shape.floats());
  return Seconds(lookups / kCpuLookupsPerSecond);
}

// Shows the CPU engine the pages of its lists, and with each page where the next one lies.
class RunReader {
 public:
  explicit RunReader(const IndexFile& file) : file_(file) {}

  void operator()(uint32_t list, std::optional<uint32_t> next, const RunVisitor& visit) {
    const ListEntry entry = next_list_ == list ? next_entry_ : file_.read_entry(list);
    next_list_ = next;
    next_entry_ = next ? file_.read_entry(*next) : ListEntry{};

    const RowLayout layout = file_.meta().layout(list);
    ListCursor cursor(list, entry);
    const PageVisitor visit_page = [&](const DataPage& data) {
      if (data.live == 0) return;
      visit(data.run(layout),
            file_.probable_page(cursor.done() ? next_entry_.last : cursor.block()));
    };
    while (!cursor.done()) cursor.step(file_, visit_page);
  }

 private:
  const IndexFile& file_;
  std::optional<uint32_t> next_list_;
  ListEntry next_entry_;
};

}  // namespace

size_t result_bytes(const OpenIndex& index, const EngineQuery& query) {
  const EngineQuery fitted = fit_to_reply(index, query);
  return Message::result_bytes(fitted.count) +
         fitted.vectors.values * index.model->vector_format().returned_bytes();
}

double share_of_message(const OpenIndex& index, const EngineQuery& query) {
  const Shape& shape = index.file.meta().shape;
  const auto request =
      static_cast<double>(Message::query_bytes(shape.padded(), query.filter.bytes()));
  const auto reply = static_cast<double>(result_bytes(index, query));
  const bool scans_vectors =
      query.vectors.scan != VectorScan::kNever && index.model->has_most_vectors_cached();
  return std::max(
      {request / Message::kQueryBytes, reply / Message::kResultBytes,
       rows_read(index, query) / (scans_vectors ? kRowsPerVectorScan : kRowsPerMessage)});
}

size_t queries_per_message(const OpenIndex& index, const EngineQuery& query) {
  return std::max<size_t>(1, static_cast<size_t>(1 / share_of_message(index, query)));
}

size_t bloom_words_per_message(const OpenIndex& index, const Filter& filter) {
  const size_t taken = Message::query_bytes(index.file.meta().shape.padded(), filter.bytes());
  return (Message::kQueryBytes - taken) / sizeof(uint64_t);
}

uint32_t most_candidates(uint64_t source) {
  return source == kCpuSource ? kMostCpuCandidates : Message::kMaxCandidates;
}

bool gpu_is_ready(const OpenIndex& index) {
  const DeviceChoice device = settings().device();
  return device == DeviceChoice::kGpu ||
         (device == DeviceChoice::kAuto &&
          host_for(index.file).start().state == Readiness::State::kReady);
}

EngineBatch::EngineBatch(const OpenIndex& index, std::vector<EngineQuery> queries,
                         uint64_t cursor_source)
    : index_(index), queries_(std::move(queries)), cursor_source_(cursor_source) {}

bool EngineBatch::may_use_gpu() const {
  return settings().device() != DeviceChoice::kCpu && fallback_.empty();
}

// Takes as many of the remaining queries as fit in one message and can share their kernels.
void EngineBatch::make_gpu_request() {
  const auto remaining = std::span(queries_).subspan(results_.size());
  double share = 0;
  requested_.clear();
  for (const EngineQuery& query : remaining) {
    share += share_of_message(index_, query);
    if (!requested_.empty() && (share > 1 || !query.batches_with(remaining.front()))) break;
    requested_.push_back(fit_to_reply(index_, query));
  }
  if (message_level_is_interesting(DEBUG2)) {
    pg::report(DEBUG2, format("gpuivfpq message for \"%s\": searches %zu", index_.file.name(),
                              requested_.size()));
  }
  Request request;
  request.operation = Operation::kSearch;
  request.cursor_index_id = cursor_source_;
  std::optional<Seconds> alternative;
  if (settings().device() != DeviceChoice::kGpu)
    alternative = static_cast<double>(remaining.size()) * cpu_time(index_, remaining.front());
  request_.emplace(index_, request, requested_, alternative);
}

void EngineBatch::finish_gpu_request() {
  if (const std::optional<Reply> reply = request_->run()) {
    Message::Reader reader = CacheSync::payload();
    auto values = reader.array<std::byte>(reply->value_area_bytes);
    const std::shared_ptr<const Message> message = values.empty() ? nullptr : keep_message_buffer();
    for (const EngineQuery& query : requested_) {
      const auto& found = reader.item<ResultHeader>();
      const auto candidates = reader.array<Candidate>(found.candidates);
      const auto own = values.first(found.values * index_.model->vector_format().returned_bytes());
      values = values.subspan(own.size());
      results_.push_back({.candidates = {candidates.begin(), candidates.end()},
                          .exhausted = candidates.size() < query.count,
                          .source = reply->cached_index_id,
                          .fallback = {},
                          .counts = found.counts,
                          .values = own,
                          .message = message,
                          .scanned_vectors = reply->scanned_vectors,
                          .invites_vectors = reply->invites_vectors});
    }
    index_.model->note_vector_counts(reply->vectors);
    release_private_quantizer(index_.file);
    advance_new_copy(index_);
  } else {
    fallback_ = request_->reason();
    if (settings().device() == DeviceChoice::kGpu) fail_without_gpu(fallback_);
  }
  request_.reset();
}

void EngineBatch::search_on_cpu(EngineQuery query) {
  EngineResult result;
  result.fallback = fallback_;
  std::optional<FallbackSearch> counted;
  if (!fallback_.empty()) counted.emplace();
  if (cursor_source_ != kCpuSource) query.from = {};
  query.count = std::min(query.count, kMostCpuCandidates);
  // A limit on the lists only protects the other searches of a batch, and here there are none.
  if (query.further.most != 0) query.further.most = query.lists.size(index_.file.meta().shape);
  with_cpu_quantizer(index_.file, [&](const CpuQuantizer& quantizer) {
    result.candidates = quantizer.search(query, result.counts, RunReader(index_.file));
  });
  result.exhausted = result.candidates.size() < query.count;
  index_.model->note_vector_counts({});
  results_.push_back(std::move(result));
}

void EngineBatch::submit() {
  if (queries_.empty() || !may_use_gpu()) return;
  make_gpu_request();
  request_->submit();
}

std::vector<EngineResult> EngineBatch::wait() {
  while (results_.size() < queries_.size()) {
    if (!request_ && may_use_gpu()) make_gpu_request();
    if (request_) {
      finish_gpu_request();
    } else {
      search_on_cpu(queries_[results_.size()]);
    }
  }
  return std::move(results_);
}

}  // namespace gpuivfpq
