#include "encoder.cuh"

#include "engine/fine_code.h"
#include "pairwise_distance.cuh"

namespace gpuivfpq::gpu {
namespace {

// Each thread subtracts the centroid from one component of rows[count][padded].
__global__ void residual_kernel(float* rows, size_t count, size_t padded,
                                const float* __restrict__ centroids,
                                const uint32_t* __restrict__ lists) {
  const size_t at = global_thread_index();
  if (at < count * padded) rows[at] -= centroids[lists[at / padded] * padded + at % padded];
}

// Each warp decodes one row, with one component per lane, and computes the row's term, error and
// fine code.
// labels: [count][subvectors]; codes: [count][code_bytes]
__global__ void finish_encoding_kernel(
    Shape shape, size_t count, const float* __restrict__ residuals,
    const float* __restrict__ centroids, const float* __restrict__ codebooks,
    const uint32_t* __restrict__ lists, const uint32_t* __restrict__ labels,
    Encoding* __restrict__ encodings, uint8_t* __restrict__ codes) {
  const size_t row = global_thread_index() / kWarp;
  if (row >= count) return;
  const size_t padded = shape.padded();
  const uint32_t* row_labels = labels + row * shape.subvectors;
  uint8_t* row_codes = codes + row * shape.code_bytes();
  const auto decode = [&](uint32_t i) {
    const size_t s = i / shape.width;
    return codebooks[(s * kCodewords + row_labels[s]) * shape.width + i % shape.width];
  };

  float term = 0, error = 0, residual_norm = 0, centroid_norm = 0, largest = 0;
  for (uint32_t i = threadIdx.x % kWarp; i < padded; i += kWarp) {
    const float decoded = decode(i);
    const float centroid = centroids[lists[row] * padded + i];
    const float residual = residuals[row * padded + i];
    term += decoded * (decoded + 2 * centroid);
    error += (residual - decoded) * (residual - decoded);
    residual_norm += residual * residual;
    centroid_norm += centroid * centroid;
    largest = fmaxf(largest, fabsf(residual - decoded));
    if (i % shape.width == 0) row_codes[i / shape.width] = row_labels[i / shape.width];
  }
  if (shape.refined != 0) {
    const FineScale scale(-warp_min(-largest));
    uint8_t* fine = row_codes + shape.subvectors;
    if (threadIdx.x % kWarp == 0) scale.write(fine);
    for (uint32_t i = threadIdx.x % kWarp; i < padded; i += kWarp) {
      fine[FineScale::kBytes + i] = scale.encode(residuals[row * padded + i] - decode(i));
    }
  }
  const Encoding encoding{
      lists[row], warp_sum(term),
      error_bound(shape, warp_sum(error), warp_sum(residual_norm), warp_sum(centroid_norm))};
  if (threadIdx.x % kWarp == 0) encodings[row] = encoding;
}

}  // namespace

GpuEncoder::GpuEncoder(std::shared_ptr<GpuResources> resources, const Quantizer& quantizer)
    : resources_(std::move(resources)), shape_(quantizer.shape()) {
  quantizer_.upload(quantizer.centroids(), shape_.floats());
  resources_->stream().wait();
}

void GpuEncoder::encode(const float* rows, size_t count, Encoding* encodings, uint8_t* codes) {
  const cudaStream_t stream = resources_->stream();
  const size_t padded = shape_.padded();
  const size_t code_count = count * shape_.code_bytes();
  float* values = rows_.upload(rows, count * padded);
  uint32_t* lists = lists_.reserve(count);
  uint32_t* labels = labels_.reserve(count * shape_.subvectors);
  encodings_.reserve(count);
  codes_.reserve(code_count);

  if (shape_.rotated != 0) {
    dot_products(stream, Points::packed(values, count, padded), rotation(), padded,
                 rotated_.reserve(count * padded));
    values = rotated_.data();
  }
  list_assigner_.assign(Points::packed(values, count, padded), lists);
  residual_kernel<<<divide_up(count * padded, kThreads), kThreads, 0, stream>>>(
      values, count, padded, centroids(), lists);
  check_launch();
  code_assigner_.assign({values, count, padded, shape_.subvectors, shape_.width}, labels);
  finish_encoding_kernel<<<divide_up(count, kWarps), kThreads, 0, stream>>>(
      shape_, count, values, centroids(), codebooks(), lists, labels, encodings_.data(),
      codes_.data());
  check_launch();
  encodings_.download(encodings, count);
  codes_.download(codes, code_count);
}

}  // namespace gpuivfpq::gpu
