// What xlarun needs of TensorFlow that its C API lacks. No function here throws.
#ifndef XLARUN_BRIDGE_H_
#define XLARUN_BRIDGE_H_

#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_status.h"

extern "C" {

// A tensorflow::Tensor. It may be moved bytewise.
struct XrTensor {
  uint64_t words[4];
};
struct XrVariable;   // tensorflow::Var
struct XrWatch;      // A weak reference to a variable.
struct XrDevice;     // tensorflow::Device
struct XrRuntime;    // tensorflow::FunctionLibraryRuntime
struct XrResources;  // tensorflow::ResourceMgr
struct XrLibrary;    // tensorflow::FunctionLibraryDefinition
struct XrDone;       // The callback that ends an asynchronous kernel.
struct XrKernel;     // tensorflow::OpKernel
struct XrExecutor;   // A function that TensorFlow's executor has instantiated.

struct XrBytes {
  const uint8_t* data;
  size_t size;
};

// Receives byte strings, each valid only during its call of `write`.
struct XrSink {
  void* to;
  void (*write)(void* to, XrBytes bytes);
};

// A Rust object whose ownership passes to the bridge.
struct XrOwned {
  void* object;
  void (*drop)(void* object);
};

// Tensors. A function that fills `out` initialises it only if it succeeds.
bool xr_tensor_allocate(int dtype, const size_t* dims, size_t rank, XrTensor* out);
void xr_tensor_clone(const XrTensor* tensor, XrTensor* out);
void xr_tensor_drop(XrTensor* tensor);
int xr_tensor_dtype(const XrTensor* tensor);
size_t xr_tensor_rank(const XrTensor* tensor);
size_t xr_tensor_dim(const XrTensor* tensor, size_t axis);
bool xr_tensor_has_type(const XrTensor* tensor, int dtype, const size_t* dims, size_t rank);
uint8_t* xr_tensor_data(const XrTensor* tensor);
bool xr_tensor_owns_memory(const XrTensor* tensor);
// If the memory was lent through the C API and `release` gives it back, the argument for that. Otherwise null.
void* xr_tensor_lender(const XrTensor* tensor, void* release);
bool xr_tensor_is_exclusive(const XrTensor* tensor);

// TensorLists. The elements are null if the tensor is no list. Unset ones are empty.
const XrTensor* xr_list_elements(const XrTensor* tensor, size_t* count, int* dtype);
void xr_list_new(int dtype, const size_t* dims, size_t rank, const XrTensor* elements, size_t count,
                 XrTensor* out);

// Variables. The lookup gives a new reference, or null and whether the handle is that of a variable
// in this process's own memory.
XrVariable* xr_variable_lookup(XrRuntime* runtime, const XrTensor* handle, bool* is_variable);
void xr_variable_release(XrVariable* variable);
void xr_variable_lock(XrVariable* variable, bool exclusive);
void xr_variable_unlock(XrVariable* variable, bool exclusive);
XrTensor* xr_variable_value(XrVariable* variable);  // Null if uninitialised.
bool xr_variable_copies_on_read(XrVariable* variable);
// Drops `observer` when the variable is destroyed or the watch is, whichever comes first.
XrWatch* xr_watch_new(XrVariable* variable, XrOwned observer);
void xr_watch_drop(XrWatch* watch);

// Keys, and the compiler that a resource manager keeps.
void xr_key_new(XrDevice* device, XrOwned key, XrTensor* out);
void* xr_key_object(const XrTensor* handle);  // Null if the handle is not a key.
// Shows `use` the manager's compiler, which is `fresh` if it had none.
void xr_resources_compiler(XrResources* resources, XrOwned fresh, void* user,
                           void (*use)(void* user, void* compiler), TF_Status* status);

// Lets an op take resources from several devices, as a function call can.
void xr_exempt_from_colocation(const char* op);

// Op contexts.
const XrTensor* xr_context_input(TF_OpKernelContext* context, int index);
void xr_context_set_output(TF_OpKernelContext* context, int index, const XrTensor* tensor);
// In TensorFlow 2.20, the C API's callback does not outlive the kernel's call. The result does.
XrDone* xr_done_take(TF_AsyncOpKernelDoneCallback* done);
void xr_done_run(XrDone* done);  // And deletes it.
XrRuntime* xr_context_runtime(TF_OpKernelContext* context);
bool xr_context_is_cancelled(TF_OpKernelContext* context);
XrDevice* xr_runtime_device(XrRuntime* runtime);
XrResources* xr_device_resources(XrDevice* device);
int xr_device_threads(XrDevice* device);

// Definitions, as serialised messages. A sink gets nothing if there is none.
void xr_op_def(XrBytes name, XrSink sink);
XrLibrary* xr_library_new(XrRuntime* runtime, XrBytes function, TF_Status* status);
void xr_library_drop(XrLibrary* library);
void xr_library_function(const XrLibrary* library, XrBytes name, XrSink sink);
void xr_library_source_line(const XrLibrary* library, XrBytes function, XrBytes node, XrSink sink);

// The CPU kernel of a NodeDef. It evaluates TensorProtos, giving the sink one for each output, or computes
// from a view of each input into a view of each output.
struct XrView {
  int dtype;
  const size_t* dims;
  size_t rank;
  XrBytes bytes;
};
XrKernel* xr_kernel_new(XrBytes node, TF_Status* status);
void xr_kernel_drop(XrKernel* kernel);
void xr_kernel_evaluate(XrKernel* kernel, const XrBytes* inputs, size_t count, XrSink sink, TF_Status* status);
void xr_kernel_compute(XrKernel* kernel, const XrView* inputs, const XrView* outputs, TF_Status* status);

// Instantiates `function` from `library` and the FunctionDefLibrary `extra`, for the context's inputs.
XrExecutor* xr_executor_new(TF_OpKernelContext* context, const XrLibrary* library, XrBytes extra,
                            XrBytes function, bool optimize, TF_Status* status);
void xr_executor_drop(XrExecutor* executor);
bool xr_executor_belongs_to(const XrExecutor* executor, XrRuntime* runtime);
// Runs on the context's first `count` inputs, sets its outputs or its status, then drops `done`.
void xr_executor_run(const XrExecutor* executor, TF_OpKernelContext* context, int count, XrOwned done);

// Lowering of one NodeDef by XlaCompiler.
struct XrXlaInput {
  int dtype;
  const size_t* dims;
  size_t rank;
  XrBytes constant;  // A TensorProto, or empty.
  bool is_variable;
  bool must_be_constant;  // Set by xr_xla_describe.
  int parameter;          // Set by xr_xla_lower: the module's parameter, or -1.
  int update;             // Set by xr_xla_lower: the variable's place among the updates, or -1.
};
// Gives the sink the TensorShapeProto of each output, as far as the op's shape function knows it.
void xr_output_shapes(XrBytes node, const XrXlaInput* inputs, size_t count, XrSink sink, TF_Status* status);
// Whether XlaCompiler has a kernel for the node.
bool xr_xla_describe(XrBytes node, XrXlaInput* inputs, size_t count);
// Gives the sink an HloModuleProto that returns the outputs, then the updates.
void xr_xla_lower(const XrLibrary* library, XrBytes node, XrXlaInput* inputs, size_t count, XrSink sink,
                  TF_Status* status);
// Writes the text of an HloModuleProto.
void xr_hlo_text(XrBytes module, XrSink sink, TF_Status* status);

// Eager execution. `context` is a TFE_Context and `handle` a TFE_TensorHandle.
XrRuntime* xr_eager_runtime(void* context);
bool xr_eager_is_async(void* context);
const XrTensor* xr_eager_tensor(void* handle);  // Null unless it is on the host CPU.
void* xr_eager_handle(void* context, const XrTensor* tensor);

// Shows a span in TensorFlow's profiler. The id is zero when nothing is recorded.
int64_t xr_trace_begin(XrBytes activity, XrBytes function);
void xr_trace_end(int64_t id);

// Calls that would run on XLA. `create` takes the function's name and returns a kernel. `compute` takes
// over `done`, or else returns false and leaves the call to XLA.
struct XrInterceptor {
  bool (*is_on)();
  void* (*create)(XrBytes function);
  bool (*compute)(void* kernel, TF_OpKernelContext* context, XrDone* done);
  void (*drop)(void* kernel);
};
void xr_intercept_calls(XrInterceptor interceptor);
}

#endif  // XLARUN_BRIDGE_H_
