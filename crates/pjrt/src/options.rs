//! What a plugin is told of a user's compile options.

use prost::Message;
use xlarun_core::{Result, Status};

/// The fields of XLA's `CompileOptionsProto` that decide how an executable is called.
#[derive(Message)]
struct CompileOptions {
    #[prost(bool, tag = "2")]
    parameter_is_tupled_arguments: bool,
    #[prost(message, required, tag = "3")]
    executable_build_options: BuildOptions,
    #[prost(bool, tag = "4")]
    compile_portable_executable: bool,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
}

/// The user's options, with the counts of devices filled in: plugins abort the process without them.
/// Also says whether they ask for a portable executable.
pub fn complete_options(options: &[u8]) -> Result<(Vec<u8>, bool)> {
    let mut known = CompileOptions::decode(options)
        .map_err(|error| Status::invalid(format!("bad compile options: {error}")))?;
    let BuildOptions { num_replicas, num_partitions } = known.executable_build_options;
    if ![num_replicas, num_partitions].iter().all(|count| (0..=1).contains(count))
        || known.parameter_is_tupled_arguments
    {
        return Err(Status::invalid(
            "compile options must ask for one replica, one partition and untupled arguments",
        ));
    }
    known.executable_build_options = BuildOptions { num_replicas: 1, num_partitions: 1 };
    // Messages that are laid end to end parse as one, with all the fields of both.
    Ok(([options, &known.encode_to_vec()].concat(), known.compile_portable_executable))
}
