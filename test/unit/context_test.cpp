// What the engine leaves on the card, as another CUDA library of the same process sees it.
#include <dlfcn.h>

#include <array>

#include "support.h"

namespace gpuivfpq::test {
namespace {

class GpuContext : public testing::Test {
 protected:
  void SetUp() override {
    if (Card::engine() != nullptr) driver_ = dlopen("libcuda.so.1", RTLD_LAZY);
    Card::release();
  }

  // These tests are also built without CUDA's headers. The result is 0 for success.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name))(arguments...);
  }

  bool active() const {
    unsigned flags = 0;
    int state = 0;
    EXPECT_EQ(call("cuDevicePrimaryCtxGetState", 0, &flags, &state), 0);
    return state != 0;
  }

  // As a build does, with cuBLAS.
  void use_engine() const {
    const std::array<float, 4> vector{1, 2, 3, 4};
    float product = 0;
    Card::engine()->multiply(Points::packed(vector.data(), 1, 4), vector.data(), 1, &product);
    EXPECT_NE(product, 0);
    EXPECT_TRUE(active());
    Card::release();
  }

 private:
  void* driver_ = nullptr;
};

TEST_F(GpuContext, EndsWithEachEngineThatStartedIt) {
  for (int round = 0; round < 2; ++round) {
    use_engine();
    EXPECT_FALSE(active());
  }
}

TEST_F(GpuContext, KeepsTheMemoryOfALibraryThatStartedIt) {
  constexpr uint32_t kMark = 0xC0FFEE;
  void* context = nullptr;
  uint64_t address = 0;
  ASSERT_EQ(call("cuDevicePrimaryCtxRetain", &context, 0), 0);
  ASSERT_EQ(call("cuCtxSetCurrent", context), 0);
  ASSERT_EQ(call("cuMemAlloc_v2", &address, sizeof kMark), 0);
  ASSERT_EQ(call("cuMemsetD32_v2", address, kMark, size_t{1}), 0);

  use_engine();

  uint32_t found = 0;
  EXPECT_EQ(call("cuMemcpyDtoH_v2", &found, address, sizeof found), 0);
  EXPECT_EQ(found, kMark);
  EXPECT_EQ(call("cuMemFree_v2", address), 0);
  EXPECT_EQ(call("cuDevicePrimaryCtxRelease_v2", 0), 0);
}

}  // namespace
}  // namespace gpuivfpq::test
