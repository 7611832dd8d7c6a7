#include "model/calibrator.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "engine/rotation.h"
#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// Further duplicates of a query count as neighbours, so that a table full of duplicates is not slow
// to build.
constexpr uint32_t kMaxDuplicates = 4096;
constexpr size_t kBitsPerWatchedRow = 16;
// A neighbour is ordinary if its squared distance is at least kOrdinaryDistance times the one that
// only kFarQueries of the queries exceed at the same curve's depth.
constexpr float kOrdinaryDistance = 0.4F;
constexpr double kFarQueries = 1.0 / 16;

// Returns the value that only the share `above` of the values exceed.
float quantile(std::vector<float>& values, double above, float if_none) {
  if (values.empty()) return if_none;
  const auto at = values.end() - 1 - static_cast<ptrdiff_t>(above * std::ssize(values));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

float norm(const float* vector, size_t size) { return std::sqrt(simd().dot(vector, vector, size)); }

}  // namespace

Calibrator::Calibrator(const Space& space, std::shared_ptr<const Quantizer> quantizer,
                       std::vector<float> queries, std::vector<RowId> ids)
    : space_(space),
      quantizer_(std::move(quantizer)),
      queries_(std::move(queries)),
      ids_(std::move(ids)),
      neighbours_(ids_.size()),
      limits_(ids_.size(), INFINITY),
      duplicates_(ids_.size()) {
  scoring_.close_margin = random_cosine(space.shape());
  if (space.metric() == Metric::kInnerProduct) {
    scoring_.slope = static_cast<float>(space.cosine_per_squared());
  }
  for (auto& neighbours : neighbours_) neighbours.reserve(kNeighbours + 1);
}

const float* Calibrator::query(size_t number) const {
  return &queries_[number * quantizer_->shape().padded()];
}

void Calibrator::measure_errors(Encoder& encoder) {
  std::vector<Encoding> encodings(ids_.size());
  std::vector<uint8_t> codes(ids_.size() * quantizer_->shape().code_bytes());
  encoder.encode(queries_.data(), ids_.size(), encodings.data(), codes.data());
  errors_.resize(encodings.size());
  std::ranges::transform(encodings, errors_.begin(), &Encoding::error);
}

std::unique_ptr<BruteForceMatcher> Calibrator::matcher(Engine& engine) const {
  return engine.matcher(Points::packed(queries_.data(), ids_.size(), quantizer_->shape().padded()),
                        scoring_);
}

void Calibrator::compare(BruteForceMatcher& matcher, const float* rows, const float* original_norms,
                         const RowId* ids, const Encoding* encodings, size_t count) {
  const size_t size = quantizer_->shape().padded();
  for (size_t r = 0; r < count; ++r) largest_norm_ = std::max(largest_norm_, original_norms[r]);
  matcher.match(rows, original_norms, count, limits_.data(), [&](const Match& match) {
    if (ids[match.row] == ids_[match.query]) return;
    // Skip duplicates of the query. They are found at no cost, so they would inflate the recall.
    const float* row = rows + match.row * size;
    if (duplicates_[match.query] < kMaxDuplicates &&
        std::equal(row, row + size, query(match.query))) {
      ++duplicates_[match.query];
      return;
    }
    auto& heap = neighbours_[match.query];
    heap.push_back({ids[match.row], match.rank, encodings[match.row].list});
    std::push_heap(heap.begin(), heap.end());
    if (heap.size() <= kNeighbours) return;
    std::pop_heap(heap.begin(), heap.end());
    heap.pop_back();
    limits_[match.query] = heap.front().rank;
  });
}

size_t Calibrator::bit_of(RowId id) const {
  return (id * 0x9E3779B97F4A7C15 >> 32) * watched_bitmap_.size() >> 32;
}

