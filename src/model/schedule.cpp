#include "model/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuivfpq {
namespace {

// Of the loss that the target allows, these shares go to unprobed lists and to the margin. The rest
// is a reserve for sampling error, and for queries that are unlike the rows.
constexpr double kListShare = 0.5;
constexpr double kMarginShare = 0.25;
// Calibration counts every late row as lost, although a scan keeps most of them, and each scan
// checks its margin anyway. So a scan starts with the margin for this many times that share.
constexpr double kLateRowsPerLoss = 2;
// Curves are extended to every list and the true bound at this loss.
constexpr double kNoLoss = 1e-6;
constexpr double kLeastProbes = 8;
constexpr uint32_t kDeepCandidates = 8192;

// These multiply the median ratio of a neighbour's distance to the anchor. The first bounds the
// ratio that a search starts with, and the second gives the end of the calibrated range.
constexpr double kMostUsualRatio = 1.15;
constexpr double kFarRatio = 1.2;
// In few dimensions or tight clusters, neighbours are far nearer than centroids. There the
// calibrated range ends only where they no longer are.
constexpr double kLeastFarRatio = 1.1;

// Past the calibrated ranks, each tenfold depth raises the gap by this share. It raises the ratios
// by this power of their growth between the two curves, which is first limited to kMostRatioGrowth.
constexpr double kGapGrowth = 0.1;
constexpr double kRatioGrowthPower = 0.7;
constexpr double kMostRatioGrowth = 1.3;

struct Step {
  uint64_t until;
  size_t curve;
  double widening;  // multiplies the calibrated probes, for depths past the calibrated ranks
  uint32_t candidates;
};
// A tie-break reads one row past its k, which should not take the next stage.
constexpr std::array<Step, 4> kSteps = {{
    {Calibration::kDepths[0] + 1, 0, 1, 128},
    {Calibration::kDepths[1] + 1, 1, 1, 768},
    {401, 1, 2, 2048},
    {1600, 1, 4, kDeepCandidates},
}};

// Interpolates linearly in the logarithm of the loss.
double interpolate(const Calibration::Levels& levels, double loss, double at_no_loss) {
  const auto& losses = Calibration::kLosses;
  size_t i = 0;
  while (i + 1 < losses.size() && losses[i + 1] > loss) ++i;
  const bool beyond = i + 1 == losses.size();
  const double along =
      std::log(loss / losses[i]) / std::log((beyond ? kNoLoss : losses[i + 1]) / losses[i]);
  return std::lerp(double{levels[i]}, beyond ? at_no_loss : levels[i + 1],
                   std::clamp(along, 0.0, 1.0));
}

// Returns about how many standard deviations leave this share of a normal distribution above them.
double deviations(double loss) { return std::max(0.0, std::sqrt(-2 * std::log(loss)) - 0.8); }

double list_radius(const Calibration& known) {
  return std::hypot(known.typical_residual, known.typical_error());
}

// Returns the margin that errors in random directions need, for rows that are a list's radius away.
// Calibration finds less where each row's nearest neighbours are all but copies of it.
double least_margin(const Profile& profile, double loss) {
  const double radius = list_radius(profile.calibration);
  if (!(radius > 0)) return -1;
  const double margin = deviations(loss) / std::sqrt(profile.space.dimensions()) -
                        profile.calibration.typical_error() / radius;
  return std::min(margin, 1.0);
}

// Returns the gap that reaches one squared list radius past the anchor, if the neighbours are that
// radius away. Gaps in this unit are alike in all data.
double unit_gap(const Calibration& known) {
  const double radius = list_radius(known);
  return std::cbrt(radius * radius);
}

// Returns a rule that errs on the wide side, for an index that has measured none.
ProbeRule default_rule(const Profile& profile, double loss) {
  const double per_deviation = std::max(0.3, 2 / std::sqrt(profile.space.dimensions()));
  return {
      .gap = static_cast<float>(per_deviation * deviations(loss) * unit_gap(profile.calibration)),
      .usual_ratio = 1.2F,
      .far_ratio = 1.3F};
}

// In well-separated clusters, a row has all its neighbours in its own lists, and so calibration
// finds no gap. Other queries need one all the same.
void add_floors(const Profile& profile, double loss, ProbeRule& rule) {
  // Rows on a topic that came after the training are spread over several lists, the more so in few
  // dimensions.
  const double scatter = std::clamp(2.3 / std::pow(profile.space.dimensions(), 0.55), 0.15, 0.45);
  rule.times_nearest = static_cast<float>(1 + scatter * deviations(loss));
  // A query between clusters has neighbours in lists whose centroids are about as far as they are.
  const double least_gap = 0.1 * deviations(loss) * unit_gap(profile.calibration);
  const double measured = rule.gap < least_gap ? rule.gap / least_gap : 1;
  rule.times_neighbour = static_cast<float>(std::lerp(1 + 0.13 * deviations(loss), 0.9, measured));
}

ProbeRule calibrated_rule(const Calibration::Reaches& reaches, const Step& step, double loss) {
  const Calibration::Reach& reach = reaches.curves[step.curve];
  const double decades =
      std::log10(static_cast<double>(step.until - 1) / Calibration::kDepths[step.curve]);
  const double growth = reaches.curves[1].median_ratio > reaches.curves[0].median_ratio
                            ? reaches.curves[1].median_ratio / reaches.curves[0].median_ratio
                            : 1;
  const double deeper = std::pow(std::min(growth, kMostRatioGrowth), kRatioGrowthPower * decades);
  const double gap = interpolate(reach.gaps, loss, 2 * reach.gaps.back());
  const double median = reach.median_ratio;
  return {.gap = static_cast<float>(gap * (1 + kGapGrowth * decades)),
          .usual_ratio = static_cast<float>(
              deeper * std::min<double>(reach.high_ratio, kMostUsualRatio * median)),
          .far_ratio = static_cast<float>(std::max(kLeastFarRatio, deeper * kFarRatio * median))};
}

// The deeper curve knows neighbours that are farther out. Well past those, only the default is
// left.
FarGaps far_gaps(const Profile& profile, const Step& step, double loss, const ProbeRule& rule) {
  // Gaps that differ by less than this factor are usual between depths, and not worth a round.
  constexpr float kUsualSpread = 1.5F;
  const auto raise = [](float gap, float to) {
    return gap + std::max(0.0F, to - kUsualSpread * gap);
  };
  const Calibration::Reaches& reaches = *profile.calibration.reaches;
  const FarGaps::Point own{std::max(rule.usual_ratio, reaches.curves[step.curve].high_ratio),
                           rule.gap};
  const FarGaps::Point deeper{std::max(1.1F * own.ratio, reaches.curves[1].median_ratio),
                              raise(own.gap, calibrated_rule(reaches, kSteps[1], loss).gap)};
  return {{own, deeper, {2 * deeper.ratio, raise(deeper.gap, default_rule(profile, loss).gap)}}};
}

Stage calibrated_stage(const Profile& profile, const RecallTarget& target, uint64_t rows,
                       const Step& step) {
  const Calibration& known = profile.calibration;
  const uint32_t lists = profile.space.shape().lists;
  const auto whole_lists = [lists](double probes) {
    return static_cast<uint32_t>(std::clamp<double>(std::ceil(probes), 1, lists));
  };
  const auto& curve = known.curves[step.curve];
  const double late = kLateRowsPerLoss * target.margin_loss();
  Stage stage{.margin = static_cast<float>(
                  std::max(interpolate(curve.margins, late, 1), least_margin(profile, 2 * late))),
              .candidates = step.candidates,
              .until = step.until};
  if (target.probes != 0 && &step == kSteps.data()) {
    stage.likely_probes = stage.probes = whole_lists(target.probes);
    return stage;
  }

  const double loss = (1 - target.recall) * kListShare;
  ProbeRule& rule = stage.rule.emplace(known.reaches ? calibrated_rule(*known.reaches, step, loss)
                                                     : default_rule(profile, loss));
  add_floors(profile, loss, rule);
  if (known.reaches) stage.far_gaps = far_gaps(profile, step, loss, rule);
  // The probed lists should hold well over the candidates, or the scan would widen at once.
  const double filling = 2.0 * step.candidates * lists / static_cast<double>(rows + 1);
  const double least = std::max({filling, kLeastProbes, static_cast<double>(target.probes)});
  stage.likely_probes =
      whole_lists(std::max(least, interpolate(curve.probes, loss, lists) * step.widening));
  // The fixed number is a floor where the rule is a guess. So it is under inner product, where a
  // row with a large norm can win from any list.
  const bool trusts_rule = known.reaches && profile.space.metric() != Metric::kInnerProduct;
  stage.probes = trusts_rule ? whole_lists(least) : stage.likely_probes;
  return stage;
}

}  // namespace

