#include "watcher/repeat.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "client/residency.h"
#include "postgres/database.h"
#include "postgres/row_id.h"
#include "search/search.h"
#include "statistics/statistics.h"
#include "watcher/brute_force.h"

namespace gpuivfpq {
namespace {

struct Neighbour {
  Distance distance;
  bool found = false;    // by the search
  bool scanned = false;  // whether the scan of the table had it among the nearest
};

// The truth is the k nearest of the rows that either side has. Of rows that tie, those that the
// search found come first. A true row counts only if the scan met it, or one that ties with it: the
// others came too late for the scan, so they are here only because the search did not miss them.
std::optional<double> recall_of(std::vector<Neighbour> rows, size_t k) {
  std::ranges::sort(rows, {},
                    [](const Neighbour& row) { return std::tuple(row.distance, !row.found); });
  std::vector<Distance> scanned;
  for (const Neighbour& row : rows) {
    if (row.scanned) scanned.push_back(row.distance);
  }
  double wanted = 0;
  double found = 0;
  for (const Neighbour& row : std::span(rows).first(std::min(k, rows.size()))) {
    if (!std::ranges::binary_search(scanned, row.distance)) continue;
    ++wanted;
    found += row.found ? 1 : 0;
  }
  return wanted > 0 ? std::optional(found / wanted) : std::nullopt;
}

void set_locally(const char* name, const std::string& value) {
  pg::call([&] {
    set_config_option(name, value.c_str(), PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
                      false);
  });
}

class Repeater {
 public:
  Repeater(Relation table, Relation index)
      : column_(index),
        search_(table, index, GetActiveSnapshot(), CurrentMemoryContext),
        resident_(residency(pg::file_name(index)).index_bytes > 0),
        table_end_(pg::is_heap(table) ? pg::block_count(table) : InvalidBlockNumber) {}

  uint32_t generation() { return search_.file().meta().generation; }

  // Returns nothing if the query has no neighbour.
  std::optional<double> measure(Sample& sample) {
    const int level = pg::call(NewGUCNestLevel);
    adopt_settings(sample.parameters());
    const std::vector<RowId> found = search(sample);
    pg::call([&] { AtEOXact_GUC(false, level); });
    return recall_of(neighbours(sample, found), sample.parameters().k);
  }

  void close() { search_.close(); }

 private:
  // The engines give the same answers but for rounding. So the watcher takes the GPU only where
  // that loads no index, which might evict another.
  void adopt_settings(const SearchParameters& parameters) const {
    set_locally("gpuivfpq.device", parameters.used_shared_worker && resident_ ? "auto" : "cpu");
    set_locally("gpuivfpq.probes", std::to_string(parameters.probes));
    const char* precision = parameters.lookup_table == Precision::kHalf ? "half" : "single";
    set_locally("gpuivfpq.lookup_table", parameters.lookup_table ? precision : "auto");
    // The client has had the warning that its search was cut short.
    if (parameters.max_table_reads != 0) set_locally("log_min_messages", "error");
  }

  std::vector<RowId> search(Sample& sample) {
    const SearchParameters& parameters = sample.parameters();
    SearchSpec spec;
    spec.query = [&](size_t /*number*/) { return sample.query(); };
    spec.target_recall = parameters.target_recall;
    if (parameters.delivery == Delivery::kSorted) spec.k = parameters.k;
    spec.expected_rows = parameters.k;
    spec.filter.assign(sample.filter().begin(), sample.filter().end());
    if (parameters.radius) spec.radius = Radius{*parameters.radius, false};
    spec.use_fine_codes = parameters.use_fine_codes;
    spec.max_table_reads = parameters.max_table_reads;
    spec.counted = false;
    Distance least = Distance::lowest();
    spec.test = [&](const RankedRow& row) {
      return row.distance >= least && (!row.unread || search_.reranker().fetch(row.id) != nullptr);
    };

    search_.start(std::move(spec));
    std::vector<RowId> found;
    while (found.size() < parameters.k) {
      const std::optional<Search::Row> row = search_.next();
      if (!row) break;
      found.push_back(row->id);
      if (parameters.delivery == Delivery::kSkippingLate) least = row->distance;
    }
    search_.stop();
    return found;
  }