std::vector<uint32_t> Calibrator::begin_second_pass() {
  const RotatedVectors rotated(*quantizer_, queries_.data(), ids_.size());
  if (rotated.data() != queries_.data())
    std::copy_n(rotated.data(), queries_.size(), queries_.data());
  std::vector<uint32_t> lists;
  watched_rows_.reserve(ids_.size() * kNeighbours);
  for (uint32_t number = 0; number < ids_.size(); ++number) {
    auto& neighbours = neighbours_[number];
    std::sort(neighbours.begin(), neighbours.end());
    for (uint32_t place = 0; place + 1 < neighbours.size(); ++place) {
      watched_rows_.push_back({neighbours[place].id, number, place});
      lists.push_back(neighbours[place].list);
    }
  }
  std::sort(watched_rows_.begin(), watched_rows_.end(),
            [](const WatchedRow& a, const WatchedRow& b) { return a.id < b.id; });
  watched_bitmap_.resize(kBitsPerWatchedRow * watched_rows_.size() + 1);
  for (const WatchedRow& watched : watched_rows_) watched_bitmap_[bit_of(watched.id)] = true;
  std::ranges::sort(lists);
  lists.erase(std::unique(lists.begin(), lists.end()), lists.end());
  return lists;
}

void Calibrator::observe(uint32_t list, const RowRun& run) {
  for (uint32_t slot = 0; slot < run.count; ++slot) {
    const Entry entry = run[slot];
    if (!watched_bitmap_[bit_of(entry.id)]) continue;
    auto at =
        std::partition_point(watched_rows_.begin(), watched_rows_.end(),
                             [&](const WatchedRow& watched) { return watched.id < entry.id; });
    for (; at != watched_rows_.end() && at->id == entry.id; ++at) measure(*at, list, entry);
  }
}

// A neighbour is lost if its key lies beyond the true distance of the next one.
void Calibrator::measure(const WatchedRow& watched, uint32_t list, const Entry& entry) {
  const Shape& shape = quantizer_->shape();
  const float* vector = query(watched.query);
  const float* centroid = quantizer_->centroid(list);
  float squared = 0;
  float residual = 0;
  for (uint32_t s = 0, i = 0; s < shape.subvectors; ++s) {
    const float* codeword = quantizer_->codeword(s, entry.code(s));
    for (uint32_t j = 0; j < shape.width; ++j, ++i) {
      const float difference = vector[i] - centroid[i] - codeword[j];
      squared += difference * difference;
      residual += codeword[j] * codeword[j];
    }
  }
  if (watched.place + 1 == Calibration::kDepths.front()) {
    squared_distances_.push_back(squared);
    residuals_.push_back(std::sqrt(residual));
    original_norms_.push_back(entry.original_norm);
  }

  auto& neighbours = neighbours_[watched.query];
  Neighbour& neighbour = neighbours[watched.place];
  float next = neighbours[watched.place + 1].rank;
  if (scoring_.slope != 0) {
    next = entry.original_norm == 0 ? FLT_MAX : (next / entry.original_norm + 1) / scoring_.slope;
  }
  neighbour.margin = scoring_.margin_for(next, squared, entry.error);
}

void Calibrator::measure_norms(Calibration& calibration) const {
  const Shape& shape = quantizer_->shape();
  for (uint32_t list = 0; list < shape.lists; ++list) {
    calibration.largest_centroid =
        std::max(calibration.largest_centroid, norm(quantizer_->centroid(list), shape.padded()));
  }
  for (uint32_t s = 0; s < shape.subvectors; ++s) {
    float largest = 0;
    for (uint32_t code = 0; code < kCodewords; ++code) {
      largest = std::max(largest, norm(quantizer_->codeword(s, code), shape.width));
    }
    calibration.largest_codeword = std::max(calibration.largest_codeword, largest);
    calibration.largest_residual = std::hypot(calibration.largest_residual, largest);
  }
}

