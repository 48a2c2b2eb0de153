// XlaCompiler on single nodes, and the text of HLO.
#include "common.h"
#include "tensorflow/compiler/tf2xla/xla_compiler.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "xla/hlo/ir/hlo_module.h"

namespace {

absl::Status ToArgument(const XrXlaInput& input, tf::XlaArgument* argument) {
  argument->type = static_cast<tf::DataType>(input.dtype);
  tf::TensorShape shape;
  TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(Dims(input.dims, input.rank), &shape));
  argument->shape = shape;
  argument->kind = tf::XlaArgument::kParameter;
  if (input.is_variable) {
    argument->kind = tf::XlaArgument::kResource;
    argument->resource_kind = tf::XlaResource::kVariable;
    argument->initialized = true;
  } else if (input.constant.size > 0) {
    argument->kind = tf::XlaArgument::kConstant;
    return Parse(input.constant, &argument->constant_value);
  }
  return absl::OkStatus();
}

}  // namespace

bool xr_xla_describe(XrBytes node, XrXlaInput* inputs, size_t count) {
  tf::XlaOpRegistry::RegisterCompilationKernels();
  tf::NodeDef definition;
  const tf::OpDef* op = nullptr;
  std::vector<int> constants;
  bool known = Parse(node, &definition).ok() &&
               tf::KernelDefAvailable(tf::DeviceType(tf::DEVICE_CPU_XLA_JIT), definition) &&
               tf::OpRegistry::Global()->LookUpOpDef(definition.op(), &op).ok() &&
               tf::XlaOpRegistry::CompileTimeConstantInputs(definition, *op, &constants).ok();
  for (size_t index : constants) {
    if (index < count) inputs[index].must_be_constant = true;
  }
  return known;
}

void xr_xla_lower(const XrLibrary* library, XrBytes node, XrXlaInput* inputs, size_t count, XrSink sink,
                  TF_Status* status) {
  Guarded(status, [&]() -> absl::Status {
    tf::XlaCompiler::SingleOpCompileArgument op;
    TF_RETURN_IF_ERROR(Parse(node, &op.node_def));
    const tf::OpDef* op_def = nullptr;
    tf::DataTypeVector outputs;
    TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUpOpDef(op.node_def.op(), &op_def));
    TF_RETURN_IF_ERROR(tf::OutputTypesForNode(op.node_def, *op_def, &outputs));
    op.output_dtypes.assign(outputs.begin(), outputs.end());
    std::vector<tf::XlaArgument> arguments(count);
    for (size_t i = 0; i < count; ++i) TF_RETURN_IF_ERROR(ToArgument(inputs[i], &arguments[i]));

    tf::XlaCompiler::Options options;
    options.device_type = tf::DeviceType(tf::DEVICE_CPU_XLA_JIT);
    options.flib_def = Unwrap(library);
    options.detailed_logging = false;
    tf::XlaCompiler::CompilationResult result;
    TF_RETURN_IF_ERROR(tf::XlaCompiler(options).CompileSingleOp({}, op, arguments, &result));

    for (size_t i = 0; i < result.input_mapping.size(); ++i) inputs[result.input_mapping[i]].parameter = i;
    for (size_t i = 0; i < result.resource_updates.size(); ++i) {
      inputs[result.resource_updates[i].input_index].update = i;
    }
    Emit(sink, result.computation->proto());
    return absl::OkStatus();
  });
}

void xr_hlo_text(XrBytes module, XrSink sink, TF_Status* status) {
  Guarded(status, [&]() -> absl::Status {
    xla::HloModuleProto proto;
    TF_RETURN_IF_ERROR(Parse(module, &proto));
    TF_ASSIGN_OR_RETURN(auto config, xla::HloModule::CreateModuleConfigFromProto(proto, xla::DebugOptions()));
    TF_ASSIGN_OR_RETURN(auto parsed, xla::HloModule::CreateFromProto(proto, config));
    sink.write(sink.to, Bytes(parsed->ToString()));
    return absl::OkStatus();
  });
}
