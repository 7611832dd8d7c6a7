// A backend's side of the cache protocol, for one request. It sends the request, and then whatever
// pages the host's cached index turns out to lack. docs/design.md, "The cache", has the protocol.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/time.h"
#include "client/host.h"
#include "client/message_buffer.h"
#include "storage/index_file.h"

namespace gpuivfpq {

class CacheSync {
 public:
  // The caller fills in only the fields of `request` that are particular to its operation. The
  // cached index must have reached `clocks`. For kEncode there are no clocks, and the one query is
  // the row to encode.
  CacheSync(Host& host, const IndexFile& file, const Request& request,
            std::span<const Clock> clocks, std::span<const EngineQuery> queries);

  // Sends the first attempt ahead of ask(), if the host can take it without blocking.
  void submit();
  bool is_under_way() const { return submitted_ && submitted_->is_under_way(); }
  // Makes one attempt. After kStale, the next attempt also sends the missing pages; at the deadline
  // it stops sending, and is kStale again. Returns nothing if the host stopped.
  std::optional<Reply> ask(Time deadline = Time::max());
  // Makes the one attempt of a kOfferVectors. The offers must fit in Message::kOfferBytes.
  std::optional<Reply> offer(std::span<const VectorUpload> offers);
  // Starts over with another host.
  void turn_to(Host& host);
  bool missed_deadline() const { return overdue_; }

  // Reads what follows the Reply in the last message, until this backend sends another.
  static Message::Reader payload() {
    Message::Reader reader(message_buffer());
    reader.item<Reply>();
    return reader;
  }

 private:
  void begin();
  // These five return false if sending more is pointless: the host has stopped or has evicted the
  // index, or the deadline has passed.
  bool flush();
  bool make_room(size_t bytes);
  bool send_quantizer(uint64_t from);
  bool send_stripe(uint32_t stripe, StripeState held);
  bool send_list(uint32_t list, const ListEntry& entry, Clock held);
  static void add(const Change& change, std::span<const std::byte> bytes);
  std::optional<Reply> exchange() { return read_reply(host_->exchange(message_buffer())); }
  std::optional<Reply> read_reply(bool answered);

  Host* host_;
  const IndexFile& file_;
  Request request_;
  std::span<const Clock> clocks_;
  std::span<const EngineQuery> queries_;
  std::unique_ptr<PendingReply> submitted_;
  std::optional<Reply> last_;
  Time deadline_;
  // The deadline is tested only after a whole message of changes, so each attempt makes progress.
  bool overdue_ = false;
  std::vector<StripeState> held_;  // how far the cached index had come at the last kStale
};

}  // namespace gpuivfpq
