// Selection of the k smallest keys by one block, for any k.
#pragma once

#include <cub/block/block_scan.cuh>

#include "engine/scoring.h"
#include "runtime.cuh"

namespace gpuivfpq::gpu {

inline constexpr uint32_t kSelectThreads = 512;
// An array of keys must be followed by room for this many more, which are read and ignored.
inline constexpr uint32_t kKeyOverrun = 8;

// A radix select: histograms narrow the range that holds the k-th key, and a prefix sum then
// compacts everything up to it. The first histogram spans the keys' own range, not all 32 bits,
// since distances share their leading bits and would pile into a few bins.
//
// That takes several passes on one multiprocessor, so many keys are first cut down to a shortlist
// in shared memory. The code runs once for each launch, from a cold instruction cache, and so is
// kept short: a thread handles eight adjacent keys at a time, and no pass is compiled twice.
//
// The object must be in shared memory, and all threads of the block must call it together.
class BlockSelect {
 public:
  // Writes the indexes of the `wanted` smallest keys up to `limit`, leaving out kExcluded, and
  // returns how many there were. The indexes rise, and ties go to the lower one. They are visible
  // to the whole block on return.
  __device__ __noinline__ uint32_t select(const Key* keys, uint32_t size, uint32_t wanted,
                                          Key limit, uint32_t* indexes) {
    const Keys all = Keys::of(keys, size);
    limit = min(limit, kExcluded - 1);
    bool listed = false;
    if (size > kShortlist && wanted <= kShortlist / 2 && all.stretch() <= UINT16_MAX + 1) {
      find_minima(all);
      // At least `wanted` keys are as small as the `wanted`-th minimum.
      const Cut cut = find_cut({shortlist_, 0, kShortlist}, wanted, limit, nullptr, 1);
      listed = make_shortlist(all, cut.count == wanted ? cut.high : limit);
    }
    const Keys source = listed ? Keys{shortlist_, 0, kShortlist} : all;
    const Cut cut = find_cut(source, wanted, limit, nullptr, UINT32_MAX);
    if (cut.count > 0) compact(source, cut, indexes);
    __syncthreads();
    for (uint32_t place = threadIdx.x; place < cut.count; place += kSelectThreads) {
      const uint32_t at = indexes[place];
      indexes[place] = (listed ? at / kWarpSlots * all.stretch() + offsets_[at] : at) - all.begin;
    }
    __syncthreads();
    return cut.count;
  }

  // Returns the smallest key such that the keys up to it weigh at least `wanted` together, or
  // kExcluded if all keys weigh less. Without weights, each weighs 1. The keys must be aligned to
  // 16 bytes, and their total weight must fit 32 bits.
  __device__ Key weighted_quantile(const Key* keys, const uint32_t* weights, uint32_t size,
                                   uint32_t wanted) {
    const Cut cut = find_cut({keys, 0, size}, wanted, kExcluded - 1, weights, UINT32_MAX, true);
    return cut.count < wanted ? kExcluded : cut.low;
  }

  // The three smallest of some keys, rising. kExcluded stands for one that is missing.
  struct Smallest {
    Key of[3] = {kExcluded, kExcluded, kExcluded};

    __device__ void add(Key key) {
#pragma unroll
      for (Key& kept : of) {
        const Key larger = max(kept, key);
        kept = min(kept, key);
        key = larger;
      }
    }
  };

  __device__ Smallest smallest(const Key* keys, uint32_t size) {
    Smallest found;
    Keys::of(keys, size).for_each_run([&](uint32_t, const Run& run) {
#pragma unroll
      for (const Key key : run.of) found.add(key);
    });
    found = merge_lanes(found);
    constexpr uint32_t kBlockWarps = kSelectThreads / kWarp;
    auto* of_warps = reinterpret_cast<Smallest*>(bins_);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = found;
    __syncthreads();
    found =
        merge_lanes(threadIdx.x % kWarp < kBlockWarps ? of_warps[threadIdx.x % kWarp] : Smallest{});
    __syncthreads();
    return found;
  }

  struct Split {
    uint32_t count;  // of the keys up to the limit
    Key next;        // the smallest of the others, or kExcluded
  };

  // `limit` must be below kExcluded.
  __device__ Split split_at(const Key* keys, uint32_t size, Key limit) {
    if (threadIdx.x == 0) found_ = {kExcluded, 0, 0, 0};
    Split split{0, kExcluded};
    Keys::of(keys, size).for_each_run([&](uint32_t, const Run& run) {
#pragma unroll
      for (const Key key : run.of) {
        split.count += key <= limit;
        split.next = min(split.next, key <= limit ? kExcluded : key);
      }
    });
    __syncthreads();
    uint32_t count = 0;
    sum_earlier_lanes(split.count, count);
    split.next = warp_min(split.next);
    if (threadIdx.x % kWarp == 0) {
      atomicAdd(&found_.count, count);
      atomicMin(&found_.low, split.next);
    }
    __syncthreads();
    split = {found_.count, found_.low};
    __syncthreads();
    return split;
  }

