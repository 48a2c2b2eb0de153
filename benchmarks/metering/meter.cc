// A PJRT plugin that passes every call on to the one at PLUGIN_PATH, and counts the calls and their time.
// It is for one calling thread.
#include <dlfcn.h>

#include <chrono>
#include <cstddef>
#include <utility>

#include "xla/pjrt/c/pjrt_c_api.h"

extern "C" {
long calls, nanoseconds, uploads, downloads;
}

namespace {

using Function = void* (*)(void*);
constexpr size_t kFirst = offsetof(PJRT_Api, PJRT_Error_Destroy);
constexpr size_t kCount = (sizeof(PJRT_Api) - kFirst) / sizeof(Function);

const PJRT_Api* inner;
PJRT_Api outer;

Function& Slot(const PJRT_Api* api, size_t index) { return ((Function*)((char*)api + kFirst))[index]; }

template <size_t index>
void* Forward(void* arguments) {
  constexpr size_t offset = kFirst + index * sizeof(Function);
  uploads += offset == offsetof(PJRT_Api, PJRT_Client_BufferFromHostBuffer);
  downloads += offset == offsetof(PJRT_Api, PJRT_Buffer_ToHostBuffer) ||
               offset == offsetof(PJRT_Api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer);
  ++calls;
  auto start = std::chrono::steady_clock::now();
  void* error = Slot(inner, index)(arguments);
  nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return error;
}

template <size_t... indices>
void Fill(std::index_sequence<indices...>) {
  auto has = [](size_t index) { return kFirst + index * sizeof(Function) < inner->struct_size && Slot(inner, index); };
  ((Slot(&outer, indices) = has(indices) ? Forward<indices> : nullptr), ...);
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  inner = ((const PJRT_Api* (*)())dlsym(dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL), "GetPjrtApi"))();
  outer = {sizeof outer, inner->extension_start, inner->pjrt_api_version};
  Fill(std::make_index_sequence<kCount>());
  return &outer;
}