// Sets each query's centroids_, and the `centroid` and `probes` of its neighbours. The engine finds
// the centroids that are near enough to matter.
void Calibrator::measure_centroids(Engine& engine, const std::function<void()>& poll) {
  constexpr size_t kListsAtOnce = 4096;
  constexpr float kJustBelow = 1 - 1e-5F;  // so that rounding does not count a list twice
  const Shape& shape = quantizer_->shape();
  // For each query, its neighbours' places in the order of the distances to their centroids.
  std::vector<std::vector<std::pair<float, uint32_t>>> orders(ids_.size());
  std::vector<float> limits(ids_.size(), -INFINITY);
  std::vector<std::array<float, 3>> nearest(ids_.size(), {INFINITY, INFINITY, INFINITY});
  for (size_t number = 0; number < ids_.size(); ++number) {
    auto& order = orders[number];
    for (uint32_t place = 0; place + 1 < neighbours_[number].size(); ++place) {
      Neighbour& neighbour = neighbours_[number][place];
      neighbour.centroid = simd().squared_distance(
          query(number), quantizer_->centroid(neighbour.list), shape.padded());
      order.emplace_back(kJustBelow * neighbour.centroid, place);
    }
    if (order.empty()) continue;
    std::ranges::sort(order);
    const CentroidDistances at_most{order.front().first, INFINITY};
    limits[number] = std::max(order.back().first, at_most.anchor());
  }

  // Each counts the centroids between one neighbour's and the one before it in that order.
  std::vector<uint32_t> between(ids_.size() * kNeighbours);
  const auto matcher =
      engine.matcher(Points::packed(queries_.data(), ids_.size(), shape.padded()), {});
  const std::vector<float> no_norms(kListsAtOnce);
  for (size_t first = 0; first < shape.lists; first += kListsAtOnce) {
    poll();
    matcher->match(
        quantizer_->centroid(first), no_norms.data(), std::min(kListsAtOnce, shape.lists - first),
        limits.data(), [&](const Match& match) {
          const auto& order = orders[match.query];
          const auto next = std::ranges::upper_bound(order, std::pair(match.rank, UINT32_MAX));
          ++between[match.query * kNeighbours + (next - order.begin())];
          float distance = std::max(match.rank, 0.0F);
          for (float& kept : nearest[match.query]) {
            if (distance < kept) std::swap(distance, kept);
          }
        });
  }

  centroids_.resize(ids_.size());
  for (size_t number = 0; number < ids_.size(); ++number) {
    const auto& order = orders[number];
    if (order.empty()) continue;
    centroids_[number] = {std::min(nearest[number][0], order.front().first), nearest[number][2]};
    uint32_t lists = 1;
    for (size_t i = 0; i < order.size(); ++i) {
      lists += between[number * kNeighbours + i];
      neighbours_[number][order[i].second].probes = std::min(lists, shape.lists);
    }
  }
}

// Returns the neighbour at a curve's depth, or null if the query has too few.
const Calibrator::Neighbour* Calibrator::neighbour_at(size_t query, size_t curve) const {
  const size_t depth = Calibration::kDepths[curve];
  return neighbours_[query].size() > depth ? &neighbours_[query][depth - 1] : nullptr;
}

// Nearer neighbours are all but copies of their queries, as the chunks of one document are.
float Calibrator::least_ordinary_distance(const Profile& profile, size_t curve) const {
  std::vector<float> distances;
  for (size_t query = 0; query < ids_.size(); ++query) {
    if (const Neighbour* last = neighbour_at(query, curve))
      distances.push_back(static_cast<float>(profile.squared_distance(last->rank)));
  }
  return kOrdinaryDistance * quantile(distances, kFarQueries, 0);
}

