// Decides whether the rows of a resident index are encoded on the GPU or on the CPU. Which is
// faster depends on the index's shape, the processor's caches and the load on the GPU, so both are
// timed.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>

namespace gpuivfpq {

class EncoderChoice {
 public:
  using Duration = std::chrono::duration<float>;

  // The GPU encodes this many rows first, so that a few inserts never load the quantizer.
  static constexpr size_t kFirstRows = 256;
  // A trial gives this many rows to the encoder that is not preferred.
  static constexpr size_t kTrialRows = 31;
  // The preferred encoder then runs for this many times as long as the trial took.
  static constexpr float kTimeBetweenTrials = 100;

  bool prefers_cpu() const { return prefers_cpu_; }
  // Whether the next row goes to the CPU.
  bool uses_cpu() const { return prefers_cpu_ != in_trial_; }

  // Takes the time of a row that was encoded where uses_cpu() said.
  void record(Duration time) {
    (in_trial_ ? trial_times_ : usual_times_)[rows_++ % kTrialRows] = time;
    until_trial_ += in_trial_ ? kTimeBetweenTrials * time : -time;
    if (in_trial_ ? rows_ < kTrialRows : rows_ < kFirstRows || until_trial_.count() > 0) return;
    if (!in_trial_) {
      until_trial_ = {};
    } else if (median(trial_times_) < median(usual_times_)) {
      prefers_cpu_ = !prefers_cpu_;
    }
    in_trial_ = !in_trial_;
    rows_ = 0;
  }

 private:
  using Times = std::array<Duration, kTrialRows>;

  // A median ignores the rows that met a cold cache, a sleeping worker or another process's turn.
  static Duration median(Times times) {
    std::ranges::nth_element(times, times.begin() + kTrialRows / 2);
    return times[kTrialRows / 2];
  }

  bool prefers_cpu_ = false;
  bool in_trial_ = false;
  size_t rows_ = 0;  // since the last trial began or ended
  Duration until_trial_{};
  Times usual_times_{};  // of the preferred encoder's latest rows
  Times trial_times_{};
};

}  // namespace gpuivfpq
