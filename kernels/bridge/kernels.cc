// TensorFlow's CPU kernels and shape functions, one node at a time.
#include "common.h"
#include "tensorflow/core/framework/allocation_description.pb.h"
#include "tensorflow/core/framework/device_factory.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/public/session_options.h"
#include "tensorflow/core/public/version.h"
#include "tsl/platform/denormal.h"

XR_STANDS_FOR(XrKernel, tf::OpKernel)

namespace {

// It shares the process's intra-op threads, and outlives every runtime.
tf::Device* HostDevice() {
  static tf::Device* const device =
      tf::DeviceFactory::NewDevice("CPU", tf::SessionOptions(), "/job:localhost/replica:0/task:0").release();
  return device;
}

// A kernel never reuses memory that it does not own for an output.
struct BorrowedBuffer : tf::TensorBuffer {
  explicit BorrowedBuffer(XrBytes bytes) : TensorBuffer(const_cast<uint8_t*>(bytes.data)), bytes(bytes.size) {}
  size_t size() const override { return bytes; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tf::AllocationDescription*) const override {}
  bool OwnsMemory() const override { return false; }
  const size_t bytes;
};

tf::Tensor Borrow(const XrView& view) {
  auto dtype = static_cast<tf::DataType>(view.dtype);
  tf::TensorShape shape(Dims(view.dims, view.rank));
  tf::Tensor borrowed(dtype, shape, tf::core::RefCountPtr<tf::TensorBuffer>(new BorrowedBuffer(view.bytes)));
  if (borrowed.IsAligned()) return borrowed;
  tf::Tensor aligned(dtype, shape);
  if (!aligned.IsInitialized()) throw std::bad_alloc();
  std::copy_n(view.bytes.data, view.bytes.size, static_cast<uint8_t*>(aligned.data()));
  return aligned;
}

absl::StatusOr<std::vector<tf::Tensor>> Run(tf::OpKernel* kernel, std::vector<tf::Tensor>& inputs) {
  std::vector<tf::TensorValue> values;
  for (tf::Tensor& input : inputs) values.emplace_back(&input);
  std::vector<tf::AllocatorAttributes> attributes(kernel->num_outputs());
  std::function<void(std::function<void()>)> run_now = [](std::function<void()> work) { work(); };
  tf::OpKernelContext::Params params;
  params.device = HostDevice();
  params.resource_manager = HostDevice()->resource_manager();
  params.runner = &run_now;
  params.op_kernel = kernel;
  params.inputs = values;
  params.output_attr_array = attributes.data();
  tf::OpKernelContext context(&params);
  tsl::port::ScopedFlushDenormal flush;
  kernel->Compute(&context);
  TF_RETURN_IF_ERROR(context.status());
  std::vector<tf::Tensor> outputs;
  for (int i = 0; i < kernel->num_outputs(); ++i) {
    if (context.mutable_output(i) == nullptr) return absl::UnimplementedError("its kernel leaves an output unset");
    outputs.push_back(*context.mutable_output(i));
  }
  return outputs;
}

}  // namespace

XrKernel* xr_kernel_new(XrBytes node, TF_Status* status) {
  std::unique_ptr<tf::OpKernel> kernel;
  Guarded(status, [&]() -> absl::Status {
    tf::NodeDef definition;
    TF_RETURN_IF_ERROR(Parse(node, &definition));
    absl::Status created;
    kernel = tf::CreateOpKernel(tf::DEVICE_CPU, HostDevice(), tf::cpu_allocator(), definition, TF_GRAPH_DEF_VERSION,
                                &created);
    TF_RETURN_IF_ERROR(created);
    return kernel->AsAsync() == nullptr ? created : absl::UnimplementedError("its kernel is asynchronous");
  });
  return status->status.ok() ? Wrap(kernel.release()) : nullptr;
}

void xr_kernel_drop(XrKernel* kernel) { delete Unwrap(kernel); }

void xr_kernel_evaluate(XrKernel* kernel, const XrBytes* inputs, size_t count, XrSink sink, TF_Status* status) {
  Guarded(status, [&]() -> absl::Status {
    std::vector<tf::Tensor> tensors(count);
    for (size_t i = 0; i < count; ++i) TF_RETURN_IF_ERROR(Parse(inputs[i], &tensors[i]));
    TF_ASSIGN_OR_RETURN(auto outputs, Run(Unwrap(kernel), tensors));
    for (const tf::Tensor& output : outputs) {
      tf::TensorProto proto;
      output.dtype() == tf::DT_STRING ? output.AsProtoField(&proto) : output.AsProtoTensorContent(&proto);
      Emit(sink, proto);
    }
    return absl::OkStatus();
  });
}

void xr_kernel_compute(XrKernel* kernel, const XrView* inputs, const XrView* outputs, TF_Status* status) {
  Guarded(status, [&]() -> absl::Status {
    std::vector<tf::Tensor> tensors;
    for (int i = 0; i < Unwrap(kernel)->num_inputs(); ++i) tensors.push_back(Borrow(inputs[i]));
    TF_ASSIGN_OR_RETURN(auto results, Run(Unwrap(kernel), tensors));
    for (size_t i = 0; i < results.size(); ++i) {
      // A factor that was not asked for is empty by its shape function, and a scalar from its kernel.
      if (outputs[i].bytes.size == 0) continue;
      if (results[i].TotalBytes() != outputs[i].bytes.size) {
        return absl::InternalError(Unwrap(kernel)->type_string() + " disagrees with its own shape function");
      }
      std::memcpy(const_cast<uint8_t*>(outputs[i].bytes.data), results[i].data(), outputs[i].bytes.size);
    }
    return absl::OkStatus();
  });
}

void xr_output_shapes(XrBytes node, const XrXlaInput* inputs, size_t count, XrSink sink, TF_Status* status) {
  Guarded(status, [&]() -> absl::Status {
    tf::NodeDef definition;
    const tf::OpRegistrationData* op = nullptr;
    TF_RETURN_IF_ERROR(Parse(node, &definition));
    TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUp(definition.op(), &op));
    if (!op->shape_inference_fn) return absl::UnimplementedError("it has no shape function");
    std::vector<tf::PartialTensorShape> shapes;
    std::vector<tf::Tensor> values(count);
    std::vector<const tf::Tensor*> constants(count);
    for (size_t i = 0; i < count; ++i) {
      shapes.emplace_back(Dims(inputs[i].dims, inputs[i].rank));
      if (inputs[i].constant.size == 0) continue;
      TF_RETURN_IF_ERROR(Parse(inputs[i].constant, &values[i]));
      constants[i] = &values[i];
    }
    tf::shape_inference::InferenceContext context(TF_GRAPH_DEF_VERSION, definition, op->op_def, shapes, constants, {},
                                                  {});
    TF_RETURN_IF_ERROR(context.construction_status());
    TF_RETURN_IF_ERROR(context.Run(op->shape_inference_fn));
    for (int i = 0; i < context.num_outputs(); ++i) {
      tf::TensorShapeProto shape;
      context.ShapeHandleToProto(context.output(i), &shape);
      Emit(sink, shape);
    }
    return absl::OkStatus();
  });
}
