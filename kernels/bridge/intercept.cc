// The hook on calls that would run on XLA.
#include "absl/base/call_once.h"
#include "common.h"
#include "tensorflow/compiler/jit/xla_kernel_creator.h"
#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/common_runtime/function.h"
#include "tensorflow/core/framework/node_properties.h"

namespace {

using NodePointer = std::shared_ptr<const tf::NodeProperties>;

// tf.xla.experimental.compile becomes this op, which has a registered kernel. Other calls get theirs from
// XlaKernelCreator.
bool IsLaunch(const NodePointer& node) { return node->node_def.op() == "XlaLaunch"; }

// Runs on the interceptor while that is on, and otherwise on the kernel that TensorFlow would have made.
class InterceptedCall : public tf::AsyncOpKernel {
 public:
  InterceptedCall(tf::OpKernelConstruction* construction, NodePointer node, XrInterceptor interceptor,
                  const std::string& function)
      : AsyncOpKernel(construction),
        node_(std::move(node)),
        interceptor_(interceptor),
        ours_(interceptor.create(Bytes(function)), interceptor.drop) {}

  // Fails for a function that XLA cannot compile, so it is put off while the interceptor is on.
  absl::Status MakeXlaKernel(tf::FunctionLibraryRuntime* runtime) {
    absl::call_once(once_, [&] {
      if (IsLaunch(node_)) {
        tf::OpKernel* kernel = nullptr;
        made_ = tf::CreateNonCachedKernel(runtime->device(), runtime, node_, runtime->graph_def_version(), &kernel);
        xla_.reset(kernel);
      } else {
        made_ = tf::XlaKernelCreator().CreateKernel(runtime, node_, &xla_);
      }
    });
    return made_;
  }

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    auto* kept = new DoneCallback(std::move(done));
    if (interceptor_.compute(ours_.get(), Wrap(context), Wrap(kept))) return;
    done = std::move(*std::unique_ptr<DoneCallback>(kept));
    OP_REQUIRES_OK_ASYNC(context, MakeXlaKernel(context->function_library()), done);
    OP_REQUIRES_ASYNC(context, xla_->AsAsync(), absl::InternalError("XLA's kernel is not asynchronous"), done);
    xla_->AsAsync()->ComputeAsync(context, std::move(done));
  }

 private:
  const NodePointer node_;
  const XrInterceptor interceptor_;
  const std::shared_ptr<void> ours_;
  absl::once_flag once_;
  absl::Status made_;
  std::unique_ptr<tf::OpKernel> xla_;
};

class InterceptingCreator : public tf::XlaKernelCreator {
 public:
  explicit InterceptingCreator(XrInterceptor interceptor) : interceptor_(interceptor) {}

  bool CanCreateKernel(const tf::FunctionLibraryRuntime& runtime, const NodePointer& node) const override {
    if (IsLaunch(node)) return runtime.device()->device_type() == tf::DEVICE_CPU;
    return XlaKernelCreator::CanCreateKernel(runtime, node);
  }

  absl::Status CreateKernel(tf::FunctionLibraryRuntime* runtime, const NodePointer& node,
                            std::unique_ptr<tf::OpKernel>* created) const override {
    tf::Device* device = runtime->device();
    if (device->device_type() != tf::DEVICE_CPU) return XlaKernelCreator::CreateKernel(runtime, node, created);
    tf::NameAttrList function;
    TF_RETURN_IF_ERROR(IsLaunch(node) ? tf::GetNodeAttr(node->node_def, "function", &function)
                                      : tf::NameAndAttrsFromFunctionCall(node->node_def, &function));

    tf::MemoryTypeVector inputs(node->input_types.size(), tf::HOST_MEMORY);
    tf::MemoryTypeVector outputs(node->output_types.size(), tf::HOST_MEMORY);
    absl::Status status;
    tf::OpKernelConstruction construction(tf::DEVICE_CPU, device, device->GetAllocator({}), runtime,
                                          device->resource_manager(), node, inputs, outputs,
                                          runtime->graph_def_version(), &status);
    auto call = std::make_unique<InterceptedCall>(&construction, node, interceptor_, function.name());
    TF_RETURN_IF_ERROR(status);
    if (!interceptor_.is_on()) TF_RETURN_IF_ERROR(call->MakeXlaKernel(runtime));
    *created = std::move(call);
    return absl::OkStatus();
  }

 private:
  const XrInterceptor interceptor_;
};

}  // namespace

void xr_intercept_calls(XrInterceptor interceptor) {
  tf::RegisterDefaultCustomKernelCreator(new InterceptingCreator(interceptor));
}
