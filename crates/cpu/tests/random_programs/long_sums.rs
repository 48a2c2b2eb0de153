//! Sums of products that are long enough to be cut into chunks, and large enough for those to share partial sums.

use xlarun_cpu::{Config, Cpu, Interface, Isa};
use xlarun_hlo::{BinaryOp, DType, TensorType, evaluate};

use crate::generator::Generator;
use crate::{check, inexact, seeds};

/// The gradient of a layer's weights, whose two factors are made in the same program.
#[test]
fn a_weights_gradient_is_right_for_any_batch_and_thread_count() {
    let mut has_seen_runs = false;
    for seed in seeds(0..6) {
        let mut g = Generator::new(fastrand::Rng::with_seed(seed), 0, 0);
        let dtype = g.choose(&[DType::F32, DType::F32, DType::F64, DType::S32]);
        let (batch, steps) = g.choose(&[(64, 96), (37, 128), (96, 67), (4099, 1), (1, 6144), (45, 105)]);
        let [inputs, errors] = [(); 2].map(|()| {
            let ty = TensorType::new(dtype, [batch, steps, g.choose(&[64, 64, 67])]);
            let (x, zero) = (g.numbers(&ty, -2, 3), g.b.scalar(dtype, 0.0));
            g.b.binary(BinaryOp::Maximum, x, zero)
        });
        let gradient = g.b.dot(inputs, errors, &[], &[(0, 0), (1, 1)]);
        let computation = g.b.finish(vec![gradient]).unwrap();
        let expected = evaluate(&computation, &g.arguments).unwrap();
        for (isa, threads) in itertools::iproduct!([Isa::Avx2, Isa::Avx512], [1, 2, 3, 4, 8, 16]) {
            let cpu = Cpu::new(Config { isa, threads });
            _ = cpu.compile(&computation, &Interface::default(), &mut |stage, text| {
                has_seen_runs |= stage == "plan" && text.to_string().contains("in runs of")
            });
            check(&cpu, &computation, &Interface::default(), &g.arguments, &expected, &inexact)
                .unwrap_or_else(|problem| panic!("seed {seed} on {threads} threads of {isa:?}: {problem}"));
        }
    }
    assert!(has_seen_runs);
}
