// Tensors, lists, variables and resources.
#include <sys/mman.h>

#include "absl/strings/match.h"
#include "common.h"
#include "tensorflow/c/tf_tensor_internal.h"
#include "tensorflow/core/common_runtime/device_mgr.h"
#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/variant_encode_decode.h"
#include "tensorflow/core/kernels/tensor_list.h"

namespace xlarun {

struct Resource : tf::ResourceBase {
  explicit Resource(std::shared_ptr<void> object) : object(std::move(object)) {}
  std::string DebugString() const override { return "xlarun"; }
  const std::shared_ptr<void> object;
};

struct Key : Resource {
  using Resource::Resource;
};

struct Compiler : Resource {
  using Resource::Resource;
};

const tf::ResourceHandle* HandleIn(const XrTensor* wrapped) {
  const tf::Tensor& tensor = *Unwrap(wrapped);
  if (tensor.dtype() != tf::DT_RESOURCE || tensor.NumElements() != 1) return nullptr;
  return static_cast<const tf::ResourceHandle*>(tensor.data());
}

// Whether a large allocation is sure to fail. With oneDNN, TensorFlow's allocator would first wait ten seconds
// for memory to be freed, even if told not to, while the call holds its variables' locks.
bool IsBeyondReach(int64_t elements, int64_t element_bytes) {
  constexpr int64_t kLarge = 16 << 20;
  int64_t bytes = 0;
  if (__builtin_mul_overflow(elements, element_bytes, &bytes)) return true;
  if (bytes < kLarge) return false;
  tsl::AllocatorStats pool = tf::cpu_allocator()->GetStats().value_or(tsl::AllocatorStats());
  if (bytes <= pool.peak_bytes_in_use - pool.bytes_in_use) return false;
  if (pool.bytes_limit.value_or(0) > 0 && bytes > *pool.bytes_limit - pool.bytes_in_use) return true;
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial == MAP_FAILED || munmap(trial, bytes) != 0;
}

// `TF_ManagedBuffer` has no accessors for these, but an explicit instantiation may name private members.
void* LenderOf(const TF_ManagedBuffer& buffer, void* release);

template <auto deallocator, auto argument>
struct ManagedBufferReader {
  friend void* LenderOf(const TF_ManagedBuffer& buffer, void* release) {
    return reinterpret_cast<void*>(buffer.*deallocator) == release ? buffer.*argument : nullptr;
  }
};

template struct ManagedBufferReader<&TF_ManagedBuffer::deallocator_, &TF_ManagedBuffer::deallocator_arg_>;

}  // namespace xlarun

struct XrWatch {
  tf::core::WeakPtr<tf::Var> variable;
};

bool xr_tensor_allocate(int dtype, const size_t* dims, size_t rank, XrTensor* out) {
  tf::TensorShape shape;
  if (!tf::TensorShape::BuildTensorShape(Dims(dims, rank), &shape).ok()) return false;
  if (xlarun::IsBeyondReach(shape.num_elements(), tf::DataTypeSize(static_cast<tf::DataType>(dtype)))) return false;
  tf::Tensor tensor(tf::cpu_allocator(), static_cast<tf::DataType>(dtype), shape);
  if (!tensor.IsInitialized()) return false;
  new (out) tf::Tensor(std::move(tensor));
  return true;
}

void xr_tensor_clone(const XrTensor* tensor, XrTensor* out) { new (out) tf::Tensor(*Unwrap(tensor)); }
void xr_tensor_drop(XrTensor* tensor) { Unwrap(tensor)->~Tensor(); }
int xr_tensor_dtype(const XrTensor* tensor) { return Unwrap(tensor)->dtype(); }
size_t xr_tensor_rank(const XrTensor* tensor) { return Unwrap(tensor)->dims(); }
size_t xr_tensor_dim(const XrTensor* tensor, size_t axis) { return Unwrap(tensor)->dim_size(axis); }
uint8_t* xr_tensor_data(const XrTensor* tensor) { return static_cast<uint8_t*>(Unwrap(tensor)->data()); }
bool xr_tensor_is_exclusive(const XrTensor* tensor) { return Unwrap(tensor)->RefCountIsOne(); }

bool xr_tensor_has_type(const XrTensor* wrapped, int dtype, const size_t* dims, size_t rank) {
  const tf::Tensor& tensor = *Unwrap(wrapped);
  if (tensor.dtype() != dtype || static_cast<size_t>(tensor.dims()) != rank) return false;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (static_cast<size_t>(tensor.dim_size(axis)) != dims[axis]) return false;
  }
  return true;
}

bool xr_tensor_owns_memory(const XrTensor* tensor) {
  tf::TensorBuffer* buffer = tf::DMAHelper::buffer(const_cast<tf::Tensor*>(Unwrap(tensor)));
  return buffer == nullptr || buffer->root_buffer()->OwnsMemory();
}

