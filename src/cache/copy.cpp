#include "cache/copy.h"

#include <algorithm>
#include <utility>

namespace gpuivfpq {
namespace {

constexpr std::chrono::seconds kClaim(1);

}  // namespace

Copy::Copy(Engine& engine, uint64_t id, const IndexKey& key, const IndexFacts& facts)
    : engine_(engine),
      id_(id),
      key_(key),
      facts_(facts),
      quantizer_(std::make_shared<Quantizer>(facts.shape)),
      clocks_(facts.stripes),
      versions_(facts.shape.lists) {}

void Copy::add_quantizer(uint64_t offset, std::span<const std::byte> bytes) {
  if (!quantizer_ || offset > quantizer_bytes_) return;
  std::copy(bytes.begin(), bytes.end(), quantizer_->bytes().data() + offset);
  quantizer_bytes_ = std::max(quantizer_bytes_, offset + bytes.size());
  if (quantizer_bytes_ == quantizer_->size_bytes()) {
    resident_ = engine_.resident(std::exchange(quantizer_, nullptr));
  }
}

void Copy::apply(const Change& change, std::span<const std::byte> bytes) {
  if (change.kind == Change::Kind::kQuantizer) {
    add_quantizer(change.value, bytes);
  } else if (!resident_) {
    return;
  } else if (change.kind == Change::Kind::kClock) {
    Clock& clock = clocks_[change.target];
    if (clock == 0 && change.value > 0) ++loaded_stripes_;
    clock = std::max(clock, change.value);
  } else {
    auto& versions = versions_[change.target];
    const size_t run = change.first / facts_.layout.capacity();
    if (run >= versions.size()) versions.resize(run + 1);
    if (change.value <= versions[run]) return;
    resident_->put(change.target, {facts_.layout, bytes.data(), change.first, change.count});
    versions[run] = change.value;
  }
}

bool Copy::covers(std::span<const Clock> needed) const {
  return !loading() && std::equal(needed.begin(), needed.end(), clocks_.begin(), clocks_.end(),
                                  std::less_equal<>());
}

bool Copy::claim(int32_t client) {
  if (client != loader_ && now() < claimed_until_) return false;
  loader_ = client;
  claimed_until_ = now() + kClaim;
  return true;
}

Reply Copy::describe(Outcome outcome) const {
  Reply reply;
  reply.outcome = outcome;
  reply.copy = id_;
  reply.quantizer_bytes = quantizer_bytes_;
  reply.progress = static_cast<float>(loaded_stripes_) / static_cast<float>(clocks_.size());
  reply.bytes = resident_ ? resident_->bytes() : 0;
  return reply;
}

size_t Copy::bytes() const {
  const size_t held = resident_ ? resident_->bytes() : 0;
  return loading() ? std::max(held, engine_.resident_bytes(facts_.shape, facts_.slots)) : held;
}

}  // namespace gpuivfpq