 private:
  static constexpr uint32_t kBinBits = 11;
  static constexpr uint32_t kBins = 1 << kBinBits;
  static constexpr uint32_t kThreadBins = kBins / kSelectThreads;
  static constexpr uint32_t kRun = kKeyOverrun;  // adjacent keys that a thread reads at once
  static constexpr uint32_t kShortlist = kRun * kSelectThreads;
  static constexpr uint32_t kWarpSlots = kRun * kWarp;  // each warp's part of the shortlist

  struct Run {
    Key of[kRun];
  };

  // The keys from number `begin` to before `end` of an array that is aligned to 16 bytes.
  struct Keys {
    const Key* data;
    uint32_t begin;
    uint32_t end;

    __device__ static Keys of(const Key* keys, uint32_t size) {
      const auto skipped =
          static_cast<uint32_t>(reinterpret_cast<uintptr_t>(keys) / sizeof(Key) % 4);
      return {keys - skipped, skipped, skipped + size};
    }

    // Each warp has a stretch of this many keys.
    __device__ uint32_t stretch() const { return divide_up(end, kShortlist) * kWarpSlots; }

    __device__ Run load(uint32_t first) const {
      if (first >= end) return {};
      const uint4 low = *reinterpret_cast<const uint4*>(data + first);
      const uint4 high = *reinterpret_cast<const uint4*>(data + first + 4);
      return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    // Calls visit(first, run) for this warp's stretch, in order and with all lanes together, while
    // the next run loads. Keys out of bounds read as kExcluded.
    template <class Visit>
    __device__ void for_each_run(Visit visit) const {
      uint32_t first = threadIdx.x / kWarp * stretch() + threadIdx.x % kWarp * kRun;
      Run next = load(first);
#pragma unroll 1
      for (uint32_t left = stretch() / kWarpSlots; left > 0; --left, first += kWarpSlots) {
        Run run = next;
        if (left > 1) next = load(first + kWarpSlots);
        if (first < begin || first + kRun > end) {
#pragma unroll
          for (uint32_t i = 0; i < kRun; ++i) {
            if (first + i - begin >= end - begin) run.of[i] = kExcluded;
          }
        }
        visit(first, run);
      }
    }
  };

  // Selects `count` keys: all of those below `low`, and `remaining` of those from `low` to `high`.
  struct Cut {
    Key low;
    Key high;
    uint32_t count;
    uint32_t remaining;

    __device__ bool holds(Key key) const { return key - low <= high - low; }
  };

  using Scan = cub::BlockScan<uint32_t, kSelectThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // Gives every lane the smallest keys of the whole warp.
  __device__ __noinline__ static Smallest merge_lanes(Smallest own) {
#pragma unroll 1
    for (uint32_t step = 1; step < kWarp; step *= 2) {
      const Smallest before = own;
#pragma unroll
      for (const Key key : before.of) own.add(__shfl_xor_sync(kAllLanes, key, step));
    }
    return own;
  }

  // Deals the keys into kShortlist buckets, and puts their minima in the shortlist.
  __device__ void find_minima(const Keys& keys) {
    Run minima;
#pragma unroll
    for (Key& least : minima.of) least = kExcluded;
    keys.for_each_run([&](uint32_t, const Run& run) {
#pragma unroll
      for (uint32_t i = 0; i < kRun; ++i) minima.of[i] = min(minima.of[i], run.of[i]);
    });
#pragma unroll
    for (uint32_t i = 0; i < kRun; ++i) shortlist_[i * kSelectThreads + threadIdx.x] = minima.of[i];
    __syncthreads();
  }

  // Copies the keys up to `bound` to the shortlist, in order and with gaps. Returns false if some
  // warp found too many.
  __device__ bool make_shortlist(const Keys& keys, Key bound) {
    const uint32_t warp = threadIdx.x / kWarp;
    const uint32_t end = (warp + 1) * kWarpSlots;
    uint32_t used = warp * kWarpSlots;
    keys.for_each_run([&](uint32_t first, const Run& run) {
      uint32_t count = 0;
#pragma unroll
      for (const Key key : run.of) count += key <= bound;
      uint32_t total = 0;
      uint32_t slot = used + sum_earlier_lanes(count, total);
      used += total;
      if (total == 0 || used > end) return;
#pragma unroll
      for (uint32_t i = 0; i < kRun; ++i) {
        if (run.of[i] > bound) continue;
        shortlist_[slot] = run.of[i];
        offsets_[slot++] = first + i - warp * keys.stretch();
      }
    });
    for (uint32_t slot = used + threadIdx.x % kWarp; slot < end; slot += kWarp) {
      shortlist_[slot] = kExcluded;
    }
    return __syncthreads_and(used <= end) != 0;
  }

