#include "engine/centroid_finder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <span>

#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// These multiply the square root of the number of centroids, to give the number of groups and the
// number of centroids that a row is compared with.
constexpr double kGroupsPerRoot = 2;
constexpr double kComparedPerRoot = 32;
constexpr int kGroupingSteps = 4;
// Rows are assigned this many at a time, so that those which visit a group fill several panels.
constexpr size_t kChunkRows = 4096;
// Upper bound on the centroids that a thread compares with a panel between two polls.
constexpr uint32_t kSliceCentroids = 512;

// Orders by score and then by number, even if the score is NaN.
uint64_t sort_key(float score, uint32_t number) { return uint64_t{to_key(score)} << 32 | number; }

// Copies up to kPanelVectors rows to a panel, which is [width][kPanelVectors].
std::unique_ptr<float[]> pack_panel(const Points& points, std::span<const uint32_t> rows) {
  auto panel = std::make_unique_for_overwrite<float[]>(size_t{points.width} * kPanelVectors);
  std::array<const float*, kPanelVectors> sources{};
  for (size_t lane = 0; lane < kPanelVectors; ++lane)
    sources[lane] = points.data + rows[std::min(lane, rows.size() - 1)] * points.stride;
  // Reading a few rows at a time keeps them in the cache even if their stride is a power of two.
  constexpr size_t kColumns = 64;
  constexpr size_t kLanes = 4;
  for (size_t first = 0; first < points.width; first += kColumns) {
    const size_t end = std::min<size_t>(first + kColumns, points.width);
    for (size_t lane = 0; lane < kPanelVectors; lane += kLanes) {
      for (size_t i = first; i < end; ++i) {
        for (size_t k = lane; k < lane + kLanes; ++k) panel[i * kPanelVectors + k] = sources[k][i];
      }
    }
  }
  return panel;
}

}  // namespace

// Records which rows of a chunk are compared with which groups, as one bit for each pair. Threads
// may add rows of different blocks of kPanelVectors at the same time.
class CentroidFinder::Visits {
 public:
  Visits(uint32_t groups, size_t rows)
      : words_(divide_up(rows, kPanelVectors)), bits_(groups * words_) {}

  void add(uint32_t group, size_t row) {
    bits_[group * words_ + row / kPanelVectors] |= 1U << row % kPanelVectors;
  }

  // Writes the next rows that visit a group, from row `from` on, and returns those written.
  std::span<uint32_t> next(uint32_t group, size_t from, std::span<uint32_t> rows) const {
    size_t found = 0;
    uint32_t wanted = ~0U << from % kPanelVectors;
    for (size_t word = from / kPanelVectors; word < words_; ++word, wanted = ~0U) {
      for (uint32_t bits = bits_[group * words_ + word] & wanted; bits != 0; bits &= bits - 1) {
        rows[found++] = word * kPanelVectors + std::countr_zero(bits);
        if (found == rows.size()) return rows;
      }
    }
    return rows.first(found);
  }

 private:
  static_assert(kPanelVectors == 32, "a word holds the bits of one block of rows");

  size_t words_;
  std::vector<uint32_t> bits_;  // [groups][words]
};

CentroidFinder::CentroidFinder(const float* centroids, uint32_t count, uint32_t width,
                               const Threads& threads)
    : centroids_(centroids),
      count_(count),
      width_(width),
      threads_(threads),
      norms_(count),
      members_(count),
      starts_{0, count} {
  std::iota(members_.begin(), members_.end(), 0);
  threads_.for_blocks(count, kSliceCentroids, [&](size_t first, size_t size) {
    for (size_t c = first; c < first + size; ++c)
      norms_[c] = simd().dot(centroid(c), centroid(c), width_);
  });
  if (count > kMostExact) make_groups();
}

// Runs a few steps of k-means on the centroids.
void CentroidFinder::make_groups() {
  const auto count = static_cast<uint32_t>(kGroupsPerRoot * std::sqrt(count_));
  starts_.resize(count + 1);
  means_.resize(size_t{count} * width_);
  for (size_t group = 0; group < count; ++group)
    std::copy_n(centroid(group * count_ / count), width_, &means_[group * width_]);

  std::vector<uint32_t> labels(count_);
  for (int step = 0;; ++step) {
    CentroidFinder group_finder(means_.data(), count, width_, threads_);
    group_finder.assign(Points::packed(centroids_, count_, width_), labels.data());
    sort_into_groups(labels);
    if (step == kGroupingSteps) {
      mean_norms_ = std::move(group_finder.norms_);
      return;
    }
    threads_.for_blocks(count, 1, [&](size_t group, size_t /*size*/) { move_to_mean(group); });
  }
}

