//! The error bounds and special values of the vector math, on every instruction set.
//!
//! `XLARUN_SWEEP_STEP=1` tries every `f32` on the functions of one argument.

mod common;

use fastrand::Rng;
use xlarun_jit::*;

const SPECIAL: [f64; 30] = [
    0.0,
    1.0,
    2.0,
    3.0,
    0.5,
    1.5,
    4.0,
    7.0,
    10.0,
    20.0,
    87.0,
    88.7,
    88.8,
    104.0,
    709.7,
    709.8,
    746.0,
    1e5,
    1e9,
    1e20,
    3.4e38,
    1e300,
    1e-10,
    1e-37,
    1e-300,
    f64::MAX,
    std::f64::consts::PI,
    std::f64::consts::FRAC_PI_2,
    f64::INFINITY,
    f64::NAN,
];

/// Applies `build` to pairs of elements of `storage`'s type, which `T` has the size of.
fn map<T: Copy>(
    isa: Isa,
    storage: Storage,
    inputs: [&[T]; 2],
    build: impl Fn(&mut Builder, Vector, Vector) -> Vector,
) -> Vec<T> {
    let mut output = inputs[0].to_vec();
    let arguments = [inputs[0].as_ptr() as usize, inputs[1].as_ptr() as usize, output.as_mut_ptr() as usize];
    let kernel = |b: &mut Builder| {
        let (zero, count) = (b.int(0), b.int(output.len() as i64));
        let index = b.begin_loop(zero, count, isa.lanes() as i64);
        let (left, offset) =
            (b.int_op(IntOp::Sub, count, index), b.int_op_with(IntOp::Mul, index, size_of::<T>() as i64));
        let extent = Extent::Masked(b.first_lanes(left));
        let addresses = [0, 1, 2].map(|argument| {
            let base = b.argument(argument);
            Address::from(b.int_op(IntOp::Add, base, offset))
        });
        let [x, y] = [0, 1].map(|i| b.load(storage, addresses[i], extent, Memory::Constant));
        let result = build(b, x, y);
        b.store(storage, addresses[2], result, extent);
        b.end_loop();
    };
    // SAFETY: the kernel touches `output.len()` elements of each of three slices of that length.
    unsafe { common::run(isa, &arguments, kernel) };
    output
}

/// `value` as the nearest number of `lane`, with no denormals or signalling NaNs.
fn representable(lane: Lane, value: f64) -> f64 {
    let (rounded, is_denormal) = match lane {
        Lane::F32 => (f64::from(value as f32), (value as f32).is_subnormal()),
        _ => (value, value.is_subnormal()),
    };
    match rounded {
        _ if is_denormal => 0f64.copysign(value),
        _ if value.is_nan() => f64::NAN,
        _ => rounded,
    }
}

/// The error in units in the last place. Special values must be exact, and denormal results may be flushed.
fn ulps(lane: Lane, actual: f64, exact: f64) -> f64 {
    let (least, epsilon) = match lane {
        Lane::F32 => (f32::MIN_POSITIVE.into(), f32::EPSILON.into()),
        _ => (f64::MIN_POSITIVE, f64::EPSILON),
    };
    let exactly = |holds| if holds { 0.0 } else { f64::INFINITY };
    match representable(lane, exact) {
        nan if nan.is_nan() => exactly(actual.is_nan()),
        _ if actual.is_nan() => f64::INFINITY,
        special if special.is_infinite() || exact == 0.0 => exactly(actual.to_bits() == special.to_bits()),
        0.0 => exactly(actual.abs() <= least),
        _ => (actual - exact).abs() / f64::from_bits(exact.to_bits() & 0x7ff << 52) / epsilon,
    }
}

fn samples(rng: &mut Rng, count: usize) -> Vec<f64> {
    let sample = |index| match index % 4 {
        0 => f64::from_bits(rng.u64(..)),
        1 => f32::from_bits(rng.u32(..)).into(),
        2 => (rng.f64() - 0.5) * 2f64.powi(rng.i32(-6..12)),
        _ => (rng.f64() - 0.5) * 8.0,
    };
    (0..count).map(sample).collect()
}

