//! What the planner fuses, hoists and does in place, seen through memory needs and the dumped plan.

use xlarun_cpu::{Config, Cpu, Error, Host, Interface, Isa, Memory};
use xlarun_hlo::BinaryOp::*;
use xlarun_hlo::{Builder, Comparison, DType, Op, Padding, TensorType, UnaryOp, Value, WindowAxis};

struct Planned {
    memory: Memory,
    prepare: String,
    run: String,
}

fn plan(b: Builder, results: Vec<Value>, interface: Interface) -> Planned {
    let mut text = String::new();
    let cpu = Cpu::new(Config { threads: 2, isa: Isa::detect() });
    let dump = &mut |stage: &str, dump: &dyn std::fmt::Display| {
        text.extend((stage == "plan").then(|| dump.to_string()))
    };
    let memory = cpu.compile(&b.finish(results).unwrap(), &interface, dump).unwrap().memory();
    let (prepare, run) = text.split_once("run:").unwrap();
    Planned { memory, prepare: prepare.into(), run: run.into() }
}

fn input(b: &mut Builder, dims: &[usize]) -> Value {
    b.parameter(TensorType::new(DType::F32, dims))
}

fn softmax(b: &mut Builder, x: Value) -> Value {
    let dims = b.dims(x);
    let (last, rows): (_, Vec<_>) = (dims.len() - 1, (0..dims.len() - 1).collect());
    let combine = |b: &mut Builder, reduction, op, x| {
        let total = b.reduce(reduction, x, &[last]);
        let total = b.broadcast(total, &dims, &rows);
        b.binary(op, x, total)
    };
    let shifted = combine(b, Maximum, Subtract, x);
    let weights = b.unary(UnaryOp::Exp, shifted);
    combine(b, Add, Divide, weights)
}

/// Runs `step` on the counter, the state and the invariants, for long enough that the loop polls for cancellation.
fn hundred_turns(
    b: &mut Builder,
    state: Value,
    invariants: &[Value],
    step: impl Fn(&mut Builder, &[Value]) -> Value,
) -> Value {
    let operands = [&[b.scalar(DType::S32, 0.0), state], invariants].concat();
    let [mut condition, mut body] = [(); 2].map(|()| {
        let mut region = Builder::new();
        b.types(&operands).into_iter().for_each(|ty| _ = region.parameter(ty));
        region
    });
    let (counter, end) = (condition.parameters()[0], condition.scalar(DType::S32, 100.0));
    let goes_on = condition.compare(Comparison::Lt, counter, end);
    let (parameters, one) = (body.parameters().to_vec(), body.scalar(DType::S32, 1.0));
    let next = vec![body.binary(Add, parameters[0], one), step(&mut body, &parameters)];
    let op = Op::While {
        condition: condition.finish(vec![goes_on]).unwrap().into(),
        body: body.finish(next).unwrap().into(),
    };
    b.push_many(op, &operands)[1]
}

#[test]
fn softmax_is_one_pass_that_holds_a_few_rows() {
    let mut b = Builder::new();
    let x = input(&mut b, &[4096, 1000]);
    let y = softmax(&mut b, x);
    let planned = plan(b, vec![y], Interface::default());
    assert_eq!(planned.run.matches("pipeline").count(), 1);
    assert!(planned.memory.arena < 4096 * 1000 * 4 / 50);
}

#[test]
fn attention_never_holds_its_scores() {
    let mut b = Builder::new();
    let [q, k, v] = [(); 3].map(|()| input(&mut b, &[16, 2048, 32]));
    let scores = b.dot(q, k, &[(0, 0)], &[(2, 2)]);
    let weights = softmax(&mut b, scores);
    let y = b.dot(weights, v, &[(0, 0)], &[(2, 1)]);
    assert!(plan(b, vec![y], Interface::default()).memory.arena < 2048 * 2048 * 4);
}

#[test]
fn a_filters_gradient_never_holds_its_transformed_images() {
    let mut b = Builder::new();
    let (images, gradient) = (input(&mut b, &[256, 18, 18, 32]), input(&mut b, &[256, 16, 16, 32]));
    let operands = [b.transpose(images, &[3, 1, 2, 0]), b.transpose(gradient, &[1, 2, 0, 3])];
    let window = vec![WindowAxis::new(16, 1); 2];
    let y = b.push(Op::Convolution { window, feature_groups: 1, batch_groups: 1 }, &operands);
    let planned = plan(b, vec![y], Interface::default());
    assert!(planned.run.contains("branch"));
    assert!(planned.memory.arena < 256 * 16 * 16 * 32 * 4 * 3 / 2);
}

#[test]
fn bias_and_activation_run_on_a_dots_accumulators_and_frozen_weights_are_packed_once() {
    let mut b = Builder::new();
    let (x, weights, bias) = (input(&mut b, &[64, 300]), input(&mut b, &[300, 512]), input(&mut b, &[512]));
    let (product, bias) = (b.dot(x, weights, &[], &[(1, 0)]), b.broadcast(bias, &[64, 512], &[1]));
    let sum = b.binary(Add, product, bias);
    let y = b.unary(UnaryOp::Tanh, sum);
    let planned = plan(b, vec![y], Interface { frozen: vec![false, true, true], aliases: vec![] });
    assert_eq!((planned.prepare.matches("task").count(), planned.run.matches("task").count()), (1, 1));
    assert!(planned.memory.prepared >= 300 * 512 * 4);
}

