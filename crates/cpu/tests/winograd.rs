//! Convolutions with many features take a faster algorithm, which must be as accurate as a direct sum.

use xlarun_cpu::{Config, Cpu, Interface, Isa};
use xlarun_hlo::{Builder, Computation, DType, Literal, Op, Padding, TensorType, WindowAxis, evaluate};

const INPUT: [usize; 4] = [2, 11, 12, 72];
const OUTPUTS: usize = 65;

fn filter(taps: usize) -> [usize; 4] {
    [taps, taps, INPUT[3], OUTPUTS]
}

fn convolution(taps: usize) -> Computation {
    let mut b = Builder::new();
    let operands = [INPUT, filter(taps)].map(|dims| b.parameter(TensorType::new(DType::F32, dims)));
    let axis = WindowAxis { padding: Padding { low: 1, high: 1, interior: 0 }, ..WindowAxis::new(taps, 1) };
    let result =
        b.push(Op::Convolution { window: vec![axis; 2], feature_groups: 1, batch_groups: 1 }, &operands);
    b.finish(vec![result]).unwrap()
}

fn operands(taps: usize) -> [Vec<f32>; 2] {
    let mut rng = fastrand::Rng::with_seed(1);
    [INPUT, filter(taps)].map(|dims| (0..dims.iter().product()).map(|_: usize| rng.f32() - 0.4).collect())
}

/// Pairs of the compiled result and the correctly rounded one.
fn results(taps: usize, operands: &[Vec<f32>; 2]) -> Vec<(f32, f32)> {
    let literal = |dims, values: &Vec<f32>| {
        Literal::new(
            TensorType::new(DType::F32, dims),
            Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())),
        )
    };
    let exact =
        evaluate(&convolution(taps), &[literal(INPUT, &operands[0]), literal(filter(taps), &operands[1])])
            .unwrap()
            .remove(0);
    let mut uses_winograd = false;
    let dump = &mut |_: &str, text: &dyn std::fmt::Display| {
        uses_winograd |= text.to_string().contains("Conditional")
    };
    let cpu = Cpu::new(Config { threads: 2, isa: Isa::detect() });
    let program = cpu.compile(&convolution(taps), &Interface::default(), dump).unwrap();
    assert!(uses_winograd);
    let (mut compiled, arguments) =
        (vec![0f32; exact.ty.elements()], operands.each_ref().map(|x| x.as_ptr().cast()));
    // SAFETY: the vectors have the sizes of the parameters and the result.
    unsafe {
        program.run(&program.prepare(&arguments).unwrap(), &arguments, &[compiled.as_mut_ptr().cast()], &())
    }
    .unwrap();
    compiled.into_iter().enumerate().map(|(index, x)| (x, f32::from_bits(exact.bits(index) as u32))).collect()
}

/// An element in the middle of the first image.
const MIDDLE: usize = (5 * INPUT[2] + 6) * INPUT[3];

#[test]
fn the_error_is_a_few_roundings_of_the_largest_result() {
    for taps in 2..=5 {
        let results = results(taps, &operands(taps));
        let largest = results.iter().map(|pair| pair.1.abs()).fold(0.0, f32::max);
        assert!(results.iter().all(|(got, want)| (got - want).abs() < 4.0 * f32::EPSILON * largest));
    }
}

#[test]
fn a_huge_input_disturbs_only_the_outputs_that_read_it() {
    for taps in 2..=5 {
        let mut operands = operands(taps);
        operands[0][MIDDLE] = 1e12;
        let (read, unread): (Vec<_>, Vec<_>) =
            results(taps, &operands).into_iter().partition(|pair| pair.1.abs() > 1e3);
        assert_eq!(read.len(), taps * taps * OUTPUTS);
        assert!(read.iter().all(|(got, want)| (got - want).abs() < 1e-3 * want.abs()));
        assert!(unread.iter().all(|(got, want)| (got - want).abs() < 1e-3 * want.abs().max(0.1)));
    }
}

#[test]
fn an_infinity_stays_an_infinity() {
    for taps in 2..=5 {
        let mut operands = operands(taps);
        operands[0][MIDDLE] = f32::INFINITY;
        let results = results(taps, &operands);
        assert_eq!(results.iter().filter(|pair| pair.1.is_infinite()).count(), taps * taps * OUTPUTS);
        assert!(results.iter().all(|(got, want)| got == want || (got - want).abs() < 1e-4));
    }
}
