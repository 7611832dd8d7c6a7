// The interface that the CPU engine and the CUDA module both implement. It holds the arithmetic
// only: what to train, and how widely to search, is decided above it.
//
// Any call may throw EngineError or std::bad_alloc. An engine serves one thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/cached_vectors.h"
#include "engine/probe_rule.h"
#include "engine/quantizer.h"
#include "engine/rows.h"
#include "engine/scoring.h"

namespace gpuivfpq {

// Points in one or more subspaces, such as the subvectors of product quantization. Row `i` of
// subspace `g` is the `width` floats at data + i × stride + g × width.
struct Points {
  const float* data = nullptr;
  size_t rows = 0;
  size_t stride = 0;
  uint32_t subspaces = 1;
  uint32_t width = 0;

  // data: [rows][width]
  static Points packed(const float* data, size_t rows, size_t width) {
    return {data, rows, width, 1, static_cast<uint32_t>(width)};
  }
};

// One independent k-means problem for each subspace of the points. The points that it is created
// with must outlive the object. centroids: [subspaces][clusters][width]
class Clustering {
 public:
  // Is told how many further points a step has assigned. It may throw to abandon the step.
  using Progress = std::function<void(size_t points)>;

  virtual ~Clustering() = default;
  // Copies further points to the card, or on the CPU to a temporary file.
  // rows: [count][subspaces][width]
  virtual void add(const float* rows, size_t count) = 0;
  // Assigns each point to its nearest centroid, and moves each centroid to the mean of its points,
  // if it has any. sizes: [subspaces][clusters]
  virtual void step(float* centroids, uint32_t* sizes, const Progress& progress) = 0;
  // Returns the nearest centroid of each point but the added ones, as [rows][subspaces].
  virtual std::vector<uint32_t> labels(const float* centroids) = 0;
};

struct Encoding {
  uint32_t list;
  float term;
  float error;
};

// Where there are many lists, a row may get one that is not quite its nearest.
class Encoder {
 public:
  virtual ~Encoder() = default;
  // rows: [count][padded]; encodings: [count]; codes: [count][code_bytes]
  virtual void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) = 0;
};

struct Match {
  uint32_t query;
  uint32_t row;
  float rank;
};

// Brute-force comparison of a fixed set of queries with rows that stream past.
class BruteForceMatcher {
 public:
  virtual ~BruteForceMatcher() = default;
  // Reports each pair whose Scoring::rank is below the query's limit. `visit` may lower limits.
  // rows: [count][padded]; original_norms: [count]; limits: [queries]
  virtual void match(const float* rows, const float* original_norms, size_t count,
                     const float* limits, const std::function<void(const Match&)>& visit) = 0;
};

// A row's place in the total order of one search. Ties in the key go by where the row is stored.
struct Position {
  Key key = 0;
  uint32_t list = 0;
  uint32_t row = 0;

  GPUIVFPQ_SHARED bool operator<(const Position& other) const {
    if (key != other.key) return key < other.key;
    return list != other.list ? list < other.list : row < other.row;
  }
};

struct Candidate {
  Position position;
  union {
    float error = 0;  // the row's own, unless the search asked for fine codes
    float refined;    // otherwise, Scoring::rank by its fine code
  };
  RowId id = kNoRow;
  // The key by the row's cached vector, if it has one and the search asked. Where that is also the
  // key of `position`, the error is 0.
  Key cached = kExcluded;

  bool operator<(const Candidate& other) const { return position < other.position; }
};

// A lookup table holds floats, or 16-bit integers that count steps of 1 / EngineQuery::table_scale.
enum class Precision : uint32_t { kSingle, kHalf };

// The lists that are numbered from `first` to before `end`.
struct ListRange {
  uint32_t first = 0;
  uint32_t end = UINT32_MAX;

  GPUIVFPQ_SHARED bool holds(uint32_t list) const { return list >= first && list < end; }
  uint32_t size(const Shape& shape) const { return std::min(end, shape.lists) - first; }
};

