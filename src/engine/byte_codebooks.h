// Chooses the codes of a single row from a copy of the codebooks at one byte a component. One row
// cannot share the reading of the codebooks with others, so their size sets its cost.
#pragma once

#include <cstdint>

#include "engine/codebooks.h"

namespace gpuivfpq {

class ByteCodebooks {
 public:
  // The copy lies in the caller's memory. pack() fills bytes() bytes, which must be zero
  // beforehand. There are none if the copy would not pay, or this processor cannot use it.
  static size_t bytes(const Shape& shape);
  static void pack(const QuantizerView& quantizer, std::byte* packed);
  // The copy must outlive this object. `packed` may be null.
  ByteCodebooks(const Shape& shape, const std::byte* packed)
      : shape_(shape), packed_(bytes(shape) > 0 ? packed : nullptr) {}

  // Works like `exact.encode` for one row, but a codeword may be only nearly the nearest. It uses
  // `exact` where the copy is too coarse.
  void encode(const float* residual, const Codebooks& exact, uint8_t* codes) const;

 private:
  Shape shape_;
  const std::byte* packed_;
};

}  // namespace gpuivfpq
