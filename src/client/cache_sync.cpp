#include "client/cache_sync.h"

#include <algorithm>
#include <utility>

#include "client/eviction.h"
#include "storage/stripe_cursor.h"

namespace gpuivfpq {
namespace {

// A scan may outlast its generation, whose pages stay readable until they are reused. A host has by
// now made room for that generation, and nothing else might ever free it.
void refuse_to_load_if_replaced(const IndexFile& file) {
  const IndexFile current(file.relation());
  if (current.meta().generation <= file.meta().generation) return;
  evict_earlier_generations(current);
  throw GenerationReplaced();
}

}  // namespace

CacheSync::CacheSync(Host& host, const IndexFile& file, const Request& request,
                     std::span<const Clock> clocks, std::span<const EngineQuery> queries)
    : host_(&host), file_(file), request_(request), clocks_(clocks), queries_(queries) {
  IndexDescription& description = request_.description;
  description.shape = file.meta().shape;
  description.layout = file.meta().layout(0);
  description.stripes = file.meta().stripes;
  description.name.set(file.name());
  pg::call([&] {
    pg::copy_file_path(file.relation(), description.path.characters.data(),
                       description.path.characters.size());
  });
  request_.client = MyProcPid;
  request_.clocks = clocks.size();
  request_.queries = queries.size();
}

void CacheSync::begin() {
  Message& message = message_buffer();
  message.reset(request_);
  message.append(clocks_);
  const IndexDescription& index = request_.description;
  const size_t value_bytes = VectorFormat::of(index.shape, index.value_bytes).returned_bytes();
  message.expect_reply(
      request_.operation == Operation::kReserveVectors
          ? Message::kResultBytes
          : std::max(index.stripes * sizeof(StripeState), size_t{index.shape.code_bytes()}));
  for (const EngineQuery& query : queries_) {
    message.append(query, index.shape);
    message.expect_reply(Message::result_bytes(query.count) + query.vectors.values * value_bytes);
  }
}

std::optional<Reply> CacheSync::offer(std::span<const VectorUpload> offers) {
  begin();
  for (const VectorUpload& each : offers) message_buffer().append(each, request_.description);
  return exchange();
}

std::optional<Reply> CacheSync::read_reply(bool answered) {
  last_.reset();
  if (!answered) return last_;
  last_ = message_buffer().head<Reply>();
  if (last_->outcome == Outcome::kStale) {
    const auto held = payload().array<StripeState>(file_.meta().stripes);
    held_.assign(held.begin(), held.end());
  }
  return last_;
}

void CacheSync::turn_to(Host& host) {
  host_ = &host;
  submitted_.reset();
  last_.reset();
}

void CacheSync::submit() {
  begin();
  submitted_ = host_->submit(message_buffer());
}

std::optional<Reply> CacheSync::ask(Time deadline) {
  deadline_ = deadline;
  overdue_ = false;
  if (submitted_) return read_reply(std::exchange(submitted_, nullptr)->wait(message_buffer()));
  if (!last_ || last_->outcome != Outcome::kStale) {
    begin();
    return exchange();
  }
  if (last_->quantizer_bytes == 0) refuse_to_load_if_replaced(file_);
  request_.cached_index_id = last_->cached_index_id;
  begin();
  bool wanted = send_quantizer(last_->quantizer_bytes);
  for (uint32_t stripe = 0; wanted && stripe < clocks_.size(); ++stripe) {
    if (held_[stripe].clock < clocks_[stripe]) wanted = send_stripe(stripe, held_[stripe]);
  }
  // The last changes travel with the request itself.
  if (wanted) return exchange();
  if (!last_ || last_->outcome != Outcome::kDone) return last_;
  // Another backend has brought the cached index up to date meanwhile.
  begin();
  return exchange();
}

bool CacheSync::flush() {
  message_buffer().head<Request>().operation = Operation::kUpdate;
  const std::optional<Reply> reply = exchange();
  begin();
  overdue_ = now() > deadline_;
  return reply && reply->outcome == Outcome::kStale &&
         reply->cached_index_id == request_.cached_index_id;
}

bool CacheSync::make_room(size_t bytes) {
  return message_buffer().room() >= sizeof(Change) + bytes + 16 || flush();
}

void CacheSync::add(const Change& change, std::span<const std::byte> bytes) {
  Change sized = change;
  sized.size = bytes.size();
  message_buffer().append(std::span(&sized, 1));
  message_buffer().append(bytes);
}

bool CacheSync::send_quantizer(uint64_t from) {
  if (from == file_.meta().shape.floats() * sizeof(float)) return true;
  bool wanted = true;
  uint64_t offset = 0;
  file_.read_quantizer([&](std::span<const std::byte> piece) {
    if (offset >= from) {
      wanted = make_room(piece.size()) && !overdue_;
      if (wanted) add({.kind = Change::Kind::kQuantizer, .value = offset}, piece);
    }
    offset += piece.size();
    return wanted;
  });
  return wanted;
}

// The root is read first, so every other page is at least as new as the clock that is claimed.
bool CacheSync::send_stripe(uint32_t stripe, StripeState held) {
  const auto first = static_cast<uint32_t>(held.partial_lists);
  StripeCursor changed(file_, stripe, held.clock, first);
  const auto mark = [&](uint32_t lists) {
    if (!make_room(0)) return false;
    add({Change::Kind::kClock, stripe, first, lists, changed.clock()}, {});
    if (!overdue_) return true;
    flush();
    return false;
  };
  while (changed.next() && changed.list() < file_.meta().shape.lists) {
    if (!send_list(changed.list(), changed.entry(), held.clock) || !mark(changed.position() + 1)) {
      return false;
    }
  }
  return mark(Change::kAllLists);
}

bool CacheSync::send_list(uint32_t list, const ListEntry& entry, Clock held) {
  const RowLayout& layout = request_.description.layout;
  const PageVisitor send_page = [&](const DataPage& data) {
    const RowRun run = data.run(layout);
    Change change{Change::Kind::kRun, list, run.first, run.count, data.version};
    if (file_.meta().counts_refills()) change.refills = data.refills;
    add(change, {run.bytes, layout.bytes()});
  };
  // Room is made first, since nothing may wait for the host while it holds a page.
  for (ChangeCursor cursor(list, entry, held); !cursor.done(); cursor.step(file_, send_page)) {
    if (!make_room(layout.bytes())) return false;
  }
  return true;
}

}  // namespace gpuivfpq