void* xr_tensor_lender(const XrTensor* tensor, void* release) {
  tf::TensorBuffer* buffer = tf::DMAHelper::buffer(const_cast<tf::Tensor*>(Unwrap(tensor)));
  auto* managed = buffer == nullptr ? nullptr : dynamic_cast<TF_ManagedBuffer*>(buffer->root_buffer());
  return managed == nullptr ? nullptr : xlarun::LenderOf(*managed, release);
}

const XrTensor* xr_list_elements(const XrTensor* wrapped, size_t* count, int* dtype) {
  const tf::Tensor& tensor = *Unwrap(wrapped);
  if (tensor.dtype() != tf::DT_VARIANT || tensor.dims() != 0) return nullptr;
  const auto* list = tensor.scalar<tf::Variant>()().get<tf::TensorList>();
  if (list == nullptr) return nullptr;
  *count = list->tensors().size();
  *dtype = list->element_dtype;
  return *count == 0 ? wrapped : Wrap(list->tensors().data());
}

void xr_list_new(int dtype, const size_t* dims, size_t rank, const XrTensor* elements, size_t count,
                 XrTensor* out) {
  tf::TensorList list;
  list.element_dtype = static_cast<tf::DataType>(dtype);
  if (count > 0) list.element_shape = tf::PartialTensorShape(Dims(dims, rank));
  list.tensors().assign(Unwrap(elements), Unwrap(elements) + count);
  (new (out) tf::Tensor(tf::DT_VARIANT, {}))->scalar<tf::Variant>()() = std::move(list);
}

XrVariable* xr_variable_lookup(XrRuntime* runtime, const XrTensor* tensor, bool* is_variable) {
  const tf::ResourceHandle* handle = xlarun::HandleIn(tensor);
  *is_variable = handle != nullptr && handle->hash_code() == tf::TypeIndex::Make<tf::Var>().hash_code() &&
                 absl::StrContains(handle->device(), "CPU:");
  if (!*is_variable) return nullptr;
  if (handle->IsRefCounting()) {
    handle->resource()->Ref();
    return Wrap(static_cast<tf::Var*>(handle->resource().get()));
  }
  tf::Device* device = nullptr;
  tf::Var* variable = nullptr;
  *is_variable = Unwrap(runtime)->device_mgr()->LookupDevice(handle->device(), &device).ok();
  if (!*is_variable) return nullptr;
  device->resource_manager()->Lookup(handle->container(), handle->name(), &variable).IgnoreError();
  return Wrap(variable);
}

void xr_variable_release(XrVariable* variable) { Unwrap(variable)->Unref(); }

void xr_variable_lock(XrVariable* variable, bool exclusive) {
  exclusive ? Unwrap(variable)->mu()->lock() : Unwrap(variable)->mu()->lock_shared();
}

void xr_variable_unlock(XrVariable* variable, bool exclusive) {
  exclusive ? Unwrap(variable)->mu()->unlock() : Unwrap(variable)->mu()->unlock_shared();
}

XrTensor* xr_variable_value(XrVariable* variable) {
  return Unwrap(variable)->is_initialized ? Wrap(Unwrap(variable)->tensor()) : nullptr;
}

bool xr_variable_copies_on_read(XrVariable* variable) { return Unwrap(variable)->copy_on_read_mode.load(); }

XrWatch* xr_watch_new(XrVariable* variable, XrOwned observer) {
  return new XrWatch{
      tf::core::WeakPtr<tf::Var>(Unwrap(variable), [held = Adopt(observer)]() mutable { held.reset(); })};
}

void xr_watch_drop(XrWatch* watch) { delete watch; }

void xr_key_new(XrDevice* device, XrOwned key, XrTensor* out) {
  (new (out) tf::Tensor(tf::DT_RESOURCE, {}))->scalar<tf::ResourceHandle>()() =
      tf::ResourceHandle::MakeRefCountingHandle(new xlarun::Key(Adopt(key)), Unwrap(device)->name(), {}, {});
}

void* xr_key_object(const XrTensor* tensor) {
  const tf::ResourceHandle* handle = xlarun::HandleIn(tensor);
  if (handle == nullptr || !handle->IsRefCounting()) return nullptr;
  auto key = handle->GetResource<xlarun::Key>();
  return key.ok() ? (*key)->object.get() : nullptr;
}

void xr_resources_compiler(XrResources* resources, XrOwned fresh, void* user,
                           void (*use)(void* user, void* compiler), TF_Status* status) {
  Guarded(status, [&, object = Adopt(fresh)] {
    tf::ResourceMgr& manager = *Unwrap(resources);
    xlarun::Compiler* compiler = nullptr;
    TF_RETURN_IF_ERROR(manager.LookupOrCreate<xlarun::Compiler>(
        manager.default_container(), "xlarun", &compiler, [&](xlarun::Compiler** created) {
          *created = new xlarun::Compiler(object);
          return absl::OkStatus();
        }));
    tf::core::ScopedUnref release(compiler);
    use(user, compiler->object.get());
    return absl::OkStatus();
  });
}