  // Narrows the range of the `wanted`-th key by up to `passes` histograms. It stops early when all
  // keys of the range are wanted, unless the `exact` key is asked for.
  __device__ __noinline__ Cut find_cut(Keys keys, uint32_t wanted, Key limit,
                                       const uint32_t* weights, uint32_t passes,
                                       bool exact = false) {
    if (threadIdx.x == 0) found_ = {kExcluded, 0, 0, 0};
    Cut cut{kExcluded, 0, 0, 0};
    keys.for_each_run([&](uint32_t, const Run& run) {
#pragma unroll
      for (const Key key : run.of) {
        cut.low = min(cut.low, key);
        cut.high = max(cut.high, key <= limit ? key : 0);
      }
    });
    __syncthreads();
    cut.low = warp_min(cut.low);
    cut.high = ~warp_min(~cut.high);
    if (threadIdx.x % kWarp == 0) {
      atomicMin(&found_.low, cut.low);
      atomicMax(&found_.high, cut.high);
    }
    __syncthreads();
    cut = {found_.low, found_.high, wanted, wanted};
    if (cut.low > limit) cut.count = 0;

#pragma unroll 1
    for (uint32_t pass = 0; pass < passes && cut.count > 0; ++pass) {
      const uint32_t shift = max(0, 32 - __clz(cut.high - cut.low) - static_cast<int>(kBinBits));
      uint32_t* bins = bins_ + threadIdx.x * kThreadBins;
#pragma unroll
      for (uint32_t bin = 0; bin < kThreadBins; ++bin) bins[bin] = 0;
      __syncthreads();
      keys.for_each_run([&](uint32_t first, const Run& run) {
#pragma unroll
        for (uint32_t i = 0; i < kRun; ++i) {
          if (!cut.holds(run.of[i])) continue;
          atomicAdd(&bins_[(run.of[i] - cut.low) >> shift],
                    weights != nullptr ? weights[first + i] : 1);
        }
      });
      __syncthreads();

      uint32_t before = 0;
      uint32_t total = 0;
#pragma unroll
      for (uint32_t bin = 0; bin < kThreadBins; ++bin) before += bins[bin];
      Scan(scan_).ExclusiveSum(before, before, total);
      if (total < cut.remaining) {
        // There are too few keys, which the first pass finds out.
        cut.count = cut.remaining = total;
        break;
      }
#pragma unroll 1
      for (uint32_t bin = 0; bin < kThreadBins; before += bins[bin++]) {
        if (before >= cut.remaining || cut.remaining > before + bins[bin]) continue;
        const Key low = cut.low + ((threadIdx.x * kThreadBins + bin) << shift);
        found_ = {low, low + min(cut.high - low, (1U << shift) - 1), bins[bin],
                  cut.remaining - before};
      }
      __syncthreads();
      const Cut bin = found_;
      cut = {bin.low, bin.high, cut.count, bin.remaining};
      if (shift == 0 || (!exact && bin.count == bin.remaining)) break;
    }
    __syncthreads();
    return cut;
  }

  // Each warp first counts its keys below the cut's range and in it, so that prefix sums tell it
  // where they go.
  __device__ void compact(const Keys& keys, const Cut& cut, uint32_t* indexes) {
    const auto count_run = [&](const Run& run) {
      uint32_t counts = 0;  // those below in the low half, and those inside in the high half
#pragma unroll
      for (const Key key : run.of) counts += key < cut.low ? 1 : uint32_t{cut.holds(key)} << 16;
      return counts;
    };
    uint32_t below = 0;
    uint32_t inside = 0;
    keys.for_each_run([&](uint32_t, const Run& run) {
      const uint32_t counts = count_run(run);
      below += counts & 0xFFFF;
      inside += counts >> 16;
    });
    Scan(scan_).ExclusiveSum(below, below);
    __syncthreads();
    Scan(scan_).ExclusiveSum(inside, inside);
    below = __shfl_sync(kAllLanes, below, 0);
    inside = __shfl_sync(kAllLanes, inside, 0);

    keys.for_each_run([&](uint32_t first, const Run& run) {
      uint32_t total = 0;
      const uint32_t earlier = sum_earlier_lanes(count_run(run), total);
      uint32_t seen_inside = inside + (earlier >> 16);
      uint32_t place = below + (earlier & 0xFFFF) + min(seen_inside, cut.remaining);
#pragma unroll
      for (uint32_t i = 0; i < kRun; ++i) {
        const Key key = run.of[i];
        if (key < cut.low || (cut.holds(key) && seen_inside++ < cut.remaining)) {
          indexes[place++] = first + i;
        }
      }
      below += total & 0xFFFF;
      inside += total >> 16;
    });
  }

  alignas(16) Key shortlist_[kShortlist];
  alignas(16) uint32_t bins_[kBins];
  uint16_t offsets_[kShortlist];  // of the shortlist's keys, in their warps' stretches
  typename Scan::TempStorage scan_;
  Cut found_;  // passes a result from one thread to the others
};

}  // namespace gpuivfpq::gpu