#[test]
fn nothing_is_kept_of_a_parameter_that_is_not_frozen() {
    let mut b = Builder::new();
    let (x, weights) = (input(&mut b, &[512, 300]), input(&mut b, &[512, 300]));
    let y = b.dot(x, weights, &[], &[(1, 1)]);
    assert_eq!(plan(b, vec![y], Interface::default()).memory.prepared, 0);
}

#[test]
fn a_variable_is_updated_in_place_after_its_other_readers() {
    let mut b = Builder::new();
    let (variable, gradient) = (input(&mut b, &[1000, 1000]), input(&mut b, &[1000, 1000]));
    let updated = b.binary(Subtract, variable, gradient);
    let old_total = b.reduce(Add, variable, &[1]);
    let planned = plan(b, vec![updated, old_total], Interface { frozen: vec![], aliases: vec![(0, 0)] });
    assert_eq!((planned.run.matches("task").count(), planned.memory.arena), (2, 0));
}

#[test]
fn a_loop_fills_its_result_in_place() {
    let mut b = Builder::new();
    let row = input(&mut b, &[1, 50_000]);
    let empty = b.full(&TensorType::new(DType::F32, [100, 50_000]), 0.0);
    let filled = hundred_turns(&mut b, empty, &[row], |b, values| {
        let zero = b.scalar(DType::S32, 0.0);
        b.push(Op::DynamicUpdateSlice, &[values[1], values[2], values[0], zero])
    });
    assert!(plan(b, vec![filled], Interface::default()).memory.arena < 1000);
}

#[test]
fn a_cancelled_loop_leaves_a_variable_as_it_was() {
    struct Cancelled;
    impl Host for Cancelled {
        fn is_cancelled(&self) -> bool {
            true
        }
    }
    let mut b = Builder::new();
    let variable = input(&mut b, &[100]);
    let start = b.full_like(variable, 1.0);
    let last = hundred_turns(&mut b, start, &[], |b, values| b.binary(Add, values[1], values[1]));
    let (cpu, interface) = (
        Cpu::new(Config { threads: 1, isa: Isa::detect() }),
        Interface { frozen: vec![], aliases: vec![(0, 0)] },
    );
    let program = cpu.compile(&b.finish(vec![last]).unwrap(), &interface, &mut |_, _| {}).unwrap();
    let mut values = [7f32; 100];
    let address = values.as_mut_ptr().cast::<u8>();
    // SAFETY: the one tensor is both the parameter and its aliased result.
    let outcome =
        unsafe { program.run(&program.prepare(&[address]).unwrap(), &[address], &[address], &Cancelled) };
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert_eq!(values, [7.0; 100]);
}

#[test]
fn invariant_work_leaves_a_loop() {
    let mut b = Builder::new();
    let (state, rate) = (input(&mut b, &[100]), input(&mut b, &[100]));
    let last = hundred_turns(&mut b, state, &[rate], |b, values| {
        let factor = b.unary(UnaryOp::Exp, values[2]);
        b.binary(Multiply, values[1], factor)
    });
    let planned = plan(b, vec![last], Interface::default());
    let (before, inside) = planned.run.split_once("while").unwrap();
    assert!(before.contains("Exp") && !inside.contains("Exp"));
}

#[test]
fn a_stencil_swaps_two_grids() {
    let mut b = Builder::new();
    let grid = input(&mut b, &[10_000]);
    let last = hundred_turns(&mut b, grid, &[], |b, values| {
        let zero = b.scalar(DType::F32, 0.0);
        let shifted = b.pad(values[1], zero, &[Padding { low: 1, high: -1, interior: 0 }]);
        b.binary(Add, values[1], shifted)
    });
    let planned = plan(b, vec![last], Interface::default());
    assert!(planned.run.contains("bytes: 40000") && planned.memory.arena < 41_000);
}

#[test]
fn a_chain_of_twenty_thousand_ops_shares_a_few_kernels() {
    let mut b = Builder::new();
    let mut x = input(&mut b, &[64]);
    for _ in 0..20_000 {
        x = b.unary(UnaryOp::Negate, x);
    }
    let planned = plan(b, vec![x], Interface::default());
    assert!(planned.run.matches("task").count() > 100 && planned.memory.code < 100_000);
}

#[test]
fn a_combiner_that_is_not_elementwise_is_refused() {
    let computation = "
        %x = Parameter() index=0 ty=f32[8]
        %zero = Constant() value=f32[] {0}
        %sum = Reduce(%x, %zero) axes=[0] combine={
          %left = Parameter() index=0 ty=f32[]
          %right = Parameter() index=1 ty=f32[]
          %rows = Broadcast(%right) dims=[3] axes=[]
          %total = Dot(%rows, %rows) axes=(batch=[] contracting=[0:0])
          return(%total)
        }
        return(%sum)";
    let cpu = Cpu::new(Config { threads: 1, isa: Isa::detect() });
    let compiled = cpu.compile(&computation.parse().unwrap(), &Interface::default(), &mut |_, _| {});
    assert!(matches!(compiled, Err(Error::Unsupported(_))));
}