float FarGaps::at(float ratio) const {
  const Point& low = points[ratio > points[1].ratio ? 1 : 0];
  const Point& high = points[ratio > points[1].ratio ? 2 : 1];
  if (!(ratio > low.ratio)) return low.gap;
  if (ratio >= high.ratio) return high.gap;
  return std::lerp(low.gap, high.gap, (ratio - low.ratio) / (high.ratio - low.ratio));
}

double RecallTarget::margin_loss() const { return (1 - recall) * kMarginShare; }

Stage stage_at(const Profile& profile, const RecallTarget& target, uint64_t rows, uint64_t depth) {
  const uint32_t lists = profile.space.shape().lists;
  const uint64_t exact_from = std::max(kSteps[0].until, rows / 8);
  const uint64_t deep_from = std::clamp(rows / 16, kSteps[0].until, kSteps.back().until);
  if (target.recall >= 1 || depth >= exact_from) {
    return {lists, std::nullopt, lists, 1, kDeepCandidates, UINT64_MAX};
  }
  if (depth >= deep_from) {
    const float margin = calibrated_stage(profile, target, rows, kSteps.back()).margin;
    return {lists, std::nullopt, lists, margin, kDeepCandidates, exact_from};
  }
  const Step& step = *std::ranges::upper_bound(kSteps, depth, {}, &Step::until);
  Stage stage = calibrated_stage(profile, target, rows, step);
  stage.until = std::min(stage.until, deep_from);
  return stage;
}

}  // namespace gpuivfpq
