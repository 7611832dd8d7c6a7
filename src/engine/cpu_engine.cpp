#include "engine/cpu_engine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "engine/cpu_quantizer.h"
#include "engine/error.h"
#include "engine/panels.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

using Poll = std::function<void()>;

class CpuClustering final : public Clustering {
 public:
  CpuClustering(const Points& points, uint32_t clusters, Poll poll)
      : points_(points),
        clusters_(clusters),
        poll_(std::move(poll)),
        labels_(points.rows * points.groups) {}

  void step(const float* centroids, float* sums, uint32_t* sizes) override {
    const size_t width = points_.width;
    std::fill_n(sums, points_.groups * clusters_ * width, 0.0F);
    std::fill_n(sizes, points_.groups * clusters_, 0);
    Panels panels(centroids, points_.groups, clusters_, points_.width);
    std::array<uint32_t, Panels::kBlockRows> nearest{};
    for (size_t first = 0; first < points_.rows; first += Panels::kBlockRows) {
      poll_();
      const size_t block = std::min(Panels::kBlockRows, points_.rows - first);
      for (uint32_t group = 0; group < points_.groups; ++group) {
        const float* points = points_.data + first * points_.stride + group * width;
        panels.nearest(group, points, points_.stride, block, nearest.data());
        for (size_t r = 0; r < block; ++r) {
          const size_t cluster = group * clusters_ + nearest[r];
          float* sum = sums + cluster * width;
          std::transform(sum, sum + width, points + r * points_.stride, sum, std::plus<>());
          ++sizes[cluster];
          labels_[(first + r) * points_.groups + group] = nearest[r];
        }
      }
    }
  }

  std::vector<uint32_t> labels() override { return labels_; }

 private:
  Points points_;
  size_t clusters_;
  Poll poll_;
  std::vector<uint32_t> labels_;
};

class CpuEncoder final : public Encoder {
 public:
  CpuEncoder(std::shared_ptr<const Quantizer> quantizer, Poll poll)
      : shape_(quantizer->shape()), quantizer_(std::move(quantizer)), poll_(std::move(poll)) {}

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override {
    for (size_t first = 0; first < count; first += Panels::kBlockRows) {
      poll_();
      quantizer_.encode(rows + first * shape_.padded(), std::min(Panels::kBlockRows, count - first),
                        encodings + first, codes + first * shape_.code_bytes());
    }
  }

 private:
  Shape shape_;
  CpuQuantizer quantizer_;
  Poll poll_;
};

class CpuMatcher final : public Matcher {
 public:
  CpuMatcher(const Points& queries, const Scoring& scoring)
      : queries_(queries.data, 1, queries.rows, queries.width),
        count_(queries.rows),
        width_(queries.width),
        scoring_(scoring),
        scores_(Panels::kBlockRows * queries_.stride()) {}

  void match(const float* rows, const float* lengths, size_t count, const float* limits,
             const std::function<void(const Match&)>& visit) override {
    for (size_t first = 0; first < count; first += Panels::kBlockRows) {
      const size_t block = std::min(Panels::kBlockRows, count - first);
      queries_.score(0, rows + first * width_, width_, block, scores_.data());
      for (size_t row = first; row < first + block; ++row) {
        const float norm = simd().dot(rows + row * width_, rows + row * width_, width_);
        const float* scores = &scores_[(row - first) * queries_.stride()];
        for (uint32_t query = 0; query < count_; ++query) {
          const float rank = scoring_.rank(scores[query] + norm, lengths[row]);
          if (rank < limits[query]) visit({query, static_cast<uint32_t>(row), rank});
        }
      }
    }
  }

 private:
  Panels queries_;
  size_t count_;
  size_t width_;
  Scoring scoring_;
  std::vector<float> scores_;
};

// Scans read buffer pages instead; this copy lets the worker be tested without a card.
class CpuResident final : public Resident {
 public:
  explicit CpuResident(std::shared_ptr<const Quantizer> quantizer)
      : lists_(quantizer->shape().lists), quantizer_(std::move(quantizer)) {}

  void encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) override {
    quantizer_.encode(rows, count, encodings, codes);
  }

  void put(uint32_t list, const RowRun& run) override {
    OwnedRun& owned = lists_[list][run.first];
    row_bytes_ += run.layout.bytes() - owned.bytes.size();
    rows_ += size_t{run.count} - owned.run.count;
    owned.bytes.assign(run.bytes, run.bytes + run.layout.bytes());
    owned.run = run;
    owned.run.bytes = owned.bytes.data();
  }

  size_t bytes() const override { return quantizer_.bytes() + row_bytes_; }
  size_t most_rows(uint32_t /*probes*/) override { return rows_; }

  std::vector<Candidate> search(const Query& query) const {
    return quantizer_.search(query, [this](uint32_t list, const RunVisitor& visit) {
      for (const auto& [first, owned] : lists_[list]) visit(owned.run);
    });
  }

 private:
  struct OwnedRun {
    RowRun run;
    std::vector<std::byte> bytes;
  };

  std::vector<std::map<uint32_t, OwnedRun>> lists_;
  CpuQuantizer quantizer_;
  size_t row_bytes_ = 0;
  size_t rows_ = 0;
};

class CpuLane final : public Lane {
 public:
  void start(Resident& index, std::span<const Query> queries) override {
    results_.clear();
    for (const Query& query : queries) {
      results_.push_back(static_cast<CpuResident&>(index).search(query));
    }
  }

  bool finished() override { return true; }
  std::span<const Candidate> result(size_t query) const override { return results_[query]; }

 private:
  std::vector<std::vector<Candidate>> results_;
};

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(Poll poll) : poll_(std::move(poll)) {}

  std::unique_ptr<Clustering> clustering(const Points& points, uint32_t clusters) override {
    return std::make_unique<CpuClustering>(points, clusters, poll_);
  }
  std::unique_ptr<Encoder> encoder(std::shared_ptr<const Quantizer> quantizer) override {
    return std::make_unique<CpuEncoder>(std::move(quantizer), poll_);
  }
  std::unique_ptr<Matcher> matcher(const Points& queries, const Scoring& scoring) override {
    return std::make_unique<CpuMatcher>(queries, scoring);
  }
  std::unique_ptr<Resident> resident(std::shared_ptr<const Quantizer> quantizer) override {
    return std::make_unique<CpuResident>(std::move(quantizer));
  }
  std::unique_ptr<Lane> lane(Urgency /*urgency*/) override { return std::make_unique<CpuLane>(); }

  size_t resident_bytes(const Shape& shape, uint64_t rows) const override {
    return (shape.floats() + shape.codebook_floats()) * sizeof(float) +
           rows * (RowLayout(RowLayout::kOverrun, shape, true).row_bytes() +
                   (shape.bits == 4 ? RowLayout::kOverrun : 0));
  }
  size_t free_bytes() const override {
    return static_cast<size_t>(sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE));
  }
  void poison() override { throw EngineError(EngineError::Kind::kLost, "injected fault"); }

 private:
  Poll poll_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(std::function<void()> poll) {
  return std::make_unique<CpuEngine>(std::move(poll));
}

}  // namespace gpuivfpq
