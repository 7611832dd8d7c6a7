// Decides from a query's own distances how far from it a list's centroid may lie, and still be
// probed. docs/design.md, "Choosing lists", gives the reasons. All distances here are squared.
#pragma once

#include <cmath>

#include "engine/quantizer.h"

namespace gpuivfpq {

// How far a query is from the centroids, as an engine found while it chose the lists.
struct CentroidDistances {
  float nearest = 0;
  float third = 0;  // to the third nearest; infinite if there are fewer
  // No list that was left out is nearer than this. It is infinite if none was.
  float unprobed = INFINITY;

  // Returns the distance from which a rule measures. The third centroid's varies less by chance
  // than the nearest one's, but in clustered data it may belong to another cluster.
  GPUIVFPQ_SHARED float anchor() const { return fminf(third, 1.25F * nearest); }
};

struct ProbeRule {
  // Lists are probed up to gap × neighbour^(2/3) beyond the anchor.
  float gap = 0;
  // The reach is at least these multiples of the distances to the nearest centroid and to the
  // neighbour.
  float times_nearest = 0;
  float times_neighbour = 0;
  // These two are ratios of a neighbour's distance to the anchor: the one that a search assumes
  // before it has found any row, and the one past which calibration says nothing.
  float usual_ratio = 0;
  float far_ratio = 0;

  GPUIVFPQ_SHARED static float gap_unit(float neighbour) {
    const float root = cbrtf(neighbour);
    return root * root;
  }

  // Returns the distance within which every centroid must be probed, for a search that is to return
  // rows as far away as `neighbour`.
  GPUIVFPQ_SHARED float reach(const CentroidDistances& centroids, float neighbour) const {
    const float anchor = centroids.anchor();
    const float uncalibrated = fmaxf(0, neighbour - far_ratio * anchor);
    return fmaxf(anchor + gap * gap_unit(neighbour) + 3 * uncalibrated,
                 fmaxf(times_nearest * centroids.nearest, times_neighbour * neighbour));
  }
  GPUIVFPQ_SHARED float usual_neighbour(const CentroidDistances& centroids) const {
    return usual_ratio * centroids.anchor();
  }
};

}  // namespace gpuivfpq
