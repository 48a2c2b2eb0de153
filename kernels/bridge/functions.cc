// Op contexts, function libraries and TensorFlow's executor.
#include "absl/algorithm/container.h"
#include "absl/strings/strip.h"
#include "common.h"
#include "tensorflow/core/common_runtime/input_colocation_exemption_registry.h"
#include "tensorflow/core/grappler/optimizers/meta_optimizer.h"
#include "tsl/profiler/lib/traceme.h"

struct XrExecutor {
  explicit XrExecutor(tf::FunctionLibraryRuntime* runtime, const tf::FunctionLibraryDefinition& library)
      : runtime(runtime), library(library) {}
  tf::core::WeakPtr<tf::FunctionLibraryRuntime> runtime;
  tf::FunctionLibraryDefinition library;
  tf::FunctionLibraryRuntime::Handle handle = tf::kInvalidHandle;
};

void xr_exempt_from_colocation(const char* op) { tf::InputColocationExemptionRegistry::Global()->Register(op); }

const XrTensor* xr_context_input(TF_OpKernelContext* context, int index) {
  return Wrap(&Unwrap(context)->input(index));
}

void xr_context_set_output(TF_OpKernelContext* context, int index, const XrTensor* tensor) {
  Unwrap(context)->set_output(index, *Unwrap(tensor));
}

bool xr_context_is_cancelled(TF_OpKernelContext* context) {
  tf::CancellationManager* manager = Unwrap(context)->cancellation_manager();
  return manager != nullptr && manager->IsCancelled();
}

XrDone* xr_done_take(TF_AsyncOpKernelDoneCallback* done) {
  auto& given = *reinterpret_cast<tf::AsyncOpKernel::DoneCallback*>(done);
  auto* taken = new tf::AsyncOpKernel::DoneCallback(std::exchange(given, [] {}));
  // Frees what is left, in the versions where that is on the heap.
  TF_RunAsyncOpKernelDoneCallback(done);
  return Wrap(taken);
}

void xr_done_run(XrDone* done) { (*std::unique_ptr<tf::AsyncOpKernel::DoneCallback>(Unwrap(done)))(); }

XrRuntime* xr_context_runtime(TF_OpKernelContext* context) { return Wrap(Unwrap(context)->function_library()); }
XrDevice* xr_runtime_device(XrRuntime* runtime) { return Wrap(Unwrap(runtime)->device()); }
XrResources* xr_device_resources(XrDevice* device) { return Wrap(Unwrap(device)->resource_manager()); }
int xr_device_threads(XrDevice* device) { return Unwrap(device)->tensorflow_cpu_worker_threads()->num_threads; }

void xr_op_def(XrBytes name, XrSink sink) {
  const tf::OpDef* definition = nullptr;
  if (tf::OpRegistry::Global()->LookUpOpDef(Text(name), &definition).ok()) Emit(sink, *definition);
}

XrLibrary* xr_library_new(XrRuntime* runtime, XrBytes function, TF_Status* status) {
  std::unique_ptr<tf::FunctionLibraryDefinition> library;
  Guarded(status, [&]() -> absl::Status {
    const tf::FunctionLibraryDefinition& all = *Unwrap(runtime)->GetFunctionLibraryDefinition();
    auto record = all.FindRecord(Text(function));
    if (record == nullptr) return absl::NotFoundError("there is no function named " + Text(function));
    library = std::make_unique<tf::FunctionLibraryDefinition>(all.ReachableDefinitions(record->fdef()));
    library->set_default_registry(tf::OpRegistry::Global());
    return library->CopyFunctionDefFrom(Text(function), all);
  });
  return status->status.ok() ? Wrap(library.release()) : nullptr;
}

void xr_library_drop(XrLibrary* library) { delete Unwrap(library); }

void xr_library_function(const XrLibrary* library, XrBytes name, XrSink sink) {
  if (const tf::FunctionDef* definition = Unwrap(library)->Find(Text(name))) Emit(sink, *definition);
}

void xr_library_source_line(const XrLibrary* library, XrBytes function, XrBytes node, XrSink sink) {
  const tf::StackTracesMap* traces = Unwrap(library)->GetStackTraces(Text(function));
  if (traces == nullptr) return;
  auto found = traces->find(Text(node));
  if (found == traces->end() || found->second == nullptr) return;
  for (const tf::StackFrame& frame : found->second->GetUserFrames(-1)) {
    sink.write(sink.to, Bytes(absl::StrCat(frame.file_name, ":", frame.line_number)));
  }
}

