// The stand-in proves something only if it refuses what a GPU would.
#include <cuda.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "jit/cuda/nvrtc.h"
#include "runtime/system/cuda_driver.h"
#include "tests/support.h"

namespace tiercel::cuda {
namespace {

using testing::HasSubstr;

class StandIn : public testing::Test {
 protected:
  static const Gpu& open() {
    const std::filesystem::path folder = STAND_IN_FOLDER;
    create_directories(folder);
    for (const char* name : {"libcuda.so.1", "libnvrtc.so.13"}) {
      if (!exists(folder / name)) std::filesystem::create_symlink(STAND_IN_LIBRARY, folder / name);
    }
    for (const char* name : {"TIERCEL_CUDA_LIBRARIES", "STAND_IN_FOLDER"}) setenv(name, folder.c_str(), 1);
    return Gpu::at({0});
  }

  // It gets `long long* out`, for 64 of them.
  KernelCall call_of(const std::string& body) {
    const std::string source =
        "extern \"C\" __global__ void __launch_bounds__(64) test(long long* out) {" + body + "}\n";
    function = gpu.load(cubin_of(source, gpu.architecture()).bytes, "test");
    return {function.get(), 1, 64, 0, {reinterpret_cast<int64_t>(memory.get())}};
  }

  std::array<int64_t, 64> result_of(const std::string& body) {
    std::array<int64_t, 64> out{};
    gpu.launch(call_of(body), nullptr);
    gpu.download(std::as_writable_bytes(std::span(out)), memory.get(), nullptr);
    return out;
  }

  const Gpu& gpu = open();
  std::shared_ptr<std::byte> memory = gpu.allocate(64 * sizeof(int64_t), nullptr);
  Function function;
};

TEST_F(StandIn, RefusesLaunchesThatTheDriverWould) {
  const KernelCall good = call_of("");
  int64_t on_host = 0;
  const std::vector<std::function<void(KernelCall&)>> faults = {
      [](KernelCall& call) { call.blocks = 0; }, [](KernelCall& call) { call.threads = 96; },
      [](KernelCall& call) { call.shared_bytes = 48 << 10; }, [&](KernelCall& call) { call.function = &on_host; },
      [&](KernelCall& call) { call.arguments = {reinterpret_cast<int64_t>(&on_host)}; }};
  for (const auto& spoil : faults) {
    KernelCall call = good;
    spoil(call);
    EXPECT_THAT(error_of([&] { gpu.launch(call, nullptr); }), HasSubstr("could not launch a kernel"));
    EXPECT_THAT(error_of([&] { gpu.chain({&call, 1}); }), HasSubstr("could not add to a graph"));
  }
  EXPECT_THAT(error_of([&] { gpu.launch(good, &on_host); }), HasSubstr("could not launch a kernel"));
  EXPECT_THAT(error_of([&] { gpu.copy(memory.get() + 8, memory.get(), 512, nullptr); }), HasSubstr("could not copy"));
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(StandIn, RefusesAWaitInsideACapture) {
  EXPECT_THAT(error_of([&] { gpu.capture([&](Stream stream) { gpu.wait(stream); }); }), HasSubstr("could not finish"));
  gpu.wait_until_idle();
}

TEST_F(StandIn, DoesNoWorkUntilItIsWaitedFor) {
  ASSERT_EQ(result_of("out[threadIdx.x] = 1;")[0], 1);
  gpu.launch(call_of("out[threadIdx.x] = 2;"), nullptr);
  EXPECT_EQ(memory.get()[0], std::byte{1});
  gpu.wait(nullptr);
  EXPECT_EQ(memory.get()[0], std::byte{2});
}

TEST_F(StandIn, ShufflesWithinAWarpAndShowsAMissingBarrier) {
  const auto shuffled = result_of("__syncwarp(); out[threadIdx.x] = __shfl_down_sync(~0u, (int)threadIdx.x, 3, 8);");
  EXPECT_THAT(std::span(shuffled).subspan(32, 8), testing::ElementsAre(35, 36, 37, 38, 39, 37, 38, 39));
  const auto sum_across = [&](const std::string& barrier) {
    const auto out = result_of("__shared__ int ones[64]; ones[threadIdx.x] = 1;" + barrier +
                               "(); out[threadIdx.x] = ones[63 - threadIdx.x];");
    return std::ranges::count(out, 1);
  };
  EXPECT_EQ(sum_across("__syncthreads"), 64);
  EXPECT_EQ(sum_across("__syncwarp"), 32);
}

TEST_F(StandIn, DiesWhereAGpuWouldHangOrFault) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(result_of("if (threadIdx.x < 40) __syncthreads();"), "threads wait at different places");
  EXPECT_DEATH(result_of("out[0] = ((Pack<long long, 2>*)(out + 1))->lane[0];"), "");
}

}  // namespace
}  // namespace tiercel::cuda
