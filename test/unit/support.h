// Engines under test, random data, and oracles in double precision.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "engine/cpu_engine.h"
#include "engine/error.h"
#include "engine/module.h"

namespace gpuivfpq::test {

inline Engine& cpu_engine() {
  static const auto engine = make_cpu_engine([] {}, 3);
  return *engine;
}

// Holds the card for the whole run, and lets it go before the CUDA runtime exits.
class Card : public testing::Environment {
 public:
  void TearDown() override { release(); }

  static void release() { engine_.reset(); }

  // If there is no GPU, skips or fails the test and returns null.
  static Engine* engine() {
    try {
      if (!engine_) engine_ = cuda_module().open(0);
    } catch (const EngineError& error) {
      missing(error.what());
    }
    return engine_.get();
  }

 private:
  static void missing(const char* reason) {
    const char* device = std::getenv("GPUIVFPQ_TEST_DEVICE");
    if (device != nullptr && std::string(device) == "gpu") FAIL() << "no GPU: " << reason;
    GTEST_SKIP() << "no GPU: " << reason;
  }

  static inline std::unique_ptr<Engine> engine_;
};
inline const auto* const kCard = testing::AddGlobalTestEnvironment(new Card);

class EngineTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { engine_ = GetParam() == "Gpu" ? Card::engine() : &cpu_engine(); }
  Engine& engine() const { return *engine_; }

 private:
  Engine* engine_ = nullptr;
};

#define ON_BOTH_ENGINES(suite)                                            \
  INSTANTIATE_TEST_SUITE_P(Engines, suite, testing::Values("Cpu", "Gpu"), \
                           [](const auto& instance) { return instance.param; })