// Asks an engine to probe every list that a rule reaches, nearest first, up to `most` lists in all.
struct FurtherProbes {
  uint32_t most = 0;    // 0 for no further lists, or from EngineQuery::probes to lists.size()
  uint32_t likely = 0;  // an estimate of their number, which only guides how work is shared
  ProbeRule rule{};
  float neighbour = 0;  // the squared distance to the rows that are wanted, as far as it is known

  GPUIVFPQ_SHARED float reach(const CentroidDistances& centroids) const {
    return rule.reach(centroids, fmaxf(neighbour, rule.usual_neighbour(centroids)));
  }
};

// Describes one search to an engine. It asks for the first `count` rows, from position `from` on,
// of the `probes` nearest lists in `lists`, and of any further ones. An engine chooses the same
// lists and gives a row the same key each time, so a caller can resume a search.
struct EngineQuery {
  const float* vector = nullptr;  // [padded]
  Filter filter{};
  Scoring scoring{};
  uint32_t probes = 1;  // 1 to lists.size()
  uint32_t count = 1;   // 1 or more
  Position from{};
  Precision precision = Precision::kSingle;  // of the lookup table; the CPU always uses single
  float table_scale = 1;                     // must bring every half-size entry into range
  bool refine = false;                       // only for an index with fine codes
  Key limit = kExcluded;                     // rows with a higher key are left out
  // Under a filter, further lists are probed, nearest first, until this many rows have passed it.
  uint64_t min_passing_rows = 0;
  ListRange lists{};
  FurtherProbes further{};
  VectorUse vectors{};  // not together with `refine`
  // Where the engine writes the values, each after its ValueHeader. Engine::pin() must have taken
  // this memory. [vectors.values][VectorFormat::returned_bytes]
  std::byte* values = nullptr;

  // These two leave out the lists that a filter may add.
  uint32_t likely_probes() const { return std::max(probes, further.likely); }
  uint32_t most_probes() const { return std::max(probes, further.most); }
  uint32_t probes_with_filter(const Shape& shape) const {
    return filter.empty() ? most_probes() : lists.size(shape);
  }
  // Returns whether some rows can be ruled out before their codes are read.
  bool has_prefilter() const { return !filter.empty() || limit != kExcluded || scoring.slope != 0; }
  bool batches_with(const EngineQuery& other) const {
    return precision == other.precision && refine == other.refine &&
           filter.empty() == other.filter.empty() && has_prefilter() == other.has_prefilter() &&
           vectors.scan == other.vectors.scan;
  }
};

// The work that an engine did for one query. Freed slots count as rows.
struct ProbeCounts {
  uint64_t lists = 0;   // lists probed
  uint64_t probed = 0;  // rows in those lists
  uint64_t passed = 0;  // probed rows that passed the filter, whatever their keys
  // The passing rows whose codes were read. Only the CPU engine leaves out of this count the rows
  // whose norms are too small to win an inner-product search.
  uint64_t scored = 0;
  CentroidDistances centroids{};
  float largest_norm =
      0;  // under inner product, that of any candidate, or of a row that nearly was
};

// Where an engine keeps a list. Searches find the same rows in either place.
enum class Location { kCard, kHost };

// Host memory is taken in slabs. A move adds at most the list's size, or else the index's host
// memory divided by this.
inline constexpr size_t kHostSlackDivisor = 16;

// An index in the engine's own memory. It starts out empty, and a list starts out on the card.
class ResidentIndex : public Encoder {
 public:
  // Adds or replaces rows. A batch that has already started may see any change in its later pieces.
  // The run's cached vectors are dropped: all of them, or with `keeps_vectors` those of freed
  // slots.
  virtual void put(uint32_t list, const RowRun& run, bool keeps_vectors = false) = 0;
  // Counts the memory on the card. That leaves out the cached vectors, which take
  // VectorFormat::group_bytes() for each group.
  virtual size_t bytes() const = 0;

