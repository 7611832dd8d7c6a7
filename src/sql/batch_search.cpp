#include "sql/batch_search.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "postgres/row_id.h"
#include "postgres/settings.h"
#include "search/search.h"

namespace gpuivfpq {
namespace {

// Checking visibility in the table's order pays only for at least this many queries at a time.
constexpr size_t kLeastDeferredQueries = 64;

// A row is prefetched this many rows before it is checked.
constexpr size_t kRowsAhead = 8;

// The memory for each neighbour, including what sorting takes.
constexpr size_t kNeighbourBytes = sizeof(Neighbour) + 12;

// Sorts by counting, with a bucket for each table page unless there are more pages than rows.
std::vector<Neighbour*> in_table_order(std::span<Neighbour> rows) {
  if (rows.empty()) return {};
  const auto block = [](const Neighbour& row) {
    return ItemPointerGetBlockNumberNoCheck(&row.tid);
  };
  const size_t width = block(std::ranges::max(rows, {}, block)) / rows.size() + 1;
  std::vector<uint32_t> starts(rows.size() + 1);
  for (const Neighbour& row : rows) ++starts[block(row) / width + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Neighbour*> ordered(rows.size());
  for (Neighbour& row : rows) ordered[starts[block(row) / width]++] = &row;
  return ordered;
}

class BatchSearch {
 public:
  BatchSearch(Search& search, QueryArray& queries, uint32_t k, const NeighbourVisitor& output)
      : search_(search), queries_(queries), k_(k), output_(output) {}

  void run() {
    std::vector<int> numbers;
    for (int number = 0; number < queries_.size(); ++number) {
      if (!queries_.is_null(number)) numbers.push_back(number);
    }
    const size_t affordable =
        std::min(static_cast<size_t>(work_mem) << 10, MaxAllocSize) / kNeighbourBytes / k_;
    const bool fine_codes =
        search_.file().meta().shape.refined != 0 && settings().target_recall < 1;
    if (!fine_codes || std::min(affordable, numbers.size()) < kLeastDeferredQueries) {
      return find_visible(spec_for(numbers), numbers, output_);
    }
    for (std::span<const int> rest = numbers; !rest.empty();) {
      const auto part = rest.first(std::min(affordable, rest.size()));
      answer_with_deferred_visibility(part);
      rest = rest.subspan(part.size());
    }
  }

 private:
  SearchSpec spec_for(std::span<const int> numbers) {
    SearchSpec spec;
    spec.query_count = numbers.size();
    spec.query = [this, numbers](size_t place) {
      return pg::call([&] { return queries_.at(numbers[place]); });
    };
    spec.target_recall = settings().target_recall;
    spec.k = k_;
    spec.use_fine_codes = true;
    spec.max_table_reads = settings().max_scan_rows;
    return spec;
  }

  // Gives each TID as the index has it. Rows that were ranked by fine codes may not be visible.
  void find(SearchSpec spec, std::span<const int> numbers, const NeighbourVisitor& visit) {
    search_.start(std::move(spec), Delivery::kSorted);
    Neighbour last{-1, 0, 0, {}};
    while (const std::optional<Search::Row> row = search_.next()) {
      if (row->distance.is_null()) continue;
      const int query = numbers[row->query];
      last = {query, query == last.query ? last.rank + 1 : 1, row->distance.value(),
              to_tid(row->id)};
      visit(last);
    }
  }

  void find_visible(SearchSpec spec, std::span<const int> numbers, const NeighbourVisitor& visit) {
    // The TIDs of the visible versions, where HOT updates have made them differ from the index's.
    std::unordered_map<RowId, ItemPointerData> updated;
    spec.test = [&](const RankedRow& row) {
      Reranker& table = search_.reranker();
      TupleTableSlot* version =
          row.unread ? table.fetch_without_vector(row.id) : table.fetch(row.id);
      if (version != nullptr && to_row_id(&version->tts_tid) != row.id)
        updated[row.id] = version->tts_tid;
      return version != nullptr;
    };
    find(std::move(spec), numbers, [&](Neighbour row) {
      if (const auto entry = updated.extract(to_row_id(&row.tid))) row.tid = entry.mapped();
      visit(row);
    });
  }

  void prefetch(Neighbour& row) { search_.reranker().prefetch(to_row_id(&row.tid)); }

  // Replaces the row's TID with that of its visible version. Returns false if it has none.
  bool locate(Neighbour& row) {
    const TupleTableSlot* version = search_.reranker().fetch_without_vector(to_row_id(&row.tid));
    if (version != nullptr) row.tid = version->tts_tid;
    return version != nullptr;
  }

  // Ranks every query's rows without reading the table. Time that would be spent waiting for the
  // GPU goes to checking the first rows. The rest are then checked in the table's order, which
  // visits each page once. A query that has an invisible row is searched again.
  void answer_with_deferred_visibility(std::span<const int> numbers) {
    std::vector<Neighbour> rows;
    rows.reserve(numbers.size() * k_);
    std::vector<int> again;
    const auto check = [&](Neighbour& row) {
      if (!locate(row)) again.push_back(row.query);
    };
    size_t checked = 0;
    SearchSpec first = spec_for(numbers);
    first.while_waiting = [&] {
      // Pages that are not in memory are best read in order.
      if (checked == rows.size() || search_.reranker().prefetch_limit() > 0) return false;
      if (checked + kRowsAhead < rows.size()) prefetch(rows[checked + kRowsAhead]);
      check(rows[checked++]);
      return true;
    };
    find(std::move(first), numbers, [&](const Neighbour& row) { rows.push_back(row); });
    const std::vector<Neighbour*> rest = in_table_order(std::span(rows).subspan(checked));
    for (size_t at = 0; at < rest.size(); ++at) {
      pg::poll();
      if (at + kRowsAhead < rest.size()) prefetch(*rest[at + kRowsAhead]);
      check(*rest[at]);
    }
    std::ranges::sort(again);
    again.erase(std::unique(again.begin(), again.end()), again.end());
    std::erase_if(
        rows, [&](const Neighbour& row) { return std::ranges::binary_search(again, row.query); });

    auto next = rows.begin();
    const auto add_rows_before = [&](int query) {
      for (; next != rows.end() && next->query < query; ++next) output_(*next);
    };
    SearchSpec spec = spec_for(again);
    spec.counted = false;
    find_visible(std::move(spec), again, [&](const Neighbour& row) {
      add_rows_before(row.query);
      output_(row);
    });
    add_rows_before(queries_.size());
  }

  Search& search_;
  QueryArray& queries_;
  uint32_t k_;
  const NeighbourVisitor& output_;
};

}  // namespace

void search_batch(Relation table, Relation index, QueryArray& queries, uint32_t k,
                  const NeighbourVisitor& output) {
  Search search(table, index, GetActiveSnapshot(), CurrentMemoryContext);
  BatchSearch(search, queries, k, output).run();
  search.close();
}

}  // namespace gpuivfpq
