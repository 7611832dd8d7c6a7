// The messages between a scan and the cache of resident indexes, which is in the shared worker or
// in the backend itself. docs/design.md, "The cache", argues why the exchange is coherent.
//
// A request is a Request, the stripe clocks that the caller needs, the queries (or the row to
// encode), then any Changes. The reply overwrites it: a Reply, then StripeStates (kStale), codes
// (kEncode), SlotStates (kReserveVectors), or (kSearch) the values
// of all searches, and then for each a ResultHeader and its Candidates.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "engine/engine.h"

namespace gpuivfpq {

// Counts the changes to one stripe of an index's lists. A build leaves it at 1.
using Clock = uint64_t;

// How far a cached index has caught up with one stripe. A long catch-up can be interrupted and
// resumed: the stripe's first `partial_lists` lists have already reached `partial_clock`.
struct StripeState {
  Clock clock = 0;
  Clock partial_clock = 0;
  uint64_t partial_lists = 0;
};

// Text of bounded length that can live in shared memory.
template <size_t kSize>
struct FixedText {
  std::array<char, kSize> characters{};

  void set(std::string_view text) { characters[text.copy(characters.data(), kSize - 1)] = '\0'; }
  const char* c_str() const { return characters.data(); }
};
using Reason = FixedText<200>;

// Identifies the contents of an index, which its OID and file number alone do not.
struct IndexKey {
  uint64_t nonce = 0;
  uint64_t database_identity = 0;  // tells a recreated database from one that had its OID
  uint32_t generation = 0;
  uint32_t database = 0;
  uint32_t tablespace = 0;
  uint32_t file = 0;

  bool operator==(const IndexKey&) const = default;
  std::strong_ordering operator<=>(const IndexKey&) const = default;
};

struct IndexDescription {
  Shape shape;
  RowLayout layout;
  uint32_t stripes = 0;
  uint64_t slots = 0;  // rows, freed ones included
  bool caches_vectors = false;
  uint32_t value_bytes = 0;  // see VectorFormat
  FixedText<128> path;
  FixedText<64> name;
};

enum class Operation : uint32_t {
  kUpdate,  // apply the changes, and say whether the cached index is current
  kSearch,  // apply the changes, then search
  kEncode,  // encode a row, but only if the index is resident
  // These two need the index to be resident, and to have reached the clocks.
  kReserveVectors,  // make room for the vectors of Request::list
  kOfferVectors,    // cache the vectors that follow, each as a RowSlot, its prepared floats and its
                    // value
  kEvictEarlier,    // evict any generation of the index before the key's
  // Reports memory use. It needs only the database, tablespace and file of the Request's key.
  kStatus,
};

struct Request {
  Operation operation = Operation::kStatus;
  IndexKey key;
  IndexDescription description;
  uint32_t clocks = 0;  // the number of clocks that follow
  uint32_t queries = 0;
  uint32_t list = 0;
  int32_t client = 0;
  uint32_t role = 0;
  bool evict_in_use = false;     // evict even the indexes that only this role is using
  uint64_t cached_index_id = 0;  // id of the cached index that the changes were chosen for
  uint64_t cursor_index_id = 0;  // id of the cached index that EngineQuery::from came from
};

struct Change {
  enum class Kind : uint32_t {
    kQuantizer,  // `size` bytes of the quantizer, from offset `value`
    kRun,        // a run of rows of list `target`, at version `value`
    // All changes up to clock `value` have been sent for lists [first, count) of stripe `target`.
    // `count` is kAllLists if that range includes the stripe's last list.
    kClock,
  };

  static constexpr uint32_t kAllLists = UINT32_MAX;
  static constexpr uint32_t kUnknownRefills = UINT32_MAX;

  Kind kind = Kind::kClock;
  uint32_t target = 0;
  uint32_t first = 0;
  uint32_t count = 0;
  uint64_t value = 0;
  uint32_t size = 0;                   // the number of bytes that follow
  uint32_t refills = kUnknownRefills;  // kRun only: see DataPage::refills
};

enum class Outcome : uint32_t {
  kDone,
  kStale,    // send what the cached index lacks, and ask again
  kLoading,  // another client is sending what the cached index lacks
  kRefused,
};

enum class SlotState : uint8_t { kUnused, kFreed, kMissing, kCached };  // the last two hold a row

// How far the whole vectors of an index are cached.
struct VectorCounts {
  uint64_t cached = 0;
  uint64_t missing = 0;  // the other rows, dead ones included
  uint64_t bytes = 0;

  double missing_share() const {
    return cached == 0 ? 1 : static_cast<double>(missing) / static_cast<double>(cached + missing);
  }
  // With fewer, a scan of the vectors would leave too many rows to their codes.
  bool are_most_cached() const { return cached > missing; }
};

struct Reply {
  Outcome outcome = Outcome::kDone;
  uint64_t cached_index_id = 0;  // id of the cached index; never reused
  uint64_t quantizer_bytes = 0;
  float missing = 0;         // estimated share of pages missing; kStale and kLoading only
  uint64_t bytes = 0;        // size of the cached index on the card, without its vectors
  uint64_t host_bytes = 0;   // size of its lists in host memory
  uint64_t total_bytes = 0;  // size of all cached indexes and vectors on the card; kStatus only
  uint64_t free_bytes = 0;   // free memory on the card; only for a kStatus that names no file
  VectorCounts vectors;
  // The next three are for kSearch only.
  uint32_t value_area_bytes = 0;
  bool scanned_vectors = false;
  bool invites_vectors = false;  // the client may offer the vectors that it reads from the table
  // For kReserveVectors, the number of SlotStates that follow. For kOfferVectors, that of the
  // vectors that were taken.
  uint32_t slots = 0;
  Encoding encoding{};
  Reason reason;
};

struct ResultHeader {
  uint32_t candidates;
  uint32_t values;  // the places that it has in the value area
  ProbeCounts counts;
};

// A message is plain bytes, so that it can be copied to and from shared memory.
class Message {
  static constexpr size_t aligned(size_t bytes) { return divide_up(bytes, 16) * 16; }

