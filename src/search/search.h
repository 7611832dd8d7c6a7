// The one way to search an index. The planner node, the access method's scans and the SQL functions
// each describe what they want in a SearchSpec, and read the rows from this class.
//
// It holds resources of PostgreSQL's: close() releases them, or else an abort does.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "catalog/vector_column.h"
#include "search/batched_rounds.h"
#include "search/reranker.h"
#include "search/scan.h"
#include "search_samples/sample.h"

namespace gpuivfpq {

class Search {
 public:
  struct Row : RankedRow {
    size_t query;
  };

  // The memory context must outlive the search.
  Search(Relation table, Relation index, Snapshot snapshot, MemoryContext memory);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  // Returns the generation of the index that the next start() will use.
  const IndexFile& file();
  // Returns the size of the table's vectors, or 0 if the index has seen none.
  size_t vector_bytes() { return file().meta().dimensions * column_.component_bytes(); }
  // Ends any earlier search, and reads the first queries of the new one. A caller whose tests
  // reject no more than the filter and the radius do may say how it delivers the rows. The search
  // is then one that the watcher can repeat, and so may be sampled.
  void start(SearchSpec spec, std::optional<Delivery> delivery = std::nullopt);
  // Returns the rows of one query after another, and then nothing. By then it pins no page.
  std::optional<Row> next();
  void stop();
  void close();

  // Adds the first round of a later search for one query, and returns it; or null, if there will be
  // none. It reads no table row, and leaves the errors of a bad query to that search.
  BatchedRound* batch_first_round(const SearchSpec& spec, BatchedRounds& rounds);
  // Returns whether the searches so far suggest that this pays.
  bool wants_batches() const { return credit_.is_positive(); }

  // Reads the table under the search's snapshot.
  Reranker& reranker() { return reranker_; }
  // Returns the totals of all queries since this object was made.
  ScanStatistics statistics() const;

 private:
  struct Query {
    size_t number;
    std::vector<char> value;  // a copy of the detoasted query, or empty for NULL
    std::unique_ptr<Scan> scan;
    bool awaits_round = false;  // whether it is in unsent_ or sent_
    double message_share = 0;   // of that round
    bool begun = false;         // whether its scan has been asked for a row
    uint64_t returned = 0;
    bool exhausted = false;
  };

  const std::shared_ptr<const OpenIndex>& open_index();
  bool has_wrong_dimensions(std::span<const float> query);
  std::unique_ptr<Scan> make_scan(const SearchSpec& spec, std::span<const float> query,
                                  QueryReranker reranker);
  std::unique_ptr<Query> read_query(size_t number);
  double message_share(const Query& query) const;
  void prepare();
  bool take_batched_round(Scan& scan);
  void submit();
  std::vector<EngineResult> wait();
  void exchange();
  bool is_reading_rows() const { return !queries_.empty() && queries_.front()->begun; }
  void offer_to_watcher(const Query& query);
  void finish_query();
  void test_for_old_snapshot();

  Relation index_;
  Snapshot snapshot_;
  VectorColumn column_;
  Reranker reranker_;
  SearchSpec spec_;
  std::optional<Delivery> delivery_;
  std::shared_ptr<const OpenIndex> open_index_;
  ScanStatistics finished_;
  BatchCredit credit_;
  std::optional<double> recent_reranks_;  // about the most rows that a recent query reranked

  // While the engine works on one batch, the rows of earlier queries are read, and the next batch
  // is prepared. A query whose round was too narrow joins that one.
  size_t queries_read_ = 0;
  std::deque<std::unique_ptr<Query>> queries_;  // those that are read but not finished, in order
  std::vector<Query*> unsent_;                  // in order
  std::vector<Query*> sent_;                    // as in batch_
  std::optional<EngineBatch> batch_;
};

}  // namespace gpuivfpq
