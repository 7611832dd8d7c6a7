// The service's batching and ordering, with streams that finish only when the test says so.
#include "cache/service.h"

#include <deque>

#include "support.h"

namespace gpuivfpq::test {
namespace {

struct Batch {
  size_t size;
  KeySource source;
  bool finished = false;
};

class HeldStream final : public SearchStream {
 public:
  explicit HeldStream(std::deque<Batch>& batches) : batches_(batches) {}

  void start(ResidentIndex& index, std::span<const EngineQuery> queries,
             KeySource source) override {
    stream_->start(index, queries, source);
    batch_ = &batches_.emplace_back(Batch{queries.size(), source});
  }
  bool finished() override { return batch_->finished; }
  std::span<const Candidate> result(size_t query) const override { return stream_->result(query); }
  ProbeCounts counts(size_t query) const override { return stream_->counts(query); }

 private:
  std::unique_ptr<SearchStream> stream_ = cpu_engine().search_stream({StreamPriority::kHigh});
  std::deque<Batch>& batches_;
  Batch* batch_ = nullptr;
};

class HeldEngine final : public Engine {
 public:
  explicit HeldEngine(std::deque<Batch>& batches) : batches_(batches) {}

  std::unique_ptr<SearchStream> search_stream(const StreamOptions& /*options*/) override {
    return std::make_unique<HeldStream>(batches_);
  }
  std::unique_ptr<ResidentIndex> resident(std::shared_ptr<const Quantizer> quantizer,
                                          uint32_t words, uint32_t value_bytes) override {
    return cpu_engine().resident(quantizer, words, value_bytes);
  }
  std::shared_ptr<void> pin(std::span<std::byte> memory) override {
    return cpu_engine().pin(memory);
  }
  size_t resident_bytes(const Shape& shape, uint32_t words, uint64_t rows) const override {
    return cpu_engine().resident_bytes(shape, words, rows);
  }
  size_t free_bytes() const override { return cpu_engine().free_bytes(); }

  // A service trains nothing.
  std::unique_ptr<Clustering> clustering(const Points&, uint32_t) override { return nullptr; }
  std::unique_ptr<Encoder> encoder(std::shared_ptr<const Quantizer>) override { return nullptr; }
  std::unique_ptr<BruteForceMatcher> matcher(const Points&, const Scoring&) override {
    return nullptr;
  }
  void multiply(const Points&, const float*, uint32_t, float*) override {}

 private:
  std::deque<Batch>& batches_;
};

class Services : public testing::Test {
 protected:
  static constexpr Shape kShape{1, 2, 2};

  void SetUp() override {
    Message& first = request(Operation::kUpdate, 1);
    service_.accept(first);
    ASSERT_EQ(first.head<Reply>().outcome, Outcome::kStale);
    cached_index_id_ = first.head<Reply>().cached_index_id;
    Message& load = request(Operation::kUpdate, 1);
    add(load, {.kind = Change::Kind::kQuantizer}, rows_.quantizer->bytes());
    add_rows(load, 10, 1);
    service_.accept(load);
    ASSERT_EQ(load.head<Reply>().outcome, Outcome::kDone);
  }

  Message& request(Operation operation, Clock needed, uint32_t count = 100,
                   const Filter& filter = {}, VectorScan scan = VectorScan::kNever) {
    Request head;
    head.operation = operation;
    head.description = {kShape, rows_.layout, 1, rows_.size(), true, 0, {}, {}};
    head.description.path.set("/");  // The index is taken to be dropped if its file is missing.
    head.clocks = 1;
    head.queries = 1;
    head.cached_index_id = cached_index_id_;
    Message& message = messages_.emplace_back();
    message.reset(head);
    message.append(std::span(&needed, 1));
    message.append({.vector = rows_.quantizer->centroids(),
                    .filter = filter,
                    .count = count,
                    .vectors = {scan}},
                   kShape);
    return message;
  }

  static void add(Message& message, Change change, std::span<const std::byte> bytes) {
    change.size = bytes.size();
    message.append(std::span(&change, 1));
    message.append(bytes);
  }

  void add_rows(Message& message, size_t count, Clock version) const {
    rows_.for_each_run(
        [&](uint32_t list, const RowRun& run) {
          add(message, {Change::Kind::kRun, list, run.first, run.count, version},
              {run.bytes, run.layout.bytes()});
        },
        count);
    add(message, {.kind = Change::Kind::kClock, .count = Change::kAllLists, .value = version}, {});
  }

  Message& submit(Message& message) {
    service_.accept(message);
    service_.advance();
    return message;
  }

  const Reply& complete(Message& message) {
    submit(message);
    for (Batch& batch : batches_) batch.finished = true;
    service_.advance();
    EXPECT_EQ(answered_.back(), &message);
    return message.head<Reply>();
  }

