// What autograd asks of a device in C++, where a torch built for the CPU has no answer for `cuda`.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

// Every operator has finished when it returns, so there is nothing to order or to wait for.
struct OneStream : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  Stream getStream(Device on) const noexcept override { return Stream(Stream::DEFAULT, on); }
  Stream exchangeStream(Stream next) const noexcept override { return next; }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  DeviceIndex deviceCount() const noexcept override { return 2; }
};
C10_REGISTER_GUARD_IMPL(CUDA, OneStream);

// torch looks the class up by this name.
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
