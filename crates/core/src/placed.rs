//! Calls whose arguments may be buffers, which stay where they are if the executable can read them there.

use std::borrow::Cow;

use xlarun_hlo::{DType, TensorType};
use xlarun_lower::Output;

use crate::buffer::Placed;
use crate::{Arguments, Buffer, Compilation, Framework, Result, Runtime, Site, Status, Tensor};

pub enum Input<'a, F: Framework> {
    Tensor(&'a F::Tensor),
    Buffer(&'a Buffer),
}

impl<F: Framework> Site<F> {
    /// Runs a function that is compiled whole. Fails if the inputs do not fit it.
    pub fn run_whole(
        &self,
        runtime: &impl Runtime<F>,
        compilation: &Compilation<F>,
        inputs: &[Input<F>],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<F::Tensor>> {
        let compiled = compilation.whole()?;
        let is_read_by_host = |index: usize| {
            compilation.signature().values.iter().any(|value| value.0 == index)
                || compiled.linkage.outputs.contains(&Output::Argument(index))
                || compiled.access.frozen.contains(&index)
        };
        let (mut tensors, mut placed) = (Vec::<Cow<F::Tensor>>::new(), Vec::new());
        for (index, input) in inputs.iter().enumerate() {
            tensors.push(match *input {
                Input::Tensor(tensor) => Cow::Borrowed(tensor),
                Input::Buffer(buffer) => match buffer.placed()? {
                    buffer if is_read_by_host(index) || !compiled.executable.can_read(&*buffer.storage) => {
                        Cow::Owned(buffer.storage.to_host()?.to_tensor()?)
                    }
                    buffer => {
                        placed.resize_with(index, || None::<Placed>);
                        placed.push(Some(buffer));
                        Cow::Owned(F::Tensor::allocate(&TensorType::new(DType::U8, [0]))?)
                    }
                },
            });
        }
        let tensors: Vec<_> = tensors.iter().map(|tensor| &**tensor).collect();
        let arguments = Arguments { placed, ..Arguments::new(runtime, &tensors) };
        match self.run(compilation, &arguments, is_cancelled)? {
            Some(outputs) => Ok(outputs),
            None => self.fall_back(compilation, &arguments).and(Err(Status::internal("nothing was run"))),
        }
    }
}
