//! Safe wrappers of the little of TensorFlow's C API that serving needs.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use tensorflow_sys::*;

pub type Result<T> = std::result::Result<T, String>;

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| error.to_string())
}

/// Gives `call` a status, and fails if it reports an error there.
fn checked<T>(call: impl FnOnce(*mut TF_Status) -> T) -> Result<T> {
    // SAFETY: the status is live until it is deleted, and its message is copied first.
    unsafe {
        let status = TF_NewStatus();
        let value = call(status);
        let outcome = match TF_GetCode(status) {
            TF_OK => Ok(value),
            _ => Err(CStr::from_ptr(TF_Message(status)).to_string_lossy().into()),
        };
        TF_DeleteStatus(status);
        outcome
    }
}

/// Registers the ops and kernels of a library, which stays loaded for good.
pub fn load_library(path: &str) -> Result<()> {
    let path = c_string(path)?;
    // SAFETY: the path outlives the call, and the user vouches for the code that it names.
    checked(|status| unsafe { TF_LoadLibrary(path.as_ptr(), status) }).map(drop)
}

/// Of `float32`.
pub struct Tensor(*mut TF_Tensor);

impl Tensor {
    /// `element` is given each index and the number of elements.
    pub fn from_fn(dims: &[u32], element: impl Fn(usize, usize) -> f32) -> Result<Self> {
        let bytes = dims.iter().try_fold(size_of::<f32>(), |bytes, &dim| bytes.checked_mul(dim as usize));
        let bytes = bytes.ok_or("the shape is too large")?;
        let (dims, count) =
            (dims.iter().map(|&dim| i64::from(dim)).collect::<Vec<_>>(), bytes / size_of::<f32>());
        // SAFETY: the tensor is ours, and is written only once it is known to have `count` elements.
        unsafe {
            let tensor = Self(TF_AllocateTensor(TF_FLOAT, dims.as_ptr(), dims.len() as i32, bytes));
            if tensor.0.is_null() || (count > 0 && TF_TensorData(tensor.0).is_null()) {
                return Err("the shape is too large".into());
            }
            let data = TF_TensorData(tensor.0).cast::<f32>();
            (0..count).for_each(|index| data.add(index).write(element(index, count)));
            Ok(tensor)
        }
    }

    pub fn dims(&self) -> Vec<i64> {
        // SAFETY: the tensor is live, and has these axes.
        unsafe { (0..TF_NumDims(self.0)).map(|axis| TF_Dim(self.0, axis)).collect() }
    }

    pub fn values(&self) -> &[f32] {
        // SAFETY: the tensor is live, and holds this many aligned floats.
        unsafe {
            match TF_TensorByteSize(self.0) / size_of::<f32>() {
                0 => &[],
                count => std::slice::from_raw_parts(TF_TensorData(self.0).cast(), count),
            }
        }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, or null.
        unsafe { TF_DeleteTensor(self.0) };
    }
}

pub struct Model {
    graph: *mut TF_Graph,
    session: *mut TF_Session,
}

impl Model {
    pub fn load(folder: &str) -> Result<Self> {
        let (folder, tags) = (c_string(folder)?, [c"serve".as_ptr()]);
        // SAFETY: every argument outlives the call, and the model takes over the graph and the session.
        unsafe {
            let mut model = Self { graph: TF_NewGraph(), session: null_mut() };
            let (options, folder, tags) = (TF_NewSessionOptions(), folder.as_ptr(), tags.as_ptr());
            let session = checked(|status| {
                TF_LoadSessionFromSavedModel(
                    options,
                    null(),
                    folder,
                    tags,
                    1,
                    model.graph,
                    null_mut(),
                    status,
                )
            });
            TF_DeleteSessionOptions(options);
            model.session = session?;
            Ok(model)
        }
    }

    /// The function from one tensor of the graph to another. Each is named as `operation:index`.
    pub fn function(&self, input: &str, output: &str) -> Result<impl Fn(&Tensor) -> Result<Tensor>> {
        let (input, output) = (self.find(input)?, self.find(output)?);
        Ok(move |argument: &Tensor| {
            let (mut result, no_targets) = (Tensor(null_mut()), null());
            // SAFETY: both ends are in the session's graph, and the run leaves a new tensor or null.
            checked(|status| unsafe {
                let (session, from, to) = (self.session, &argument.0, &mut result.0);
                TF_SessionRun(
                    session,
                    null(),
                    &input,
                    from,
                    1,
                    &output,
                    to,
                    1,
                    no_targets,
                    0,
                    null_mut(),
                    status,
                );
            })?;
            Ok(result)
        })
    }

    fn find(&self, name: &str) -> Result<TF_Output> {
        let missing = || format!("the model has no float32 tensor named {name}");
        let (operation, index) = name.rsplit_once(':').ok_or_else(missing)?;
        let (operation, index) = (c_string(operation)?, index.parse().map_err(|_| missing())?);
        // SAFETY: the graph is live, and the operation and then the output are checked before their use. The
        // type is read as a number, since TensorFlow has more types than the crate's enum.
        unsafe {
            unsafe extern "C" {
                #[link_name = "TF_OperationOutputType"]
                fn output_type(output: TF_Output) -> u32;
            }
            let output = TF_Output { oper: TF_GraphOperationByName(self.graph, operation.as_ptr()), index };
            let exists = !output.oper.is_null() && (0..TF_OperationNumOutputs(output.oper)).contains(&index);
            (exists && output_type(output) == TF_FLOAT as u32).then_some(output).ok_or_else(missing)
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the session, which may be null, goes first. Deleting it cannot fail.
        unsafe {
            let _ = checked(|status| TF_DeleteSession(self.session, status));
            TF_DeleteGraph(self.graph);
        }
    }
}
