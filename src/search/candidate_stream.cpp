#include "search/candidate_stream.h"

#include <algorithm>

#include "model/sizing.h"

namespace gpuivfpq {
namespace {

// A scan looks at several candidates for each row that it returns, so this many that are gone
// stand for one rank.
constexpr uint64_t kGonePerRank = 4;
// Freed slots come back as candidates, so many to a round.
constexpr uint64_t kManySlots = 1 << 16;

// Too few rows are left to train on, and they are sooner read than searched for.
bool is_hollow(const OpenIndex& index) {
  return index.summary.coded_rows < kMinTrainingRows &&
         index.summary.coded_pages * index.file.meta().layout(0).capacity() > kManySlots &&
         index.summary.coded_pages > index.file.meta().shape.lists;
}

}  // namespace

CandidateStream::CandidateStream(const OpenIndex& index, std::span<const float> query,
                                 const Scope& scope, const Goal& goal)
    : file_(index.file), summary_(index.summary), scope_(scope), null_query_(query.empty()) {
  if (!null_query_ && index.model) {
    query_.emplace(index.model->profile(), query);
    if (!query_->constant_bound() && !is_hollow(index))
      coded_.emplace(index, *query_, scope, goal, effort_);
  }
  enter(Part::kUncoded);
}

void CandidateStream::enter(Part part) {
  part_ = part;
  list_ = end_list_ = 0;
  const auto walk_plain = [this](RowKind kind, Distance bound) {
    list_ = file_.meta().plain_list(kind);
    end_list_ = list_ + 1;
    cursor_ = {list_, summary_.plain[static_cast<size_t>(kind)]};
    walk_bound_ = bound;
  };
  if (part == Part::kUncoded) {
    walk_plain(RowKind::kUncoded, Distance::lowest());
  } else if (part == Part::kUndefined) {
    walk_plain(RowKind::kUndefined, Distance(NAN));
  } else if (part == Part::kNull) {
    walk_plain(RowKind::kNull, Distance::null());
  } else if (part == Part::kCoded && file_.meta().trained() && !coded_) {
    end_list_ = file_.meta().shape.lists;
    cursor_ = {0, file_.read_entry(0)};
    if (query_) walk_bound_ = Distance(query_->constant_bound().value_or(-INFINITY));
  }
}

void CandidateStream::provide_for(Distance distance, uint64_t returned, uint64_t invisible) {
  if (!in_key_order()) return;
  coded_->provide_for(std::max(returned, (invisible + coded_->freed_slots()) / kGonePerRank),
                      distance.value());
}

Distance CandidateStream::bound() const {
  if (null_query_ || done()) return Distance::null();
  return in_key_order() ? Distance(coded_->bound()) : walk_bound_;
}

void CandidateStream::read_page() {
  const RowLayout layout = file_.meta().layout(list_);
  cursor_.step(file_, [&](const DataPage& data) {
    // They are taken from the back, and the table is best read forwards.
    for (uint32_t slot = data.used; slot-- > 0;) {
      const Entry row = layout.read(data.rows.data(), slot);
      if (row.id != kNoRow && row.passes(scope_.filter)) page_rows_.push_back(row.id);
    }
  });
}

std::optional<Prospect> CandidateStream::step() {
  if (!scope_.admits(bound())) {
    enter_next();
    return std::nullopt;
  }
  if (in_key_order() && !coded_->done()) return coded_->step();
  if (!page_rows_.empty()) {
    const RowId id = page_rows_.back();
    page_rows_.pop_back();
    return Prospect{id, std::nullopt};
  }
  if (!cursor_.done()) {
    read_page();
  } else if (++list_ < end_list_) {
    cursor_ = {list_, file_.read_entry(list_)};
  } else {
    enter_next();
  }
  return std::nullopt;
}

}  // namespace gpuivfpq
