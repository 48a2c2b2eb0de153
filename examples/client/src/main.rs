//! Serves a SavedModel that holds xlarun's ops through TensorFlow's C API, with no Python in the process.

mod tensorflow;

use std::process::ExitCode;
use std::time::Instant;

use tensorflow::{Model, Result, Tensor, load_library};

const USAGE: &str = "usage: xlarun-client LIBRARY MODEL INPUT OUTPUT SHAPE [REPEATS]
  LIBRARY        the op library, libxlarun.so
  MODEL          a SavedModel's folder
  INPUT, OUTPUT  float32 tensors of a signature, such as serving_default_x:0 and StatefulPartitionedCall:0
  SHAPE          of the input, such as 2,3. It is filled with numbers that rise evenly from 0 towards 1
  REPEATS        how many more calls to time";

fn run(arguments: &[String]) -> Result<()> {
    let [library, folder, input, output, shape, repeats @ ..] = arguments else { return Err(USAGE.into()) };
    let repeats: u32 = match repeats {
        [] => 0,
        [count] => count.parse().map_err(|_| format!("{count:?} is not a count"))?,
        _ => return Err(USAGE.into()),
    };
    let dims: Result<Vec<u32>> = shape
        .split_terminator(',')
        .map(|dim| dim.parse().map_err(|_| format!("{shape:?} is not a shape")))
        .collect();
    let argument = Tensor::from_fn(&dims?, |index, count| index as f32 / count as f32)?;

    // This registers the ops, so it comes before the model that uses them.
    load_library(library)?;
    let model = Model::load(folder)?;
    let call = model.function(input, output)?;
    let result = call(&argument)?;
    println!("shape: {:?}\nvalues: {:?}", result.dims(), result.values());

    if repeats > 0 {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| call(&argument).map(drop))?;
        println!("microseconds a call: {:.2}", start.elapsed().as_secs_f64() * 1e6 / f64::from(repeats));
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(&std::env::args().skip(1).collect::<Vec<_>>());
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
