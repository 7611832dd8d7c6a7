#include "model/opq_rotation.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <vector>

#include "engine/simd.h"

namespace gpuivfpq {
namespace {

// This is not a power of two, because transposing would then thrash the CPU's cache.
constexpr size_t kChunkRows = 240;
constexpr size_t kCovarianceRows = 8192;
constexpr int kIterations = 3;
// This share of the mean variance is added to each variance, so that no axis collapses.
constexpr float kVarianceFloor = 1e-3F;
// A rotation costs every search a matrix product, so it must cut the squared error to this share.
constexpr double kMaxErrorRatio = 0.75;

class RotationLearner {
 public:
  RotationLearner(const StepRunner& run, const Shape& shape, const std::function<void()>& poll)
      : run_(run), poll_(poll), shape_(shape), size_(shape.padded()), chunk_(kChunkRows * size_) {}

  // Writes axes[padded][padded]. Returns false if they would not help.
  bool learn(std::span<const float> residuals, std::span<float> axes) {
    std::vector<float> covariance = covariance_of(residuals, axes);
    if (covariance.empty()) return false;
    // Orthogonal iteration. Unlike an eigensolver it can be interrupted, and a few steps will do.
    std::ranges::copy(covariance, axes.begin());
    for (int step = 0; step < kIterations; ++step) {
      if (step > 0) transform(axes, covariance.data());
      orthonormalize(axes);
    }
    orthonormalize(axes);  // a second pass removes the rounding errors of the first

    const std::vector<double> logs = log_variances(axes, covariance.data());
    // For Gaussian data the quantization error is proportional to the geometric mean of the
    // variances. Their arithmetic mean is 1.
    if (!(std::reduce(logs.begin(), logs.end()) < std::log(kMaxErrorRatio) * std::ssize(logs)))
      return false;
    std::ranges::copy(axes, covariance.begin());
    allocate_axes(covariance, logs, axes);
    return orthogonality_error(axes) <= rotation_rounding(shape_) / 4;
  }

  // Multiplies each row by the matrix.
  void transform(std::span<float> rows, const float* matrix) {
    for_products(rows, matrix, [&](size_t r, const float* product) {
      std::copy_n(product, size_, &rows[r * size_]);
    });
  }

 private:
  void for_products(std::span<const float> rows, const float* matrix,
                    const std::function<void(size_t, const float*)>& visit) {
    for (size_t first = 0; first < rows.size() / size_; first += kChunkRows) {
      const size_t count = std::min(kChunkRows, rows.size() / size_ - first);
      multiply(Points::packed(&rows[first * size_], count, size_), matrix, chunk_.data());
      for (size_t r = 0; r < count; ++r) visit(first + r, &chunk_[r * size_]);
    }
  }

  void multiply(const Points& points, const float* vectors, float* products) {
    poll_();
    run_([&](Engine& engine) { engine.multiply(points, vectors, size_, products); });
  }

  // Returns the covariance of the normalized rows, so that a few outliers do not dominate it. It is
  // scaled to a mean variance of 1, or is empty if there is no variance.
  std::vector<float> covariance_of(std::span<const float> rows, std::span<float> scratch) {
    std::vector<float> sum(size_ * size_);
    const size_t used = std::min(kCovarianceRows, rows.size() / size_);
    for (size_t first = 0; first < used; first += kChunkRows) {
      const size_t count = std::min(kChunkRows, used - first);
      for (size_t r = 0; r < count; ++r) {
        const float* row = &rows[(first + r) * size_];
        const float squared = simd().dot(row, row, size_);
        const float scale = std::isnormal(squared) ? 1 / std::sqrt(squared) : 0;
        for (size_t i = 0; i < size_; ++i) chunk_[i * count + r] = scale * row[i];
      }
      multiply(Points::packed(chunk_.data(), size_, count), chunk_.data(), scratch.data());
      simd().add_multiple(1, scratch.data(), sum.size(), sum.data());
    }
    float mean = 0;
    for (size_t i = 0; i < size_; ++i) mean += sum[i * size_ + i] / static_cast<float>(size_);
    if (!std::isnormal(mean)) return {};
    for (float& value : sum) value /= mean;
    for (size_t i = 0; i < size_; ++i) sum[i * size_ + i] += kVarianceFloor;
    return sum;
  }

