// Conversions between the bridge's C types and TensorFlow's.
#ifndef XLARUN_COMMON_H_
#define XLARUN_COMMON_H_

#include <exception>
#include <memory>
#include <string>

#include "bridge.h"
#include "tensorflow/c/tf_status_internal.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/lib/strings/proto_serialization.h"

namespace tf = tensorflow;

static_assert(sizeof(XrTensor) == sizeof(tf::Tensor) && alignof(XrTensor) == alignof(tf::Tensor));

#define XR_STANDS_FOR(Outer, Inner)                                                      \
  inline Inner* Unwrap(Outer* x) { return reinterpret_cast<Inner*>(x); }                 \
  inline const Inner* Unwrap(const Outer* x) { return reinterpret_cast<const Inner*>(x); } \
  inline Outer* Wrap(Inner* x) { return reinterpret_cast<Outer*>(x); }                   \
  inline const Outer* Wrap(const Inner* x) { return reinterpret_cast<const Outer*>(x); }

XR_STANDS_FOR(XrTensor, tf::Tensor)
XR_STANDS_FOR(XrVariable, tf::Var)
XR_STANDS_FOR(XrDone, tf::AsyncOpKernel::DoneCallback)
XR_STANDS_FOR(XrDevice, tf::Device)
XR_STANDS_FOR(XrRuntime, tf::FunctionLibraryRuntime)
XR_STANDS_FOR(XrResources, tf::ResourceMgr)
XR_STANDS_FOR(XrLibrary, tf::FunctionLibraryDefinition)
XR_STANDS_FOR(TF_OpKernelContext, tf::OpKernelContext)

inline std::string Text(XrBytes bytes) { return {reinterpret_cast<const char*>(bytes.data), bytes.size}; }

inline XrBytes Bytes(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline absl::Span<const int64_t> Dims(const size_t* dims, size_t rank) {
  return {reinterpret_cast<const int64_t*>(dims), rank};
}

inline std::shared_ptr<void> Adopt(XrOwned owned) { return {owned.object, owned.drop}; }

inline absl::Status Parse(XrBytes bytes, tf::protobuf::MessageLite* message) {
  if (message->ParseFromString(Text(bytes))) return absl::OkStatus();
  return absl::InvalidArgumentError("a message is malformed, or larger than 2 GB");
}

inline absl::Status Parse(XrBytes bytes, tf::Tensor* tensor) {
  tf::TensorProto proto;
  TF_RETURN_IF_ERROR(Parse(bytes, &proto));
  return tensor->FromProto(proto) ? absl::OkStatus() : absl::InvalidArgumentError("a constant is malformed");
}

inline void Emit(XrSink sink, const tf::protobuf::MessageLite& message) {
  std::string bytes;
  tf::SerializeToStringDeterministic(message, &bytes);
  sink.write(sink.to, Bytes(bytes));
}

// Stores the status that `work` returns, or one for the exception that it throws.
template <typename Work>
void Guarded(TF_Status* status, Work work) {
  try {
    status->status = work();
  } catch (const std::bad_alloc&) {
    status->status = absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    status->status = absl::InternalError(error.what());
  }
}

#endif  // XLARUN_COMMON_H_
