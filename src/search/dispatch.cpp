#include "search/dispatch.h"

#include <algorithm>

#include "postgres/settings.h"
#include "search/conversation.h"
#include "worker/statistics.h"

namespace gpuivfpq {
namespace {

using Seconds = std::chrono::duration<double>;

// Rough rates, which only decide whether a scan waits for the GPU or uses the CPU meanwhile.
constexpr double kCpuLookupsPerSecond = 1e9;
constexpr double kLookupsPerRow = 10;  // what reading a row and testing a filter are worth
constexpr double kLoadedBytesPerSecond = 1e9;
constexpr Seconds kWorkerStart(1);
constexpr Seconds kLongestWait(5);
// For a caller that cannot use the CPU, how long a start may take.
constexpr Seconds kLongestStart(60);
constexpr long kPollMilliseconds = 2;
// A copy that is lost this often during one request will not stay.
constexpr int kMostSetbacks = 8;
constexpr double kRowsPerMessage = 16e6;
constexpr uint32_t kMostCpuCandidates = 1 << 17;

Time after(Seconds time) { return now() + std::chrono::duration_cast<Time::duration>(time); }

Host& host_for(const IndexFile& file) {
  const bool temporary = RelationUsesLocalBuffers(file.relation());
  return settings().shared_worker && !temporary ? shared_host() : local_host();
}

// Sees one request through to the GPU, or to the reason why it cannot have it.
class Errand {
 public:
  // `cpu_time` is what the alternative would take; without one, the errand insists.
  Errand(const OpenIndex& index, Request request, std::span<const Query> queries,
         std::optional<Seconds> cpu_time)
      : file_(index.file),
        host_(host_for(index.file)),
        conversation_(host_, index.file, complete(index, request, !cpu_time), index.summary.clocks,
                      queries),
        cpu_time_(cpu_time),
        load_time_(static_cast<double>(index.summary.coded_pages) * BLCKSZ /
                   kLoadedBytesPerSecond) {}

  std::optional<Reply> run(const Chore& chore = {}) {
    Time deadline = Time::max();
    for (int setbacks = 0; setbacks < kMostSetbacks && await_host();) {
      const std::optional<Reply> reply = conversation_.ask(deadline, chore);
      if (!reply) {
        reason_ = "the GPU worker stopped";
        ++setbacks;
      } else if (reply->outcome == Outcome::kDone) {
        return reply;
      } else if (reply->outcome == Outcome::kRefused) {
        file_.require_current();
        reason_ = reply->reason.c_str();
        break;
      } else if (reply->outcome == Outcome::kLoading || conversation_.stopped_short()) {
        reason_ = "the index is loading";
        if (!wait(load_time_ * reply->missing)) break;
        deadline = patience_ends_.value_or(Time::max());
      } else {
        reason_ = "the index does not stay on the GPU";
        ++setbacks;
        // A scan that is better off on the CPU still does its share, or nobody would load.
        if (cpu_time_)
          deadline = worth_waiting(load_time_ * reply->missing) ? patience_ends_.value_or(deadline)
                                                                : after(*cpu_time_);
      }
    }
    return std::nullopt;
  }

  const Conversation& conversation() const { return conversation_; }
  const std::string& reason() const { return reason_; }

 private:
  static Request complete(const OpenIndex& index, Request request, bool insist) {
    request.key = index.model->key();
    request.facts.slots = index.summary.coded_pages * index.file.meta().layout(0).capacity();
    request.insist = insist;
    return request;
  }

  bool await_host() {
    using State = Readiness::State;
    for (const Time began = now();;) {
      Readiness readiness = host_.start();
      if (readiness.state == State::kReady) return true;
      reason_ = std::move(readiness.reason);
      if (readiness.state == State::kDown || (readiness.state == State::kRetrying && cpu_time_) ||
          now() - began > kLongestStart || !wait(kWorkerStart + load_time_)) {
        return false;
      }
    }
  }