  // The list must have rows, and be in the other place. It stays there as it grows.
  virtual void move(uint32_t list, Location to) = 0;
  virtual size_t list_bytes(uint32_t list) const = 0;
  virtual size_t host_bytes() const = 0;
  // Returns how often each list has been probed while any was in host memory. The counts wrap
  // round.
  virtual std::vector<uint32_t> probe_counts() = 0;

  // Makes room for the vectors of a list's first groups, and keeps those that it has.
  virtual void reserve_vectors(uint32_t list, uint32_t groups) = 0;
  // The slots must hold rows, and have room.
  virtual void put_vectors(std::span<const VectorUpload> vectors) = 0;
  // Drops the vectors of these lists, and frees their room.
  virtual void release_vectors(std::span<const uint32_t> lists) = 0;

  // Returns an upper bound on the rows in any `probes` lists.
  virtual size_t max_rows(uint32_t probes) = 0;
};

// Runs one batch of searches at a time. Batches on different streams run concurrently. A batch that
// has more rows than the stream has scratch memory for runs in pieces.
class SearchStream {
 public:
  virtual ~SearchStream() = default;
  // Copies the queries, which must all satisfy batches_with(). The index must outlive the batch.
  virtual void start(ResidentIndex& index, std::span<const EngineQuery> queries,
                     KeySource source = KeySource::kCodes) = 0;
  // Also starts the batch's next piece, if the last one has ended.
  virtual bool finished() = 0;
  // The candidates may be unsorted. They are valid from the end of the batch to the next start().
  virtual std::span<const Candidate> result(size_t query) const = 0;
  virtual ProbeCounts counts(size_t query) const = 0;
};

enum class StreamPriority { kHigh, kLow };

struct StreamOptions {
  StreamPriority priority = StreamPriority::kHigh;
  size_t scratch_rows = size_t{64} << 20;  // upper bound on the rows of one piece of a batch
  // Room on the card for copies of lists from host memory. With none, they are read in place.
  size_t staging_bytes = 0;
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::unique_ptr<Clustering> clustering(const Points& points, uint32_t clusters) = 0;
  virtual std::unique_ptr<Encoder> encoder(std::shared_ptr<const Quantizer> quantizer) = 0;
  virtual std::unique_ptr<BruteForceMatcher> matcher(const Points& queries,
                                                     const Scoring& scoring) = 0;
  // `words` is the number of filter words in each row, and `value_bytes` the size of a cached
  // value.
  virtual std::unique_ptr<ResidentIndex> resident(std::shared_ptr<const Quantizer> quantizer,
                                                  uint32_t words, uint32_t value_bytes = 0) = 0;
  virtual std::unique_ptr<SearchStream> search_stream(const StreamOptions& options) = 0;

  // products[r][v] = point r · vector v, for packed points of one subspace. vectors: [count][width]
  virtual void multiply(const Points& points, const float* vectors, uint32_t count,
                        float* products) = 0;

  // Pins host memory for as long as the result lives, so that the engine reads it faster, and
  // can write values to it. Returns null if the memory was not pinned.
  virtual std::shared_ptr<void> pin(std::span<std::byte> memory) = 0;

  // Returns an upper bound on ResidentIndex::bytes() for an index of this size, all on the card.
  virtual size_t resident_bytes(const Shape& shape, uint32_t words, uint64_t rows) const = 0;
  virtual size_t free_bytes() const = 0;
};

struct Device {
  int number = 0;
  std::string name;
  size_t memory_bytes = 0;
  std::optional<std::string> problem;  // why it is not usable
};

// What the CUDA module exports, as `gpuivfpq_module`.
struct Module {
  // Raise this with any change to this file or those it includes, so that a stale module is
  // refused.
  static constexpr uint32_t kVersion = 13;

  uint32_t version;
  std::vector<Device> (*devices)();
  std::unique_ptr<Engine> (*open)(int device);
};

}  // namespace gpuivfpq
