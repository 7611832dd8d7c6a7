// What an insert uses to encode one row.
#include "client/encoder_choice.h"
#include "engine/byte_loops.h"
#include "engine/cpu_quantizer.h"
#include "support.h"

namespace gpuivfpq::test {
namespace {

template <class Integer>
std::vector<Integer> random_integers(size_t count, int least, int most) {
  std::mt19937 random(count);
  std::vector<Integer> values(count);
  for (Integer& value : values) value = std::uniform_int_distribution(least, most)(random);
  return values;
}

class ByteLoop : public testing::TestWithParam<const ByteLoops*> {};
INSTANTIATE_TEST_SUITE_P(Versions, ByteLoop, testing::ValuesIn(byte_loop_versions()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ByteLoop);

TEST_P(ByteLoop, MultipliesNibblesWithoutOverflow) {
  constexpr size_t kCount = 2 * kNibbleTile;
  constexpr size_t kSize = 3 * kNibbleComponents;
  for (const auto& [least, most] : {std::pair(-127, 127), {127, 127}, {-127, -127}}) {
    const auto point = random_integers<int8_t>(kSize, least, most);
    const auto nibbles = random_integers<uint8_t>(kCount * kSize / 2, least == most ? 255 : 0, 255);
    std::vector<int32_t> products(kCount, 1);
    GetParam()->nibble_dots(point.data(), nibbles.data(), kCount, kSize, products.data());
    for (size_t v = 0; v < kCount; ++v) {
      int32_t expected = 0;
      for (size_t i = 0; i < kSize; ++i) {
        const size_t quad = (v / kNibbleTile * kSize / 8 + i / 8) * kNibbleTile + v % kNibbleTile;
        const uint8_t both = nibbles[quad * kQuad + i % kQuad];
        expected += point[i] * (i % 8 < kQuad ? both % 16 : both / 16);
      }
      ASSERT_EQ(products[v], expected);
    }
  }
}

TEST_P(ByteLoop, FindsTheFirstNearestCodeword) {
  for (size_t quads = 1; quads <= kMostQuads; ++quads) {
    const size_t width = quads * kQuad;
    const auto codewords = random_integers<uint8_t>(kCodewords * width, 0, 255);
    const auto points = random_integers<int16_t>(200 * width, -384, 640);
    for (size_t at = 0; at < points.size(); at += width) {
      std::vector<uint32_t> distances(kCodewords);
      for (size_t byte = 0; byte < codewords.size(); ++byte) {
        const int difference = codewords[byte] - points[at + byte / 32 % quads * 4 + byte % 4];
        distances[byte / 32 / quads * 8 + byte / 4 % 8] += difference * difference;
      }
      const ByteMatch match =
          GetParam()->nearest_bytes(&points[at], codewords.data(), quads, codewords.data());
      ASSERT_EQ(match.code, std::ranges::min_element(distances) - distances.begin());
      ASSERT_EQ(match.squared_distance, distances[match.code]);
    }
  }
}

std::vector<std::byte> image_of(Quantizer& quantizer) {
  std::vector<std::byte> image(CpuQuantizer::image_bytes(quantizer.shape()));
  std::ranges::copy(quantizer.bytes(), image.begin());
  CpuQuantizer::complete_image(quantizer.shape(), image.data());
  return image;
}

// Encodes rows that lie `spread` from the centroids, and compares them with brute force.
void expect_nearest_choices(Quantizer& quantizer, float spread) {
  const Shape& shape = quantizer.shape();
  const size_t size = shape.padded();
  const auto image = image_of(quantizer);
  const CpuQuantizer encoder(shape, image.data());
  std::vector<uint8_t> codes(shape.code_bytes());
  double errors = 0;
  double least_errors = 0;
  for (uint32_t r = 0; r < 200; ++r) {
    std::vector<float> row = normal(size, 100 + r, spread);
    for (size_t i = 0; i < size; ++i) row[i] += quantizer.centroid(r * 7 % shape.lists)[i];
    const Encoding encoding = encoder.encode(row.data(), codes.data());
    const float* centroid = quantizer.centroid(encoding.list);
    ASSERT_LE(squared_distance(row.data(), centroid, size),
              1.0001 * least_distance(row.data(), quantizer.centroids(), shape.lists, size));
    const auto decoded = decode(quantizer, encoding.list, codes.data());
    const double error = std::sqrt(squared_distance(row.data(), decoded.data(), size));
    ASSERT_GE(encoding.error, error);

    double least = 0;
    for (size_t i = 0; i < size; ++i) row[i] -= centroid[i];
    for (size_t s = 0; s < shape.subvectors; ++s) {
      least +=
          least_distance(&row[s * shape.width], quantizer.codeword(s, 0), kCodewords, shape.width);
    }
    errors += error;
    least_errors += std::sqrt(least);
  }
  EXPECT_LE(errors, 1.005 * least_errors);
}

TEST(SingleRows, GetTheNearestListAndNearlyTheLeastErrorInAnyShape) {
  for (const Shape& shape : {Shape{128, 8, 4},
                             {333, 7, 3},
                             {200, 5, 7},
                             {129, 3, 10},
                             {130, 2, 16},
                             {150, 2, 17},
                             {140, 9, 1},
                             {300, 6, 4, 4}}) {
    for (const float spread : {0.5F, 3.0F, 1000.0F}) {
      SCOPED_TRACE(testing::Message() << shape.lists << " lists, spread " << spread);
      expect_nearest_choices(*random_quantizer(shape), spread);
    }
  }
}

TEST(SingleRows, AreEncodedAsWellWhereRoundingHidesTheDifferences) {
  const Shape shape{300, 8, 4};
  for (const uint32_t far_lists : {1, 30, 150}) {
    const auto quantizer = random_quantizer(shape);
    for (size_t at = 0; at < far_lists * shape.padded(); ++at) quantizer->centroids()[at] += 300;
    for (size_t s = 0; s < shape.subvectors; ++s)
      quantizer->codebooks()[s * kCodewords * shape.width] = 100;
    expect_nearest_choices(*quantizer, 0.7F);
  }
}

TEST(SingleRows, SeldomNeedEveryCentroidIfTheyLieInClusters) {
  const Shape shape{500, 16, 4};
  if (byte_loops() == nullptr) GTEST_SKIP() << "this processor has no byte loops";
  const auto quantizer = random_quantizer(shape);
  std::vector<std::byte> packed(NibbleCentroids::bytes(shape));
  NibbleCentroids::pack(*quantizer, packed.data());
  int found = 0;
  for (uint32_t r = 0; r < 100; ++r) {
    auto row = normal(shape.padded(), 100 + r);
    for (size_t i = 0; i < row.size(); ++i) row[i] += quantizer->centroid(r)[i];
    found += int{NibbleCentroids(*quantizer, packed.data()).nearest(row.data()).has_value()};
  }
  EXPECT_GE(found, 95);
}

TEST(SingleRows, GetSomeListFromAnImageThatHasBeenEvicted) {
  const Shape shape{130, 8, 4};
  const std::vector<std::byte> zeros(CpuQuantizer::image_bytes(shape));
  std::vector<uint8_t> codes(shape.code_bytes());
  const auto row = normal(shape.padded(), 4);
  EXPECT_LT(CpuQuantizer(shape, zeros.data()).encode(row.data(), codes.data()).list, shape.lists);
}

// Returns how many of the rows went to the CPU.
size_t run_rows(EncoderChoice& choice, size_t rows, float gpu_time, float cpu_time) {
  size_t on_cpu = 0;
  for (size_t r = 0; r < rows; ++r) {
    on_cpu += size_t{choice.uses_cpu()};
    choice.record(EncoderChoice::Duration(choice.uses_cpu() ? cpu_time : gpu_time));
  }
  return on_cpu;
}

TEST(EncoderChoices, FollowTheFasterEncoderAndSpendLittleOnTheOther) {
  EncoderChoice choice;
  EXPECT_EQ(run_rows(choice, EncoderChoice::kFirstRows, 50e-6F, 30e-6F), 0);
  EXPECT_GT(run_rows(choice, 100000, 50e-6F, 30e-6F), 99000);
  EXPECT_LT(run_rows(choice, 100000, 20e-6F, 30e-6F), 7000);
  EXPECT_LT(run_rows(choice, 100000, 20e-6F, 2000e-6F), 100);
}

TEST(EncoderChoices, IgnoreTheLoadingOfTheQuantizer) {
  EncoderChoice choice;
  run_rows(choice, EncoderChoice::kFirstRows, 50e-6F, 0);
  ASSERT_EQ(run_rows(choice, 1, 0, 0.02F), 1);
  EXPECT_EQ(run_rows(choice, 1000, 50e-6F, 30e-6F), 1000);
}

}  // namespace
}  // namespace gpuivfpq::test
