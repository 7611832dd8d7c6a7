// The inner loops that encode a single row from small integers. They need products of bytes, which
// the supported versions of Highway lack, so they exist only for x86 with AVX2 or better.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpuivfpq {

// Both loops read a vector's components in quads, which are four consecutive bytes.
inline constexpr size_t kQuad = 4;
// nibble_dots() takes its vectors, and their components, in multiples of these.
inline constexpr uint32_t kNibbleTile = 64;
inline constexpr uint32_t kNibbleComponents = 32;
// nearest_bytes() takes up to this many quads, and needs squared distances below this limit.
inline constexpr size_t kMostQuads = 4;
inline constexpr uint32_t kByteDistanceLimit = 1 << 23;

struct ByteMatch {
  uint8_t code;
  uint32_t squared_distance;
};

struct ByteLoops {
  // products[v] = point · vector v, where the vectors' components are 0 to 15, and the point's are
  // -127 to 127. The low halves of a quad's bytes hold four components, and the high halves the
  // next four.
  // nibbles: [count / kNibbleTile][size / 8][kNibbleTile][kQuad]
  void (*nibble_dots)(const int8_t* point, const uint8_t* nibbles, size_t count, size_t size,
                      int32_t* products);
  // Finds the first of 256 codewords that is nearest to the point. It prefetches as many bytes as
  // the codewords have, from `upcoming`.
  // point: [quads][kQuad]; codewords: [32][quads][8][kQuad]
  ByteMatch (*nearest_bytes)(const int16_t* point, const uint8_t* codewords, size_t quads,
                             const uint8_t* upcoming);
};

// Returns every version that this processor can run, widest first. There may be none.
std::vector<const ByteLoops*> byte_loop_versions();
// Returns the widest, or null.
const ByteLoops* byte_loops();

}  // namespace gpuivfpq
