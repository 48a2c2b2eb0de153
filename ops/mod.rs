//! The definitions and shape functions of the ops.

use std::ffi::CStr;

use xlarun_core::Result;

use crate::status::with_status;
use crate::sys::*;

type ShapeFunction = unsafe extern "C" fn(*mut TF_ShapeInferenceContext, *mut TF_Status);

struct Definition {
    name: &'static CStr,
    inputs: &'static [&'static CStr],
    outputs: &'static [&'static CStr],
    attrs: &'static [&'static CStr],
    shapes: ShapeFunction,
}

/// An op that does nothing. Its name is the only way to put advice in TensorFlow's error for a model that is
/// loaded without this library.
pub const SIGNPOST: &CStr = c"XlaCompile_needs_import_xlarun_or_libxlarun_so";

const DEFINITIONS: [Definition; 3] = [
    Definition {
        name: SIGNPOST,
        inputs: &[],
        outputs: &[],
        attrs: &[],
        shapes: TF_ShapeInferenceContextSetUnknownShape,
    },
    Definition {
        name: c"XlaCompile",
        inputs: &[c"args: Targs"],
        outputs: &[c"key: resource", c"compilation_successful: bool"],
        attrs: &[
            c"Targs: list(type) >= 0",
            c"function: func",
            c"mode: string = 'strict'",
            c"platform: string = 'cpu'",
            c"fallback: bool = true",
            c"options: string = ''",
        ],
        shapes: two_scalars,
    },
    Definition {
        name: c"XlaRun",
        inputs: &[c"args: Targs", c"key: resource"],
        outputs: &[c"results: Tresults"],
        attrs: &[c"Targs: list(type) >= 0", c"Tresults: list(type) >= 0"],
        // The shapes follow from the key, which has no value until the graph runs.
        shapes: TF_ShapeInferenceContextSetUnknownShape,
    },
];

unsafe extern "C" fn two_scalars(context: *mut TF_ShapeInferenceContext, status: *mut TF_Status) {
    // SAFETY: TensorFlow passes a live context of an op with two outputs, and the handle is ours to delete.
    unsafe {
        let scalar = TF_ShapeInferenceContextScalar(context);
        (0..2).for_each(|output| TF_ShapeInferenceContextSetOutput(context, output, scalar, status));
        TF_DeleteShapeHandle(scalar);
    }
}

pub fn register() -> Result<()> {
    DEFINITIONS.iter().try_for_each(|op| {
        // SAFETY: the strings are static, and registration takes the builder over.
        with_status(|status| unsafe {
            let builder = TF_NewOpDefinitionBuilder(op.name.as_ptr());
            op.inputs.iter().for_each(|input| TF_OpDefinitionBuilderAddInput(builder, input.as_ptr()));
            op.outputs.iter().for_each(|output| TF_OpDefinitionBuilderAddOutput(builder, output.as_ptr()));
            op.attrs.iter().for_each(|attr| TF_OpDefinitionBuilderAddAttr(builder, attr.as_ptr()));
            TF_OpDefinitionBuilderSetIsStateful(builder, op.name != SIGNPOST);
            xr_exempt_from_colocation(op.name.as_ptr());
            TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, Some(op.shapes));
            TF_RegisterOpDefinition(builder, status);
        })
    })
}