  // Runs modified Gram-Schmidt on a few rows at a time, so that they stay in the CPU's cache.
  void orthonormalize(std::span<float> axes) const {
    constexpr size_t kRowsAtOnce = 8;
    const Simd& loops = simd();
    for (size_t first = 0; first < size_; first += kRowsAtOnce) {
      poll_();
      const size_t end = std::min(size_, first + kRowsAtOnce);
      for (size_t done = 0; done < end; ++done) {
        const std::span<float> axis = axes.subspan(done * size_, size_);
        if (done >= first) {
          const float norm = std::sqrt(loops.dot(axis.data(), axis.data(), size_));
          for (float& value : axis) value /= norm;
        }
        for (size_t r = std::max(first, done + 1); r < end; ++r) {
          float* row = &axes[r * size_];
          loops.add_multiple(-loops.dot(row, axis.data(), size_), axis.data(), size_, row);
        }
      }
    }
  }

  std::vector<double> log_variances(std::span<const float> axes, const float* covariance) {
    std::vector<double> logs(size_);
    for_products(axes, covariance, [&](size_t r, const float* product) {
      logs[r] = std::log(std::max(kVarianceFloor, simd().dot(product, &axes[r * size_], size_)));
    });
    return logs;
  }

  // Allocates the axes to subvectors, one to each in every round. The remaining axis of highest
  // variance goes to the subvector with the smallest product of variances so far.
  void allocate_axes(std::span<const float> axes, const std::vector<double>& logs,
                     std::span<float> allocated) const {
    std::vector<size_t> by_variance(size_);
    std::iota(by_variance.begin(), by_variance.end(), 0);
    std::ranges::sort(by_variance, [&](size_t a, size_t b) { return logs[a] > logs[b]; });
    std::vector<std::pair<double, size_t>> totals(shape_.subvectors);
    for (size_t s = 0; s < totals.size(); ++s) totals[s].second = s;
    auto next = by_variance.begin();
    for (size_t round = 0; round < shape_.width; ++round) {
      std::ranges::sort(totals);
      for (auto& [sum, subvector] : totals) {
        sum += logs[*next];
        std::copy_n(&axes[*next++ * size_], size_,
                    &allocated[(subvector * shape_.width + round) * size_]);
      }
    }
  }

  // Returns an upper bound on the distance, in the spectral norm, from the axes to a true rotation.
  double orthogonality_error(std::span<const float> axes) {
    double squares = 0;
    for_products(axes, axes.data(), [&](size_t r, const float* product) {
      for (size_t i = 0; i < size_; ++i) {
        const double excess = product[i] - (i == r ? 1.0 : 0.0);
        squares += excess * excess;
      }
    });
    return std::sqrt(squares);
  }

  const StepRunner& run_;
  const std::function<void()>& poll_;
  Shape shape_;
  size_t size_;
  std::vector<float> chunk_;
};

// `coder` has one centroid, which is zero, so it encodes residuals as they are.
double median_squared_error(const StepRunner& run, const std::shared_ptr<Quantizer>& coder,
                            std::span<const float> residuals) {
  std::vector<Encoding> encodings(residuals.size() / coder->shape().padded());
  std::vector<uint8_t> codes(encodings.size() * coder->shape().code_bytes());
  run([&](Engine& engine) {
    engine.encoder(coder)->encode(residuals.data(), encodings.size(), encodings.data(),
                                  codes.data());
  });
  const auto middle = encodings.begin() + std::ssize(encodings) / 2;
  std::ranges::nth_element(encodings, middle, {}, &Encoding::error);
  return double{middle->error} * middle->error;
}

}  // namespace

void try_rotation(const StepRunner& run, Quantizer& quantizer, std::span<float> residuals,
                  std::span<float> held_out, const StepReport& report) {
  Shape plain = quantizer.shape();
  plain.rotated = 0;
  const std::function<void()> poll = [&] { report(0, 0); };
  RotationLearner learner(run, quantizer.shape(), poll);
  if (!learner.learn(residuals, {quantizer.rotation(), quantizer.shape().rotation_floats()})) {
    return quantizer.shrink(plain);
  }

  const auto coder =
      std::make_shared<Quantizer>(Shape{1, plain.subvectors, plain.width, plain.bits});
  std::copy_n(quantizer.codebooks(), plain.codebook_floats(), coder->codebooks());
  const double plain_error = median_squared_error(run, coder, held_out);
  learner.transform(residuals, quantizer.rotation());
  learner.transform(held_out, quantizer.rotation());
  run([&](Engine& engine) { train_codebooks(engine, residuals, *coder, report); });
  if (!(median_squared_error(run, coder, held_out) < kMaxErrorRatio * plain_error)) {
    return quantizer.shrink(plain);
  }
  std::copy_n(coder->codebooks(), plain.codebook_floats(), quantizer.codebooks());
  learner.transform({quantizer.centroids(), plain.centroid_floats()}, quantizer.rotation());
}

}  // namespace gpuivfpq