// Loops and branches that are traced for compiling stay single ops, and such an op cannot be placed if its
// resources are on several devices. This has the executor take them apart, as it does in a plain tf.function.
static absl::Status LowerControlFlow(tf::FunctionLibraryDefinition* library) {
  for (const std::string& name : library->ListFunctionNames()) {
    tf::FunctionDef function = *library->Find(name);
    bool is_changed = false;
    for (tf::NodeDef& node : *function.mutable_node_def()) {
      absl::string_view op = absl::StripPrefix(node.op(), "Stateless");
      if (op != "While" && op != "If" && op != "Case") continue;
      (*node.mutable_attr())["_lower_using_switch_merge"].set_b(true);
      is_changed = true;
    }
    if (is_changed) TF_RETURN_IF_ERROR(library->ReplaceFunction(name, function));
  }
  return absl::OkStatus();
}

XrExecutor* xr_executor_new(TF_OpKernelContext* context, const XrLibrary* library, XrBytes extra,
                            XrBytes function, bool optimize, TF_Status* status) {
  XrRuntime* runtime = xr_context_runtime(context);
  auto executor = std::make_unique<XrExecutor>(Unwrap(runtime), *Unwrap(library));
  Guarded(status, [&]() -> absl::Status {
    tf::FunctionDefLibrary added;
    TF_RETURN_IF_ERROR(Parse(extra, &added));
    TF_RETURN_IF_ERROR(executor->library.AddLibrary(std::move(added)));
    const tf::FunctionDef* definition = executor->library.Find(Text(function));
    if (definition == nullptr) return absl::NotFoundError("there is no function named " + Text(function));

    tf::FunctionLibraryRuntime::InstantiateOptions options;
    options.lib_def = &executor->library;
    options.target = Unwrap(runtime)->device()->name();
    options.is_multi_device_function = true;
    for (int i = 0; i < definition->signature().input_arg_size(); ++i) {
      const tf::Tensor& input = Unwrap(context)->input(i);
      bool is_handle = input.dtype() == tf::DT_RESOURCE && input.NumElements() > 0;
      options.input_devices.push_back(is_handle ? input.flat<tf::ResourceHandle>()(0).device() : options.target);
    }

    auto is_elsewhere = [&](const std::string& device) { return device != options.target; };
    if (absl::c_any_of(options.input_devices, is_elsewhere)) TF_RETURN_IF_ERROR(LowerControlFlow(&executor->library));

    if (const tf::ConfigProto* config = Unwrap(runtime)->config_proto()) options.config_proto = *config;
    options.config_proto.set_allow_soft_placement(true);
    if (optimize) {
      options.optimize_graph_fn = [config = options.config_proto, name = Text(function)](
                                      auto results, auto kept, auto* functions, const auto& devices, auto* cpu,
                                      auto* graph) {
        tf::grappler::GrapplerItem::OptimizationOptions how;
        how.allow_pruning_stateful_and_dataset_ops = false;
        how.is_eager_mode = true;
        return tf::grappler::OptimizeGraph(results, kept, functions, devices, cpu, config, name, how, graph);
      };
    }
    return Unwrap(runtime)->Instantiate(Text(function), tf::AttrSlice(), options, &executor->handle);
  });
  return status->status.ok() ? executor.release() : nullptr;
}

void xr_executor_drop(XrExecutor* executor) {
  if (auto runtime = executor->runtime.GetNewRef()) runtime->ReleaseHandle(executor->handle).IgnoreError();
  delete executor;
}

bool xr_executor_belongs_to(const XrExecutor* executor, XrRuntime* runtime) {
  return executor->runtime.GetNewRef().get() == Unwrap(runtime);
}

void xr_executor_run(const XrExecutor* executor, TF_OpKernelContext* wrapped, int count, XrOwned done) {
  tf::OpKernelContext* context = Unwrap(wrapped);
  tf::FunctionLibraryRuntime::Options options;
  tf::ResourceMgr* resources = context->resource_manager();
  auto* step = new tf::ScopedStepContainer(
      options.step_id, [resources](const std::string& name) { resources->Cleanup(name).IgnoreError(); });
  options.step_container = context->step_container() != nullptr ? context->step_container() : step;
  options.cancellation_manager = context->cancellation_manager();
  options.collective_executor = context->collective_executor();
  options.stats_collector = context->stats_collector();
  options.runner = context->runner();
  options.run_all_kernels_inline = context->run_all_kernels_inline();
  options.source_device = context->device()->name();

  std::vector<tf::Tensor> arguments;
  for (int i = 0; i < count; ++i) arguments.push_back(context->input(i));
  auto* results = new std::vector<tf::Tensor>;
  context->function_library()->Run(options, executor->handle, arguments, results, [=](const absl::Status& status) {
    context->SetStatus(status);
    for (size_t i = 0; status.ok() && i < results->size(); ++i) context->set_output(i, (*results)[i]);
    delete results;
    delete step;
    done.drop(done.object);
  });
}

int64_t xr_trace_begin(XrBytes activity, XrBytes function) {
  return tsl::profiler::TraceMe::ActivityStart([&] { return absl::StrCat(Text(activity), " ", Text(function)); });
}

void xr_trace_end(int64_t id) { tsl::profiler::TraceMe::ActivityEnd(id); }