void CentroidFinder::sort_into_groups(const std::vector<uint32_t>& labels) {
  std::ranges::fill(starts_, 0);
  for (const uint32_t group : labels) ++starts_[group];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (uint32_t c = count_; c-- > 0;) members_[--starts_[labels[c]]] = c;
}

// A few thousand members give the mean well enough, and bound the time between polls.
void CentroidFinder::move_to_mean(uint32_t group) {
  const uint32_t size = std::min(group_size(group), kMostExact);
  if (size == 0) return;
  float* mean = &means_[size_t{group} * width_];
  std::fill_n(mean, width_, 0.0F);
  for (const uint32_t member : std::span(&members_[starts_[group]], size))
    simd().add_multiple(1.0F / static_cast<float>(size), centroid(member), width_, mean);
}

// Each row takes groups, nearest first, until they hold enough centroids.
CentroidFinder::Visits CentroidFinder::choose_groups(const Points& points) const {
  Visits visits(groups(), points.rows);
  if (groups() == 1) {
    for (size_t row = 0; row < points.rows; ++row) visits.add(0, row);
    return visits;
  }
  const auto enough = static_cast<uint32_t>(kComparedPerRoot * std::sqrt(count_));
  threads_.for_blocks(points.rows, kPanelVectors, [&](size_t first, size_t size) {
    std::array<uint32_t, kPanelVectors> rows{};
    std::iota(rows.begin(), rows.end(), first);
    std::vector<float> products(size_t{groups()} * kPanelVectors);
    simd().score_panels(pack_panel(points, std::span(rows).first(size)).get(), nullptr,
                        kPanelVectors, width_, means_.data(), width_, groups(), products.data());
    std::vector<uint64_t> heap(groups());
    for (size_t lane = 0; lane < size; ++lane) {
      for (uint32_t group = 0; group < groups(); ++group)
        heap[group] =
            sort_key(mean_norms_[group] - 2 * products[group * kPanelVectors + lane], group);
      std::ranges::make_heap(heap, std::greater<>());
      uint32_t compared = 0;
      for (auto end = heap.end(); compared < enough; --end) {
        const auto group = static_cast<uint32_t>(heap.front());
        visits.add(group, first + lane);
        compared += group_size(group);
        std::pop_heap(heap.begin(), end, std::greater<>());
      }
    }
  });
  return visits;
}

void CentroidFinder::compare(const Points& points, const Visits& visits, uint32_t* labels) const {
  // A task compares one panel of a group's visitors with one slice of its centroids.
  struct Task {
    uint32_t first_member;
    uint16_t group;
    uint16_t first_row;
  };
  std::vector<Task> tasks;
  for (uint32_t group = 0; group < groups(); ++group) {
    for (uint32_t member = starts_[group]; member < starts_[group + 1]; member += kSliceCentroids) {
      std::array<uint32_t, kPanelVectors> buffer{};
      for (auto rows = visits.next(group, 0, buffer); !rows.empty();
           rows = visits.next(group, rows.back() + 1, buffer)) {
        tasks.push_back({member, static_cast<uint16_t>(group), static_cast<uint16_t>(rows[0])});
      }
    }
  }

  // A minimum is the same in whatever order the tasks finish.
  std::vector<std::atomic<uint64_t>> best(points.rows);
  for (auto& key : best) key.store(UINT64_MAX, std::memory_order_relaxed);
  threads_.for_blocks(tasks.size(), 1, [&](size_t number, size_t /*size*/) {
    const Task& task = tasks[number];
    std::array<uint32_t, kPanelVectors> buffer{};
    const auto rows = visits.next(task.group, task.first_row, buffer);
    std::array<float, kPanelVectors> scores{};
    std::array<uint32_t, kPanelVectors> nearest{};
    simd().nearest_to_panel(pack_panel(points, rows).get(), width_, centroids_, norms_.data(),
                            &members_[task.first_member],
                            std::min(kSliceCentroids, starts_[task.group + 1] - task.first_member),
                            scores.data(), nearest.data());
    for (size_t lane = 0; lane < rows.size(); ++lane) {
      const uint64_t key = sort_key(scores[lane], nearest[lane]);
      uint64_t seen = best[rows[lane]];
      while (key < seen && !best[rows[lane]].compare_exchange_weak(seen, key)) {
      }
    }
  });
  for (size_t row = 0; row < points.rows; ++row) labels[row] = static_cast<uint32_t>(best[row]);
}

void CentroidFinder::assign(const Points& points, uint32_t* labels) const {
  for (size_t first = 0; first < points.rows; first += kChunkRows) {
    const Points chunk{points.data + first * points.stride,
                       std::min(kChunkRows, points.rows - first), points.stride, 1, width_};
    compare(chunk, choose_groups(chunk), labels + first);
  }
}

}  // namespace gpuivfpq