  size_t rows_found(Message& message) {
    EXPECT_EQ(complete(message).outcome, Outcome::kDone);
    Message::Reader reader(message);
    reader.item<Reply>();
    return reader.item<ResultHeader>().candidates;
  }

  Rows rows_{cpu_engine(), random_quantizer(kShape), normal(50 * kShape.padded(), 40)};
  std::deque<Batch> batches_;
  std::deque<Message> messages_;
  std::vector<Message*> answered_;
  uint64_t cached_index_id_ = 0;
  Service service_{std::make_unique<HeldEngine>(batches_),
                   [this](Message& message) { answered_.push_back(&message); },
                   [](const std::string& /*line*/) {}};
};

TEST_F(Services, OnlyALaterGenerationOfTheSameIndexEvictsACachedOne) {
  const auto bytes_after_eviction_by = [&](const IndexKey& key) {
    Message& message = request(Operation::kEvictEarlier, 1);
    message.head<Request>().key = key;
    complete(message);
    return complete(request(Operation::kStatus, 1)).bytes;
  };
  EXPECT_GT(bytes_after_eviction_by({}), 0U);
  EXPECT_GT(bytes_after_eviction_by({.generation = 1, .file = 1}), 0U);
  EXPECT_EQ(bytes_after_eviction_by({.generation = 1}), 0U);
}

TEST_F(Services, ASearchIsNotAnsweredFromACachedIndexThatIsBehindItsClock) {
  EXPECT_EQ(rows_found(request(Operation::kSearch, 1)), 10U);
  EXPECT_EQ(complete(request(Operation::kSearch, 2)).outcome, Outcome::kStale);
  Message& with_changes = request(Operation::kSearch, 2);
  add_rows(with_changes, 20, 2);
  EXPECT_EQ(rows_found(with_changes), 20U);
}

TEST_F(Services, AnOlderPageNeverReplacesANewerOne) {
  Message& newer = request(Operation::kUpdate, 3);
  add_rows(newer, 30, 3);
  complete(newer);
  Message& older = request(Operation::kSearch, 2);
  add_rows(older, 20, 2);
  EXPECT_EQ(rows_found(older), 30U);
}

TEST_F(Services, ACatchUpInTwoPartsReachesOnlyTheClockOfTheFirst) {
  Message& early = request(Operation::kUpdate, 9);
  add(early, {Change::Kind::kClock, 0, 0, 1, 5}, {});
  EXPECT_EQ(complete(early).outcome, Outcome::kStale);
  Message& late = request(Operation::kUpdate, 9);
  add(late, {Change::Kind::kClock, 0, 1, Change::kAllLists, 9}, {});
  EXPECT_EQ(complete(late).outcome, Outcome::kStale);
  EXPECT_EQ(complete(request(Operation::kUpdate, 5)).outcome, Outcome::kDone);

  // A part that leaves out the lists before it proves nothing.
  Message& gap = request(Operation::kUpdate, 6);
  add(gap, {Change::Kind::kClock, 0, 1, Change::kAllLists, 9}, {});
  EXPECT_EQ(complete(gap).outcome, Outcome::kStale);
}

TEST_F(Services, OneClientAtATimeDoesALongCatchUp) {
  const auto ask = [&](int32_t client, Clock needed) {
    Message& message = request(Operation::kUpdate, needed);
    message.head<Request>().client = client;
    return complete(message).outcome;
  };
  EXPECT_EQ(ask(1, 5000), Outcome::kStale);
  EXPECT_EQ(ask(2, 5000), Outcome::kLoading);
  EXPECT_EQ(ask(2, 5), Outcome::kStale);
}

TEST_F(Services, ChangesChosenForAnotherCachedIndexAreIgnored) {
  ++cached_index_id_;
  Message& message = request(Operation::kSearch, 2);
  add_rows(message, 20, 2);
  EXPECT_EQ(complete(message).outcome, Outcome::kStale);
}

TEST_F(Services, SearchesStartAtOnceOnFreeStreamsAndOtherwiseGatherIntoOneBatch) {
  for (int i = 0; i < 8; ++i) submit(request(Operation::kSearch, 1));
  ASSERT_EQ(batches_.size(), 3U);
  batches_[1].finished = true;
  service_.advance();
  ASSERT_EQ(batches_.size(), 4U);
  EXPECT_EQ(batches_[0].size, 1U);
  EXPECT_EQ(batches_[3].size, 5U);
}

TEST_F(Services, LargeSearchesGatherIntoBatchesToo) {
  for (int i = 0; i < 8; ++i) submit(request(Operation::kSearch, 1, Message::kMaxCandidates));
  ASSERT_EQ(batches_.size(), 1U);
  batches_[0].finished = true;
  service_.advance();
  ASSERT_EQ(batches_.size(), 2U);
  EXPECT_EQ(batches_[1].size, 7U);
}

TEST_F(Services, SearchesThatReadHostMemoryRunOneBatchAtATime) {
  service_.set_limits({service_.cache().card_bytes() - 1, size_t{1} << 20});
  ASSERT_GT(service_.cache().host_bytes(), 0U);
  EXPECT_EQ(rows_found(request(Operation::kSearch, 1)), 10U);
  service_.sweep();
  for (int i = 0; i < 8; ++i) submit(request(Operation::kSearch, 1));
  ASSERT_EQ(batches_.size(), 2U);
  batches_[1].finished = true;
  // The eighth client does not come back.
  while (service_.busy() && batches_.size() < 3) service_.advance();
  ASSERT_EQ(batches_.size(), 3U);
  EXPECT_EQ(batches_[2].size, 7U);
}

TEST(BatchGatherers, ABatchWaitsBrieflyForTheClientsOfTheLastOneOnItsIndex) {
  const auto at = [](int milliseconds) { return Time(std::chrono::milliseconds(milliseconds)); };
  constexpr uint64_t kIndex = 7;
  BatchGatherer gatherer;
  EXPECT_TRUE(gatherer.may_start(kIndex, 1, at(100)));
  gatherer.note_start(true, at(100));
  gatherer.note_end(kIndex, 10, at(120));
  EXPECT_FALSE(gatherer.may_start(kIndex, 9, at(129)));
  EXPECT_TRUE(gatherer.may_start(kIndex, 10, at(121)));
  EXPECT_TRUE(gatherer.may_start(kIndex, 1, at(130)));
  EXPECT_TRUE(gatherer.may_start(kIndex + 1, 1, at(121)));

  gatherer.note_start(false, at(130));
  gatherer.note_end(kIndex, 10, at(150));
  EXPECT_TRUE(gatherer.may_start(kIndex, 1, at(150)));
}

TEST_F(Services, FilteredSearchesLeaveAStreamForTheOthers) {
  const uint64_t every_row = UINT64_MAX;
  Filter filter;
  filter.rows.words = &every_row;
  filter.rows.size = 1;
  for (int i = 0; i < 8; ++i) submit(request(Operation::kSearch, 1, 100, filter));
  EXPECT_EQ(batches_.size(), 2U);
  answered_.clear();
  Message& plain = submit(request(Operation::kSearch, 1));
  batches_.back().finished = true;
  service_.advance();
  EXPECT_EQ(answered_, std::vector<Message*>{&plain});
}

TEST_F(Services, LargeSearchesDoNotHoldUpASmallOne) {
  for (int i = 0; i < 8; ++i) submit(request(Operation::kSearch, 1, Message::kMaxCandidates));
  answered_.clear();
  Message& small = submit(request(Operation::kSearch, 1));
  batches_.back().finished = true;
  service_.advance();
  EXPECT_EQ(answered_, std::vector<Message*>{&small});
}

TEST_F(Services, ExactVectorScansGatherAndThenOverlap) {
  Message& offer = request(Operation::kOfferVectors, 1);
  service_.cache_vectors(std::as_writable_bytes(std::span(&offer, 1)));
  for (uint32_t row = 0; row < 10; ++row) {
    offer.append(VectorUpload{{0, row}, rows_.quantizer->centroids(), nullptr},
                 offer.head<Request>().description);
  }
  ASSERT_EQ(complete(offer).vectors.cached, 10U);

  const auto submit_exact = [&](int searches) {
    for (int i = 0; i < searches; ++i)
      service_.accept(request(Operation::kSearch, 1, 100, {}, VectorScan::kPreferred));
    service_.advance();
  };
  submit_exact(8);
  submit_exact(2);
  ASSERT_EQ(batches_.size(), 1U);
  submit_exact(5);
  ASSERT_EQ(batches_.size(), 2U);
  EXPECT_EQ(batches_[1].size, 7U);
  EXPECT_EQ(batches_[1].source, KeySource::kVectors);
}

TEST_F(Services, AnOfferIsRefusedWhileTheCachedIndexIsBehindItsClock) {
  Message& offer = request(Operation::kOfferVectors, 2);
  service_.cache_vectors(std::as_writable_bytes(std::span(&offer, 1)));
  offer.append(VectorUpload{{0, 0}, rows_.quantizer->centroids(), nullptr},
               offer.head<Request>().description);
  EXPECT_EQ(complete(offer).outcome, Outcome::kRefused);
  EXPECT_EQ(complete(request(Operation::kUpdate, 1)).vectors.cached, 0U);
}

}  // namespace
}  // namespace gpuivfpq::test
