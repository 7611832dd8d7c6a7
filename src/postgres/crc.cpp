#include "postgres/crc.h"

#include "postgres/server.h"

extern "C" {
#include <port/pg_crc32c.h>
}

namespace gpuivfpq::pg {

uint32_t crc(std::span<const std::byte> bytes) {
  pg_crc32c sum = 0;
  INIT_CRC32C(sum);
  COMP_CRC32C(sum, bytes.data(), bytes.size());
  FIN_CRC32C(sum);
  return sum;
}

}  // namespace gpuivfpq::pg