// Returns what all but each of kLosses of a curve's neighbours need. Those that are found at no
// cost would leave their share of the loss to the others, so each level must also suit the ordinary
// ones alone.
Calibration::Levels Calibrator::levels(
    const Profile& profile, size_t curve, float if_none,
    const std::function<float(size_t query, const Neighbour&)>& need) const {
  Calibration::Levels result{};
  result.fill(-INFINITY);
  for (const float least : {0.0F, least_ordinary_distance(profile, curve)}) {
    std::vector<float> needs;
    for (size_t query = 0; query < ids_.size(); ++query) {
      if (neighbour_at(query, curve) == nullptr) continue;
      for (size_t place = curve == 0 ? 0 : Calibration::kDepths[curve - 1];
           place < Calibration::kDepths[curve]; ++place) {
        const Neighbour& neighbour = neighbours_[query][place];
        if (profile.squared_distance(neighbour.rank) >= least)
          needs.push_back(need(query, neighbour));
      }
    }
    for (size_t i = 0; i < result.size(); ++i)
      result[i] = std::max(result[i], quantile(needs, Calibration::kLosses[i], if_none));
  }
  return result;
}

Calibration::Reach Calibrator::measure_reach(const Profile& profile, size_t curve) const {
  constexpr float kWideGap = 2;  // for a table that is too small to tell
  const auto distance = [&](size_t query) {
    return static_cast<float>(profile.squared_distance(neighbour_at(query, curve)->rank));
  };
  std::vector<float> ratios;
  for (size_t query = 0; query < ids_.size(); ++query) {
    if (neighbour_at(query, curve) == nullptr) continue;
    const float ratio = distance(query) / centroids_[query].anchor();
    if (std::isfinite(ratio)) ratios.push_back(ratio);
  }
  const float median = quantile(ratios, 0.5, 1);
  const auto gap = [&](size_t query, const Neighbour& neighbour) {
    const float beyond = neighbour.centroid - centroids_[query].anchor();
    // A neighbour whose norm is far above the others' would seem to be at no distance.
    const float least = scoring_.slope != 0 ? median * centroids_[query].anchor() : 0;
    const float unit = ProbeRule::gap_unit(std::max(distance(query), least));
    return beyond > 0 && unit > 0 ? beyond / unit : 0;
  };
  return {levels(profile, curve, kWideGap, gap), median, quantile(ratios, 0.25, 1)};
}

Calibration Calibrator::finish(Engine& engine, const std::function<void()>& poll) {
  watched_rows_ = std::vector<WatchedRow>();
  measure_centroids(engine, poll);

  Profile profile{space_, {}};
  Calibration& calibration = profile.calibration;
  calibration.typical_neighbour = quantile(squared_distances_, 0.9, 0);
  calibration.typical_residual = quantile(residuals_, 0.5, 0);
  // Errors have a long tail, especially after a rotation. The threshold is generous, because a row
  // that counts as an outlier is reranked by most of the searches that scan it.
  const float rare_error = quantile(errors_, 0.01, 0);
  calibration.usual_error = rare_error + 2 * (rare_error - quantile(errors_, 0.5, 0));
  calibration.high_error = quantile(errors_, Calibration::kHighShare, 0);
  measure_norms(calibration);

  Calibration::Reaches& reaches = calibration.reaches.emplace();
  reaches.neighbour_norm = quantile(original_norms_, 0.5, 1);
  reaches.largest_norm = largest_norm_;
  for (size_t curve = 0; curve < Calibration::kDepths.size(); ++curve) {
    std::vector<float> ranks;
    for (size_t query = 0; query < ids_.size(); ++query) {
      if (const Neighbour* last = neighbour_at(query, curve)) ranks.push_back(last->rank);
    }
    Calibration::Curve& measured = calibration.curves[curve];
    measured.median_rank = quantile(ranks, 0.5, 0);
    measured.probes =
        levels(profile, curve, static_cast<float>(quantizer_->shape().lists),
               [](size_t, const Neighbour& each) { return static_cast<float>(each.probes); });
    measured.margins =
        levels(profile, curve, 1, [](size_t, const Neighbour& each) { return each.margin; });
    reaches.curves[curve] = measure_reach(profile, curve);
  }
  return calibration;
}

}  // namespace gpuivfpq