inline std::vector<float> normal(size_t count, uint32_t seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

inline double squared_distance(const float* left, const float* right, size_t size) {
  double sum = 0;
  for (size_t i = 0; i < size; ++i) sum += std::pow(double{left[i]} - right[i], 2);
  return sum;
}

inline double least_distance(const float* point, const float* vectors, size_t count, size_t size) {
  double least = INFINITY;
  for (size_t v = 0; v < count; ++v) {
    least = std::min(least, squared_distance(point, vectors + v * size, size));
  }
  return least;
}

inline std::shared_ptr<Quantizer> random_quantizer(const Shape& shape) {
  auto quantizer = std::make_shared<Quantizer>(shape);
  std::ranges::copy(normal(shape.centroid_floats(), 1), quantizer->centroids());
  std::ranges::copy(normal(shape.codebook_floats(), 2, 0.5), quantizer->codebooks());
  // 4-bit codewords are pairs of halves.
  for (size_t at = 0; shape.bits == 4 && at < shape.codebook_floats(); ++at) {
    const size_t i = at % shape.width;
    const size_t code = at / shape.width % kCodewords;
    const size_t source = code & (i < shape.width / 2 ? 0x0F : 0xF0);
    quantizer->codebooks()[at] = quantizer->codebooks()[at - (code - source) * shape.width];
  }
  // A reflection, with its rows shifted so that it differs from its transpose.
  const size_t size = shape.padded();
  const auto mirror = normal(size, 3);
  const double squared = squared_distance(mirror.data(), std::vector<float>(size).data(), size);
  for (size_t at = 0; at < shape.rotation_floats(); ++at) {
    const size_t row = (at / size + 1) % size;
    const size_t i = at % size;
    quantizer->rotation()[at] =
        static_cast<float>((row == i ? 1 : 0) - 2.0 * mirror[row] * mirror[i] / squared);
  }
  return quantizer;
}

inline double dot(const float* left, const float* right, size_t size) {
  return std::inner_product(left, left + size, right, 0.0, std::plus<>(),
                            std::multiplies<double>());
}

// Returns a prepared vector, rotated if the quantizer has a rotation.
inline std::vector<float> rotate(const Quantizer& quantizer, const float* vector) {
  const size_t size = quantizer.shape().padded();
  std::vector<float> rotated(vector, vector + size);
  for (size_t i = 0; quantizer.shape().rotated != 0 && i < size; ++i) {
    rotated[i] = static_cast<float>(dot(quantizer.rotation() + i * size, vector, size));
  }
  return rotated;
}

// Returns the centroid plus the decoded residual.
inline std::vector<float> decode(const Quantizer& quantizer, uint32_t list, const uint8_t* codes) {
  const Shape& shape = quantizer.shape();
  std::vector<float> vector(shape.padded());
  for (size_t i = 0; i < vector.size(); ++i) {
    const size_t s = i / shape.width;
    vector[i] = quantizer.centroid(list)[i] + quantizer.codeword(s, codes[s])[i % shape.width];
  }
  return vector;
}

// Encoded rows, which can be laid out in pages for an engine. Row r has id r + 1.
struct Rows {
  Rows(Engine& engine, const std::shared_ptr<Quantizer>& trained, const std::vector<float>& vectors)
      : quantizer(trained),
        layout(8128, trained->shape(), true, 0),
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it misses that Quantizer keeps the shape.
        encodings(vectors.size() / trained->shape().padded()),
        codes(encodings.size() * quantizer->shape().code_bytes()),
        original_norms(encodings.size(), 1),
        members(trained->shape().lists) {
    engine.encoder(trained)->encode(vectors.data(), size(), encodings.data(), codes.data());
    for (size_t r = 0; r < size(); ++r) members[encodings[r].list].push_back(r);
  }

  size_t size() const { return encodings.size(); }

  Entry entry(size_t r) const {
    return {freed.contains(r) ? kNoRow : r + 1,
            encodings[r].term,
            encodings[r].error,
            original_norms[r],
            &codes[r * quantizer->shape().code_bytes()],
            1,
            words.data() + r * layout.words()};
  }

  // Gives row r the filter words word_of(r, 0) and up.
  template <class WordOf>
  void add_words(uint32_t count, WordOf word_of) {
    layout = {8128, quantizer->shape(), true, count};
    for (size_t at = 0; at < size() * count; ++at) words.push_back(word_of(at / count, at % count));
  }

  // Visits the runs that hold each list's first `limit` rows.
  template <class Visit>
  void for_each_run(Visit visit, size_t limit = SIZE_MAX) const {
    std::vector<std::byte> bytes(layout.bytes());
    for (uint32_t list = 0; list < members.size(); ++list) {
      const size_t end = std::min(limit, members[list].size());
      for (uint32_t first = 0; first < end; first += layout.capacity()) {
        const auto count = std::min<uint32_t>(layout.capacity(), end - first);
        for (uint32_t slot = 0; slot < count; ++slot) {
          layout.write(bytes.data(), slot, entry(members[list][first + slot]));
        }
        visit(list, RowRun{layout, bytes.data(), first, count});
      }
    }
  }

  std::unique_ptr<ResidentIndex> load(Engine& engine, size_t limit = SIZE_MAX) const {
    auto resident = engine.resident(quantizer, layout.words());
    for_each_run([&](uint32_t list, const RowRun& run) { resident->put(list, run); }, limit);
    return resident;
  }

  std::shared_ptr<Quantizer> quantizer;
  RowLayout layout;
  std::vector<Encoding> encodings;
  std::vector<uint8_t> codes;
  std::vector<float> original_norms;
  std::vector<Word> words;
  std::vector<std::vector<size_t>> members;  // the rows of each list
  std::set<size_t> freed;                    // rows whose slots keep only their codes
};

inline Rows random_rows(const Shape& shape, size_t count) {
  return {cpu_engine(), random_quantizer(shape), normal(count * shape.padded(), 9)};
}

inline EngineQuery query_for(const std::vector<float>& vector, uint32_t probes, uint32_t count) {
  EngineQuery query{vector.data()};
  query.probes = probes;
  query.count = count;
  query.scoring.margin = 0;
  return query;
}

inline std::vector<Candidate> sorted_result(SearchStream& stream, size_t query = 0) {
  while (!stream.finished()) {
  }
  std::vector<Candidate> candidates(stream.result(query).begin(), stream.result(query).end());
  std::sort(candidates.begin(), candidates.end());
  return candidates;
}

inline std::vector<Candidate> search(Engine& engine, ResidentIndex& index,
                                     const EngineQuery& query) {
  const auto stream = engine.search_stream({StreamPriority::kHigh});
  stream->start(index, {&query, 1});
  return sorted_result(*stream);
}

inline std::vector<RowId> ids_of(const std::vector<Candidate>& candidates, size_t most = SIZE_MAX) {
  std::vector<RowId> ids(std::min(most, candidates.size()));
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = candidates[i].id;
  return ids;
}

}  // namespace gpuivfpq::test