  // Since the scan, the row may have been deleted, and its TID given to another. VACUUM may even
  // have truncated its block, which a fetch would report as damage.
  bool is_unchanged(const NearestRows::Row& row, std::span<const float> query) {
    const ItemPointerData tid = to_tid(row.id);
    if (ItemPointerGetBlockNumberNoCheck(&tid) >= table_end_) return false;
    const std::optional<Datum> value = search_.reranker().vector(row.id);
    if (!value) return false;
    const std::span<const float> vector = column_.read(*value);
    return vector.size() == query.size() &&
           distance_key(column_.metric(), query, vector) == row.key;
  }

  // Gives the rows of both sides their distances by the operator, under the search's snapshot.
  std::vector<Neighbour> neighbours(Sample& sample, std::span<const RowId> found) {
    const std::span<const float> elements = column_.read(sample.query());
    const std::vector<float> query(elements.begin(), elements.end());
    std::map<RowId, Neighbour> rows;
    const auto add = [&](RowId id, bool Neighbour::*side) {
      pg::poll();
      if (!rows.contains(id)) {
        const std::optional<Distance> distance = search_.reranker().distance(id, sample.query());
        const std::optional<Distance>& radius = sample.parameters().radius;
        if (!distance || (radius && *distance > *radius)) return;
        rows.emplace(id, Neighbour{*distance});
      }
      rows.at(id).*side = true;
    };
    for (const RowId id : found) add(id, &Neighbour::found);
    for (const NearestRows::Row& row : sample.nearest().rows()) {
      if (is_unchanged(row, query)) add(row.id, &Neighbour::scanned);
    }
    std::vector<Neighbour> all;
    all.reserve(rows.size());
    for (const auto& [id, row] : rows) all.push_back(row);
    return all;
  }

  VectorColumn column_;
  Search search_;
  bool resident_;
  // A heap has no row from this block on. KnownBlocks would not do, since relpages lags behind a
  // truncation. Other kinds of table number their rows in any way, and so get no limit.
  BlockNumber table_end_;
};

void warn(Relation index, const Shortfall& shortfall) {
  const char* role =
      pg::call([&] { return shortfall.role ? GetUserNameFromId(*shortfall.role, true) : nullptr; });
  const std::string whose = role != nullptr ? format(" by role \"%s\"", role) : "";
  pg::report(WARNING,
             format("gpuivfpq index \"%s\" is short of its target recall: the last %u sampled "
                    "searches%s had a recall of %.3f, for a target of %.3f",
                    pg::full_name(index).c_str(), shortfall.samples, whose.c_str(),
                    shortfall.mean_recall, shortfall.mean_target),
             "Call gpuivfpq_train(), or raise gpuivfpq.target_recall.");
}

// A search that sets its own width, or limits its own work, is not held to the target.
std::optional<double> promised_recall(const SearchParameters& parameters) {
  if (parameters.probes != 0 || parameters.max_table_reads != 0) return std::nullopt;
  return parameters.target_recall;
}

}  // namespace

void continue_repeats(Relation table, Relation index, SampleStore& store, Pass& pass,
                      Time deadline) {
  Repeater repeater(table, index);
  do {
    // This moves on first, so that a sample whose search fails is not tried again.
    const Pass::Member& member = pass.members.at(pass.repeated++);
    Sample& sample = store.sample(member);
    const uint32_t generation = repeater.generation();
    const std::optional<double> recall = repeater.measure(sample);
    if (!recall) continue;
    const RecallSample measured{*recall, member.weight, sample.role(),
                                promised_recall(sample.parameters())};
    if (const auto shortfall = add_recall(index, generation, measured)) warn(index, *shortfall);
  } while (pass.repeated < pass.size && now() < deadline);
  repeater.close();
}

}  // namespace gpuivfpq