  // Every search that is already on the CPU makes another look dearer, which ends a stampede.
  bool worth_waiting(Seconds expected) {
    if (!cpu_time_) return true;
    if (!patience_ends_ && *cpu_time_ * (1 + FallbackSearch::running()) >= expected) {
      patience_ends_ = after(kLongestWait);
    }
    return patience_ends_ && now() < *patience_ends_;
  }

  bool wait(Seconds expected) {
    if (!worth_waiting(expected)) return false;
    pg::sleep(kPollMilliseconds);
    return true;
  }

  const IndexFile& file_;
  Host& host_;
  Conversation conversation_;
  std::optional<Seconds> cpu_time_;
  Seconds load_time_;
  std::optional<Time> patience_ends_;
  std::string reason_;
};

double rows_in(const OpenIndex& index, uint32_t lists) {
  return static_cast<double>(index.summary.coded_rows) * lists / index.file.meta().shape.lists;
}

// Takes as many of the first queries as suit one message and one batch.
std::vector<Query> fill_message(const OpenIndex& index, std::span<const Query> queries) {
  const Shape& shape = index.file.meta().shape;
  std::vector<Query> taken;
  size_t query_bytes = 0;
  size_t result_bytes = 0;
  double rows = 0;
  for (Query query : queries) {
    query.search.count = std::min(query.search.count, Message::kMaxCandidates);
    result_bytes += Message::result_bytes(query.search.count);
    query_bytes += Message::query_bytes(shape.padded(), query.filter.size);
    rows += rows_in(index, query.most_probes(shape));
    if (!taken.empty() &&
        (query_bytes > Message::kQueryBytes || result_bytes > Message::kResultBytes ||
         rows > kRowsPerMessage || !query.batches_with(taken.front()))) {
      break;
    }
    taken.push_back(query);
  }
  return taken;
}

// Answers some of the first queries, or returns why the CPU is to instead.
std::string search_gpu(const OpenIndex& index, std::span<const Query> queries,
                       uint64_t cursor_source, const Chore& chore, std::vector<Answer>& answers) {
  const Shape& shape = index.file.meta().shape;
  const bool required = settings().device() == DeviceChoice::kGpu;
  const Query& first = queries.front();
  const double lookups = rows_in(index, first.search.probes) * shape.subvectors +
                         rows_in(index, first.most_probes(shape)) * kLookupsPerRow +
                         static_cast<double>(shape.floats());
  const Seconds cpu_time(static_cast<double>(queries.size()) * lookups / kCpuLookupsPerSecond);
  const std::vector<Query> sent = fill_message(index, queries);
  Request request;
  request.operation = Operation::kSearch;
  request.cursor_copy = cursor_source;
  Errand errand(index, request, sent, required ? std::nullopt : std::optional(cpu_time));
  const std::optional<Reply> reply = errand.run(chore);
  if (!reply) {
    if (required) fail_without_gpu(errand.reason());
    return errand.reason();
  }
  Message::Reader reader = errand.conversation().payload();
  for (const Query& query : sent) {
    const auto& found = reader.item<Found>();
    const auto candidates = reader.array<Candidate>(found.candidates);
    answers.push_back({{candidates.begin(), candidates.end()},
                       candidates.size() < query.search.count,
                       reply->copy,
                       {},
                       {.passed = found.passed}});
  }
  index.model->release_cpu();
  return {};
}

// An update of every row leaves half of the pages empty. Their freed slots tell a scan to widen
// only where they far outnumber the rows.
void read_runs(const IndexFile& file, uint32_t list, const RunVisitor& visit) {
  const RowLayout layout = file.meta().layout(list);
  const ListEntry entry = file.read_entry(list);
  const bool sparse = 3 * entry.rows < uint64_t{entry.pages} * layout.capacity();
  const PageVisitor visit_page = [&](const DataPage& data) {
    if (data.live > 0 || sparse) visit(data.run(layout));
  };
  for (ListCursor cursor(list, entry); !cursor.done();) cursor.step(file, visit_page);
}

Answer search_cpu(const OpenIndex& index, Query query, uint64_t cursor_source,
                  const std::string& fallback) {
  Answer answer{{}, false, kCpuSource, fallback};
  std::optional<FallbackSearch> mark;
  if (!answer.fallback.empty()) mark.emplace();
  if (cursor_source != kCpuSource) query.search.from = {};
  query.search.count = std::min(query.search.count, kMostCpuCandidates);
  answer.candidates =
      index.model->cpu(index.file)
          .search(query, answer.counts, [&](uint32_t list, const RunVisitor& visit) {
            read_runs(index.file, list, visit);
          });
  answer.exhausted = answer.candidates.size() < query.search.count;
  return answer;
}

}  // namespace

size_t queries_per_message(const Shape& shape) {
  return Message::kQueryBytes / Message::query_bytes(shape.padded(), 0);
}

void fail_without_gpu(const std::string& reason) {
  pg::fail(ERRCODE_INSUFFICIENT_RESOURCES, "gpuivfpq cannot use the GPU: " + reason,
           "With gpuivfpq.device = auto, builds and searches fall back to the CPU.");
}

std::vector<Answer> search_index(const OpenIndex& index, std::span<const Query> queries,
                                 uint64_t cursor_source, const Chore& chore) {
  std::vector<Answer> answers;
  std::string fallback;
  while (answers.size() < queries.size()) {
    const auto rest = queries.subspan(answers.size());
    if (settings().device() != DeviceChoice::kCpu && fallback.empty()) {
      fallback = search_gpu(index, rest, cursor_source, chore, answers);
    } else {
      answers.push_back(search_cpu(index, rest.front(), cursor_source, fallback));
    }
  }
  for (Answer& answer : answers) {
    auto& candidates = answer.candidates;
    if (!std::is_sorted(candidates.begin(), candidates.end()))
      std::sort(candidates.begin(), candidates.end());
  }
  return answers;
}

uint64_t prewarm(const OpenIndex& index) {
  std::string reason = "gpuivfpq.device is cpu";
  if (settings().device() != DeviceChoice::kCpu) {
    Request request;
    request.operation = Operation::kUpdate;
    Errand errand(index, request, {}, std::nullopt);
    if (const std::optional<Reply> reply = errand.run()) return reply->bytes;
    reason = errand.reason();
  }
  if (settings().device() == DeviceChoice::kGpu) fail_without_gpu(reason);
  pg::report(NOTICE, format("index \"%s\" was not loaded: %s", index.file.name(), reason.c_str()));
  return 0;
}

Encoding encode_row(const IndexFile& file, Model& model, std::span<const float> row,
                    uint8_t* codes) {
  Host& host = host_for(file);
  if (settings().device() != DeviceChoice::kCpu && model.may_be_resident() && host.running()) {
    Request request;
    request.operation = Operation::kEncode;
    request.key = model.key();
    const Query query{{}, row.data()};
    Conversation conversation(host, file, request, {}, {&query, 1});
    const std::optional<Reply> reply = conversation.ask();
    if (reply && reply->outcome == Outcome::kDone) {
      std::ranges::copy(conversation.payload().array<uint8_t>(file.meta().shape.code_bytes()),
                        codes);
      model.release_cpu();
      return reply->encoding;
    }
    model.note_absent();
  }
  return model.cpu(file).encode(row.data(), codes);
}

Residency residency(const pg::FileName& file) {
  Request request;
  request.key.database = MyDatabaseId;
  request.key.tablespace = file.tablespace;
  request.key.file = file.number;
  Residency total;
  for (Host* host : {&shared_host(), &local_host()}) {
    Message& message = message_buffer();
    message.reset(request);
    if (!host->running() || !host->exchange(message, {})) continue;
    const Reply& reply = message.head<Reply>();
    total.index_bytes += reply.bytes;
    total.total_bytes += reply.total_bytes;
    total.free_bytes = reply.free_bytes;
  }
  return total;
}

}  // namespace gpuivfpq