 public:
  // This holds the values of a top-100 at 1,024 dimensions.
  static constexpr size_t kCapacity = size_t{512} << 10;
  static constexpr uint32_t kMaxCandidates = 8192;

  // Upper bounds on the bytes that one message's searches take in the request and in the reply.
  static constexpr size_t kQueryBytes = size_t{192} << 10;
  static constexpr size_t kResultBytes = kCapacity - sizeof(Reply) - 16;
  static constexpr size_t query_bytes(size_t components, size_t filter_bytes) {
    return sizeof(EngineQuery) + components * sizeof(float) + filter_bytes + 64;
  }
  static constexpr size_t result_bytes(uint32_t count) {
    return sizeof(ResultHeader) + 32 + count * sizeof(Candidate);
  }

  // The same for offers.
  static constexpr size_t kOfferBytes = kCapacity - (size_t{16} << 10);
  static constexpr size_t offer_bytes(size_t components, size_t value_bytes) {
    return aligned(sizeof(RowSlot)) + aligned(components * sizeof(float)) + aligned(value_bytes);
  }

  // Takes items off a message in the order in which they were appended.
  class Reader {
   public:
    explicit Reader(const Message& message) : message_(message) {}

    bool done() const { return offset_ >= message_.size_; }

    template <class Item>
    std::span<const Item> array(size_t count) {
      const auto* items = reinterpret_cast<const Item*>(message_.bytes_.data() + offset_);
      offset_ += aligned(count * sizeof(Item));
      return {items, count};
    }

    template <class Item>
    const Item& item() {
      return array<Item>(1).front();
    }

    // The query's vector and filter point into the message.
    EngineQuery query(const Shape& shape) {
      auto query = item<EngineQuery>();
      query.vector = array<float>(shape.padded()).data();
      query.filter.intervals = array<Interval>(query.filter.size).data();
      query.filter.rows.words = array<uint64_t>(query.filter.rows.size).data();
      return query;
    }

    // The vector points into the message.
    VectorUpload offer(const IndexDescription& index) {
      return {item<RowSlot>(), array<float>(index.shape.padded()).data(),
              array<std::byte>(index.value_bytes).data()};
    }

   private:
    const Message& message_;
    size_t offset_ = 0;
  };

  template <class Head>
  void reset(const Head& head) {
    size_ = 0;
    reply_bytes_ = sizeof(Reply);
    append(std::span(&head, 1));
  }

  // A request must say how much its reply may hold after the Reply itself.
  void expect_reply(size_t bytes) { reply_bytes_ += aligned(bytes); }
  // Returns how much of this object the request and its reply will touch.
  size_t footprint() const { return offsetof(Message, bytes_) + std::max(size_, reply_bytes_); }

  template <class Head>
  Head& head() {
    return *reinterpret_cast<Head*>(bytes_.data());
  }

  size_t room() const { return kCapacity - size_; }

  template <class Item>
  void append(std::span<Item> items) {
    if (!items.empty()) std::memcpy(bytes_.data() + size_, items.data(), items.size_bytes());
    size_ += aligned(items.size_bytes());
  }

  void append(const EngineQuery& query, const Shape& shape) {
    append(std::span(&query, 1));
    append(std::span(query.vector, shape.padded()));
    append(std::span(query.filter.intervals, query.filter.size));
    append(std::span(query.filter.rows.words, query.filter.rows.size));
  }

  void append(const VectorUpload& offer, const IndexDescription& index) {
    append(std::span(&offer.slot, 1));
    append(std::span(offer.prepared, index.shape.padded()));
    append(std::span(offer.value, index.value_bytes));
  }

  // An engine writes values here, over the request. The reply then steps past them with skip().
  std::byte* value_area() { return bytes_.data() + aligned(sizeof(Reply)); }
  void skip(size_t bytes) { size_ += aligned(bytes); }

  void copy_from(const Message& other) {
    size_ = other.size_;
    std::memcpy(bytes_.data(), other.bytes_.data(), size_);
  }

 private:
  size_t size_;
  size_t reply_bytes_;
  alignas(64) std::array<std::byte, kCapacity> bytes_;
};

static_assert(sizeof(Change) % 16 == 0);
static_assert(Message::result_bytes(Message::kMaxCandidates) <= Message::kResultBytes);
// A RowBloom takes the room that is left.
static_assert(Message::query_bytes(kMaxDimensions + 2 * kMaxSubvectors,
                                   kMaxIntervals * sizeof(Interval)) +
                  1024 <=
              Message::kQueryBytes);

}  // namespace gpuivfpq