fn worst_error(
    isa: Isa,
    lane: Lane,
    inputs: [&[f64]; 2],
    build: &dyn Fn(&mut Builder, Vector, Vector) -> Vector,
    exact: &dyn Fn(f64, f64) -> f64,
) -> (f64, [f64; 3]) {
    let [xs, ys] = inputs.map(|values| values.iter().map(|&x| representable(lane, x)).collect::<Vec<_>>());
    let results = map(isa, Storage::F64, [&xs, &ys], |b, x, y| {
        let (x, y) = (b.convert(x, lane), b.convert(y, lane));
        let result = build(b, x, y);
        b.convert(result, Lane::F64)
    });
    let errors =
        (0..xs.len()).map(|i| (ulps(lane, results[i], exact(xs[i], ys[i])), [xs[i], ys[i], results[i]]));
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// Checks the bounds for `F32` and `F64`. The second is measured against the C library, not the exact value.
fn check(
    name: &str,
    bounds: [f64; 2],
    build: &dyn Fn(&mut Builder, Vector, Vector) -> Vector,
    exact: &dyn Fn(f64, f64) -> f64,
) {
    let special: Vec<f64> = SPECIAL.iter().flat_map(|&x| [x, -x]).collect();
    for isa in Isa::available() {
        let (mut rng, count) = (Rng::with_seed(1), if isa == Isa::Portable { 10_000 } else { 200_000 });
        let (mut xs, mut ys) = (samples(&mut rng, count), samples(&mut rng, count));
        for &x in &special {
            xs.extend(special.iter().map(|_| x));
            ys.extend(&special);
        }
        for (lane, bound) in [Lane::F32, Lane::F64].into_iter().zip(bounds) {
            let (error, at) = worst_error(isa, lane, [&xs, &ys], build, exact);
            println!("{name} {lane:?} {isa}: {error:.2} at {at:?}");
            assert!(error <= bound, "{name} on {lane:?} and {isa} is {error} ULP off at {at:?}");
        }
    }
}

fn check_unary(op: UnaryOp, bounds: [f64; 2], exact: fn(f64) -> f64) {
    let (build, exact) = (|b: &mut Builder, x, _| b.unary(op, x), |x, _| exact(x));
    check(&format!("{op:?}"), bounds, &build, &exact);
    let step = std::env::var("XLARUN_SWEEP_STEP").map_or(8191, |step| step.parse().unwrap());
    let mut patterns = (0..=u32::MAX).step_by(step).map(|bits| f64::from(f32::from_bits(bits))).peekable();
    let mut worst = 0f64;
    while patterns.peek().is_some() {
        let xs: Vec<f64> = patterns.by_ref().take(1 << 14).collect();
        let (error, at) = worst_error(Isa::detect(), Lane::F32, [&xs, &xs], &build, &exact);
        assert!(error <= bounds[0], "{op:?} is {error} ULP off at {at:?}");
        worst = worst.max(error);
    }
    println!("{op:?} sweep: {worst:.2}");
}

macro_rules! unary_bounds {
    ($($name:ident: $op:ident, $bounds:expr, $exact:expr;)*) => {$(
        #[test]
        fn $name() {
            check_unary(UnaryOp::$op, $bounds, $exact);
        }
    )*};
}

unary_bounds! {
    exp: Exp, [1.5, 1.0], f64::exp;
    expm1: Expm1, [2.0, 2.0], f64::exp_m1;
    log: Log, [1.5, 1.0], f64::ln;
    log1p: Log1p, [2.0, 2.0], f64::ln_1p;
    tanh: Tanh, [4.0, 4.0], f64::tanh;
    logistic: Logistic, [3.0, 4.0], |x| 1.0 / (1.0 + (-x).exp());
    erf: Erf, [7.0, 1.0], libm::erf;
    erfc: Erfc, [8.0, 1.0], libm::erfc;
    sin: Sin, [2.0, 2.0], f64::sin;
    cos: Cos, [2.0, 2.0], f64::cos;
    tan: Tan, [4.0, 4.0], f64::tan;
    rsqrt: Rsqrt, [1.5, 0.0], |x| 1.0 / x.sqrt();
    cbrt: Cbrt, [1.0, 1.0], f64::cbrt;
}

#[test]
fn atan2() {
    check("Atan2", [3.0, 3.0], &|b, y, x| b.binary(BinaryOp::Atan2, y, x), &f64::atan2);
}

#[test]
fn pow() {
    check("Pow", [1.0, 1.0], &|b, x, y| b.binary(BinaryOp::Pow, x, y), &f64::powf);
    // Results of every size from bases near 1 magnify the logarithm's error the most.
    let mut rng = Rng::with_seed(3);
    let xs = Vec::from_iter((0..50_000).map(|_| 0.5 + 1.5 * rng.f64()));
    let ys = Vec::from_iter(xs.iter().map(|&x| (rng.f64() - 0.5) * 1400.0 / x.ln()));
    let (error, at) = worst_error(
        Isa::detect(),
        Lane::F64,
        [&xs, &ys],
        &|b, x, y| b.binary(BinaryOp::Pow, x, y),
        &f64::powf,
    );
    assert!(error <= 1.0, "{error} ULP off at {at:?}");
    for exponent in [0.0, 1.0, 2.0, 3.0, -1.0, 0.5] {
        let build = |b: &mut Builder, x, _| {
            let y = b.float(b.lane(x), exponent);
            b.binary(BinaryOp::Pow, x, y)
        };
        check("Pow by a constant", [1.5, 1.0], &build, &|x, _| x.powf(exponent));
    }
}

#[test]
fn remainder_is_exact() {
    check("Remainder", [0.0, 0.0], &|b, x, y| b.binary(BinaryOp::Remainder, x, y), &|x, y| x % y);
}

#[test]
fn integer_division_is_exact_and_never_traps() {
    let mut rng = Rng::with_seed(2);
    let edges = [
        0,
        1,
        -1,
        7,
        i32::MIN.into(),
        i32::MAX.into(),
        (1 << 50) - 1,
        -(1 << 50),
        1 << 53,
        i64::MIN,
        i64::MAX,
    ];
    let pairs = edges.iter().flat_map(|&x| edges.map(|y| (x, y)));
    let mut random = |least_shift| rng.i64(..) >> rng.u32(least_shift..64);
    let (xs, ys): (Vec<i64>, Vec<i64>) =
        pairs.chain((0..8000).map(|i| (random(i / 200), random(i / 200)))).unzip();
    for (isa, lane) in Isa::available().flat_map(|isa| [(isa, Lane::I32), (isa, Lane::I64)]) {
        let wrap = |x: i64| if lane == Lane::I32 { (x as i32).into() } else { x };
        let [quotients, remainders] = [BinaryOp::Div, BinaryOp::Remainder].map(|op| {
            map(isa, Storage::I64, [&xs, &ys], |b, x, y| {
                let (x, y) = (b.convert(x, lane), b.convert(y, lane));
                let result = b.binary(op, x, y);
                b.convert(result, Lane::I64)
            })
        });
        for (i, (x, y)) in xs.iter().zip(&ys).map(|(&x, &y)| (wrap(x), wrap(y))).enumerate() {
            let expected = if y == 0 { (-1, x) } else { (wrap(x.wrapping_div(y)), x.wrapping_rem(y)) };
            assert_eq!((quotients[i], remainders[i]), expected, "{x} / {y} on {lane:?} and {isa}");
        }
        for divisor in edges.iter().chain(&[-3, 8, 1_000_003]).map(|&y| wrap(y)).filter(|&y| y != 0) {
            let quotients = map(isa, Storage::I64, [&xs, &xs], |b, x, _| {
                let x = b.convert(x, lane);
                let result = b.binary_with(BinaryOp::Div, x, divisor as u64);
                b.convert(result, Lane::I64)
            });
            let expected = xs.iter().map(|&x| wrap(wrap(x).wrapping_div(divisor)));
            assert!(expected.eq(quotients), "by the constant {divisor} on {lane:?} and {isa}");
        }
    }
}
