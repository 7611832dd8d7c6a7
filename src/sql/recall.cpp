// gpuivfpq_recall compares searches under the current settings with exact ones.
#include <algorithm>
#include <vector>

#include "postgres/settings.h"
#include "search/search.h"
#include "sql/index_argument.h"
#include "sql/limits.h"
#include "sql/query_array.h"
#include "sql/search_access.h"
#include "table/table_reader.h"

namespace gpuivfpq {
namespace {

class RecallMeter {
 public:
  RecallMeter(Relation table, Relation index, uint32_t k)
      : k_(k), search_(table, index, GetActiveSnapshot(), CurrentMemoryContext) {}

  void add_query(Datum query) {
    compare([query](size_t /*number*/) { return query; }, kNoRow);
  }

  // A row is not its own neighbour.
  void add_row(RowId id) {
    if (search_.reranker().vector(id))
      compare([this, id](size_t /*number*/) { return search_.reranker().vector(id); }, id);
  }

  // Returns nothing if no query had a neighbour.
  std::optional<double> finish() {
    search_.close();
    return wanted_ > 0 ? std::optional(found_ / wanted_) : std::nullopt;
  }

 private:
  using QuerySource = decltype(SearchSpec::query);

  std::vector<Distance> nearest(const QuerySource& query, RowId itself, double target_recall) {
    SearchSpec spec;
    spec.query = query;
    spec.target_recall = target_recall;
    spec.k = k_;
    spec.ignored_row = itself;
    spec.counted = false;
    search_.start(std::move(spec));
    std::vector<Distance> distances;
    while (const std::optional<Search::Row> row = search_.next()) {
      if (!row->distance.is_null()) distances.push_back(row->distance);
    }
    return distances;
  }

  // A row that ties with the last true neighbour counts as found.
  void compare(const QuerySource& query, RowId itself) {
    const std::vector<Distance> truth = nearest(query, itself, 1);
    if (truth.empty()) return;
    wanted_ += static_cast<double>(truth.size());
    found_ += static_cast<double>(
        std::ranges::count_if(nearest(query, itself, settings().target_recall),
                              [&](Distance distance) { return distance <= truth.back(); }));
  }

  uint32_t k_;
  Search search_;
  double found_ = 0;
  double wanted_ = 0;
};

// Samples only rows that are visible, and so still have their TOAST data.
std::vector<RowId> sample_rows(Relation table, Relation index, size_t count) {
  IndexInfo* info = pg::call([&] { return BuildIndexInfo(index); });
  info->ii_Concurrent = true;
  std::vector<RowId> ids;
  TableReader reader(table, index, info);
  reader.survey(count);
  reader.sample(count, [&](const TableRow& row) { ids.push_back(row.id); });
  return ids;
}

uint32_t positive_argument(FunctionCallInfo fcinfo, int number, const char* name) {
  const int32 value = PG_GETARG_INT32(number);
  if (value <= 0) {
    ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("%s must be positive, and is %d", name, value)));
  }
  return require_within_limit(name, value);
}

// `feed` gives the meter its queries. Outside it, nothing here has a destructor.
template <class Feed>
Datum measure(FunctionCallInfo fcinfo, uint32_t k, Feed feed) {
  Relation index = open_index(PG_GETARG_OID(0));
  Relation table = table_open(index->rd_index->indrelid, NoLock);
  check_search_access(index, table, "gpuivfpq_recall",
                      "Call it as a role that the policies do not apply to.");
  std::optional<double> recall;
  read_as_owner(table, [&] {
    RecallMeter meter(table, index, k);
    feed(meter, table, index);
    recall = meter.finish();
  });
  table_close(table, NoLock);
  index_close(index, NoLock);
  if (!recall) PG_RETURN_NULL();
  PG_RETURN_FLOAT8(*recall);
}

}  // namespace
}  // namespace gpuivfpq

GPUIVFPQ_FUNCTION(gpuivfpq_sampled_recall) {
  using namespace gpuivfpq;
  const uint32_t samples = positive_argument(fcinfo, 2, "samples");
  return measure(fcinfo, positive_argument(fcinfo, 1, "k"),
                 [&](RecallMeter& meter, Relation table, Relation index) {
                   for (const RowId id : sample_rows(table, index, samples)) meter.add_row(id);
                 });
}

GPUIVFPQ_FUNCTION(gpuivfpq_query_recall) {
  using namespace gpuivfpq;
  return measure(fcinfo, positive_argument(fcinfo, 2, "k"),
                 [&](RecallMeter& meter, Relation /*table*/, Relation index) {
                   std::optional<QueryArray> array;
                   QueryArray& queries = *pg::call([&] {
                     return &array.emplace(PG_GETARG_ARRAYTYPE_P(1), index->rd_opcintype[0]);
                   });
                   for (int number = 0; number < queries.size(); ++number) {
                     if (!queries.is_null(number))
                       meter.add_query(pg::call([&] { return queries.at(number); }));
                   }
                 });
}
