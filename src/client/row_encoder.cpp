#include "client/row_encoder.h"

#include <algorithm>

#include "client/gpu_request.h"
#include "client/quantizer_cache.h"
#include "postgres/settings.h"

namespace gpuivfpq {

Encoding encode_row(const IndexFile& file, Model& model, std::span<const float> row,
                    uint8_t* codes) {
  Host& host = host_for(file);
  if (settings().device() != DeviceChoice::kCpu && model.may_be_resident() && host.running()) {
    Request request;
    request.operation = Operation::kEncode;
    request.key = model.key();
    const EngineQuery query{row.data()};
    CacheSync sync(host, file, request, {}, {&query, 1});
    const std::optional<Reply> reply = sync.ask();
    if (reply && reply->outcome == Outcome::kDone) {
      std::ranges::copy(sync.payload().array<uint8_t>(file.meta().shape.code_bytes()), codes);
      release_private_quantizer(file);
      return reply->encoding;
    }
    model.note_absent();
  }
  Encoding encoding{};
  with_cpu_quantizer(
      file, [&](const CpuQuantizer& quantizer) { encoding = quantizer.encode(row.data(), codes); });
  return encoding;
}

}  // namespace gpuivfpq
