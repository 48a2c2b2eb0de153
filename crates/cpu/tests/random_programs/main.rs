//! Random programs, compared between the reference evaluator and each instruction set.
//!
//! `XLARUN_SEEDS=first..end` runs other seeds, or more of them.

mod control;
mod generator;
mod guarded;
mod long_sums;
mod ops;
mod routines;
mod single_ops;

use std::ops::Range;

use generator::Generator;
use guarded::Guarded;
use xlarun_cpu::{Config, Cpu, Interface, Isa};
use xlarun_hlo::export::export;
use xlarun_hlo::import::import;
use xlarun_hlo::passes::{decompose, rewrite};
use xlarun_hlo::{Builder, Computation, DType, Indexing, Literal, Op, TensorType, Value, evaluate, verify};

fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("XLARUN_SEEDS").map_or(default, |seeds| {
        let (first, end) = seeds.split_once("..").expect("XLARUN_SEEDS is first..end");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// The first number that differs, with the two zeros of a float made one.
fn inexact(got: &Literal, want: &Literal) -> Option<String> {
    let (got, want) = (got.numbers(), want.numbers());
    let negative_zero = Literal::scalar(want.ty.dtype, -0.0).bits(0);
    let bits = |literal: &Literal, index| {
        Some(literal.bits(index)).filter(|&bits| bits != negative_zero).unwrap_or(0)
    };
    let at = (0..want.ty.elements()).find(|&index| bits(&got, index) != bits(&want, index))?;
    Some(format!("number {at} is {:#x}, not {:#x}", got.bits(at), want.bits(at)))
}

/// Runs twice from one preparation, with the guard pages first after the tensors and then before them.
/// The second run is of the program as it was saved and loaded.
fn check(
    cpu: &Cpu,
    computation: &Computation,
    interface: &Interface,
    arguments: &[Literal],
    expected: &[Literal],
    mismatch: &dyn Fn(&Literal, &Literal) -> Option<String>,
) -> Result<(), String> {
    let program = cpu.compile(computation, interface, &mut |_, _| {}).map_err(|error| error.to_string())?;
    // SAFETY: the bytes come from this platform.
    let loaded = program.save().ok().map(|bytes| unsafe { cpu.load(&bytes) }.unwrap());
    assert!(loaded.is_some() || cpu.identity().contains("Portable"));
    let mut prepared = None;
    for (at_end, program) in [(true, &program), (false, loaded.as_ref().unwrap_or(&program))] {
        let inputs: Vec<_> = arguments.iter().map(|argument| Guarded::new(&argument.bytes, at_end)).collect();
        let fresh: Vec<_> =
            expected.iter().map(|result| Guarded::new(&vec![0xa5; result.bytes.len()], at_end)).collect();
        let mut outputs: Vec<_> = fresh.iter().collect();
        interface.aliases.iter().for_each(|&(parameter, result)| outputs[result] = &inputs[parameter]);
        let sources: Vec<_> = inputs.iter().map(|input| input.start().cast_const()).collect();
        let targets: Vec<_> = outputs.iter().map(|output| output.start()).collect();
        // SAFETY: the buffers have the computation's types, and overlap only where the interface says.
        unsafe {
            program.run(
                prepared.get_or_insert_with(|| program.prepare(&sources).unwrap()),
                &sources,
                &targets,
                &(),
            )
        }
        .unwrap();

        for (index, (want, output)) in expected.iter().zip(outputs).enumerate() {
            if let Some(problem) = mismatch(&Literal::new(want.ty.clone(), output.bytes()), want) {
                return Err(format!("in result {index}, {problem}"));
            }
        }
        let is_kept = |index: &usize| interface.aliases.iter().all(|alias| alias.0 != *index);
        if let Some(index) =
            (0..inputs.len()).filter(is_kept).find(|&index| inputs[index].bytes() != &*arguments[index].bytes)
        {
            return Err(format!("argument {index} was overwritten"));
        }
    }
    Ok(())
}

fn compare(seeds: Range<u64>, elements: usize, ops: usize, isas: &[Isa]) {
    let config = |(&isa, threads)| Config { isa, threads };
    let cpus: Vec<_> =
        itertools::iproduct!(isas, [1, 3]).map(config).map(|config| (config, Cpu::new(config))).collect();
    for seed in seeds {
        let (computation, interface, arguments) = Generator::program(seed, elements, ops);
        verify(&computation).unwrap();
        assert_eq!(format!("{computation:#}").parse().as_ref(), Ok(&computation));
        let expected = evaluate(&computation, &arguments).unwrap();
        for (config, cpu) in &cpus {
            eprintln!("seed {seed} on {config:?}");
            if let Err(problem) = check(cpu, &computation, &interface, &arguments, &expected, &inexact) {
                let mut plan = String::new();
                _ = cpu.compile(&computation, &interface, &mut |stage, text| {
                    plan.extend((stage == "plan").then(|| text.to_string()))
                });
                panic!("{computation}\n{interface:?}\n{plan}\nseed {seed} on {config:?}: {problem}");
            }
        }
    }
}

#[test]
fn small_programs_match_the_evaluator() {
    compare(seeds(0..400), 600, 14, &Isa::available().collect::<Vec<_>>());
}

#[test]
fn programs_large_enough_for_tiles_and_threads_match_the_evaluator() {
    compare(seeds(0..40), 150_000, 6, &[Isa::Avx2, Isa::Avx512]);
}

/// Decomposes every op that XLA lacks, as a plugin sees them.
fn decomposed(computation: &Computation) -> Computation {
    let mut rule = |b: &mut Builder, op: &Op, operands: &[Value]| {
        let plain = decompose(op, &b.types(operands)).unwrap()?;
        Some(b.inline(&decomposed(&plain), operands))
    };
    rewrite(computation, &mut rule).unwrap()
}

#[test]
fn programs_mean_the_same_as_hlo() {
    for seed in seeds(0..300) {
        let (computation, _, arguments) = Generator::program(seed, 200, 14);
        let expected = evaluate(&computation, &arguments).unwrap();
        for source in [&computation, &decomposed(&computation)] {
            let imported = import(&export(source, "random").unwrap()).unwrap();
            verify(&imported).unwrap();
            let results = evaluate(&imported, &arguments).unwrap();
            let problem = results.iter().zip(&expected).find_map(|(got, want)| inexact(got, want));
            assert_eq!((results.len(), problem), (expected.len(), None), "seed {seed}:\n{source}");
        }
    }
}

fn check_on_one_thread(g: Generator, results: Vec<Value>) {
    let computation = g.b.finish(results).unwrap();
    let cpu = Cpu::new(Config { threads: 1, isa: Isa::detect() });
    let expected = evaluate(&computation, &g.arguments).unwrap();
    check(&cpu, &computation, &Interface::default(), &g.arguments, &expected, &inexact).unwrap();
}

#[test]
fn a_long_chain_of_clashing_reshapes_compiles_and_is_right() {
    let mut g = Generator::new(fastrand::Rng::with_seed(0), 0, 0);
    let mut x = g.input(&TensorType::new(DType::F32, [210]));
    for dims in [[6, 35], [14, 15], [105, 2]].into_iter().cycle().take(90) {
        let reshaped = g.b.reshape(x, &dims);
        x = g.b.transpose(reshaped, &[1, 0]);
    }
    check_on_one_thread(g, vec![x]);
}

#[test]
fn each_index_of_a_tuple_is_clamped_to_its_own_axis() {
    let mut g = Generator::new(fastrand::Rng::with_seed(0), 0, 0);
    let x = g.input(&TensorType::new(DType::F32, [4, 7, 5, 3]));
    let gathers = [(DType::S32, 2), (DType::S64, 3), (DType::S32, 4)].map(|(dtype, count)| {
        let (axes, indices) =
            (Vec::from_iter(0..count), g.numbers(&TensorType::new(dtype, [300, count]), -2, 9));
        let slice_sizes = [&vec![1; count][..], &g.b.dims(x)[count..]].concat();
        let window_axes = Vec::from_iter(1..=4 - count);
        let indexing =
            Indexing { window_axes, collapsed_axes: axes.clone(), indexed_axes: axes, batch_axes: vec![] };
        g.b.push(Op::Gather { indexing, slice_sizes }, &[x, indices])
    });
    check_on_one_thread(g, gathers.into());
}
