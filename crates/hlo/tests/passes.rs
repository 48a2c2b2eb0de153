//! Passes as text in and text out, with cases in which they must not fire.

use xlarun_hlo::passes::{crop_to_what_is_read, rewrite, simplify, trim_loops};
use xlarun_hlo::{Computation, TypeError};

/// The names of the ops that are left, without dead code, parameters and regions.
fn ops_after(pass: fn(&Computation) -> Result<Computation, TypeError>, text: &str) -> String {
    let result = rewrite(&pass(&text.parse().unwrap()).unwrap(), &mut |_, _, _| None).unwrap();
    let named = result
        .instructions()
        .iter()
        .map(|instruction| format!("{}:{}", instruction.op.name(), result.ty(instruction.result())));
    named.filter(|name| !name.starts_with("Parameter")).collect::<Vec<_>>().join(" ")
}

fn with_constant(op: &str, constant: &str) -> String {
    let text = format!(
        "%x = Parameter() index=0 ty=f32[] \n %c = Constant() value=f32[] {{{constant}}} \n %y = {op}(%x, %c) \n return(%y)"
    );
    ops_after(simplify, &text)
}

#[test]
fn arithmetic_is_dropped_only_where_no_bit_changes() {
    assert_eq!(with_constant("Multiply", "1.0"), "");
    assert_eq!(with_constant("Add", "-0.0"), "");
    assert_eq!(with_constant("Add", "0.0"), "Constant:f32[] Add:f32[]");
    assert_eq!(with_constant("Multiply", "0.0"), "Constant:f32[] Multiply:f32[]");
}

#[test]
fn only_division_by_a_power_of_two_becomes_multiplication() {
    assert_eq!(with_constant("Divide", "8.0"), "Constant:f32[] Multiply:f32[]");
    assert_eq!(with_constant("Divide", "3.0"), "Constant:f32[] Divide:f32[]");
}

const LOOP: &str = "
    %x = Parameter() index=0 ty=f32[4]
    %go = Parameter() index=1 ty=pred[]
    %a, %b, %c = While(%x, %x, %go) condition={
      %a = Parameter() index=0 ty=f32[4]
      %b = Parameter() index=1 ty=f32[4]
      %c = Parameter() index=2 ty=pred[]
      return(%c)
    } body={
      %a = Parameter() index=0 ty=f32[4]
      %b = Parameter() index=1 ty=f32[4]
      %c = Parameter() index=2 ty=pred[]
      %sum = Add(%a, %b)
      %twice = Add(%b, %b)
      %stop = Not(%c)
      return(%sum, %twice, %stop)
    }";

#[test]
fn a_loop_carries_only_what_reaches_a_used_result_or_its_condition() {
    let carried = |used: &str| {
        let trimmed = trim_loops(&format!("{LOOP}\nreturn({used})").parse().unwrap()).unwrap();
        trimmed.definition(trimmed.results()[0]).results().len()
    };
    assert_eq!((carried("%a"), carried("%b"), carried("%c")), (3, 2, 1));
}

#[test]
fn an_op_of_broadcasts_runs_before_them() {
    let text = "
        %x = Parameter() index=0 ty=f32[5]
        %wide = Broadcast(%x) dims=[9, 5] axes=[1]
        %y = Exp(%wide)
        return(%y)";
    assert_eq!(ops_after(simplify, text), "Exp:f32[5] Broadcast:f32[9,5]");
}

fn cropped(slice: &str, also_returned: &str) -> String {
    let text = format!(
        "%x = Parameter() index=0 ty=f32[40,6]
        %w = Parameter() index=1 ty=f32[6,7]
        %rows = Dot(%x, %w) axes=(batch=[] contracting=[1:0])
        %steps = Reshape(%rows) dims=[4, 10, 7]
        %y = Exp(%steps)
        %part = Slice(%y) axes=[(start=0 limit=4 stride=1), {slice}, (start=0 limit=7 stride=1)]
        return(%part{also_returned})"
    );
    ops_after(|computation| simplify(&crop_to_what_is_read(computation)?), &text)
}

#[test]
fn only_the_step_that_is_read_is_computed() {
    let last = "(start=9 limit=10 stride=1)";
    assert_eq!(cropped(last, ""), "Slice:f32[4,6] Dot:f32[4,7] Reshape:f32[4,1,7] Exp:f32[4,1,7]");
    assert!(cropped(last, ", %rows").contains("Dot:f32[40,7]"));
}

#[test]
fn a_tensor_that_is_nearly_all_read_stays_whole() {
    assert!(cropped("(start=1 limit=10 stride=1)", "").contains("Exp:f32[4,10,7]"));
}

/// The second element of a tensor that has had `count` pieces appended, one at a time.
fn slice_of_appended(count: usize) -> String {
    let appends = (0..count).map(|at| format!("%x{} = Concatenate(%x{at}, %more) axis=0\n", at + 1));
    let text = format!(
        "%x0 = Parameter() index=0 ty=f32[2]
        %more = Parameter() index=1 ty=f32[3]
        {}%part = Slice(%x{count}) axes=[(start=1 limit=2 stride=1)]
        return(%part)",
        appends.collect::<String>()
    );
    ops_after(simplify, &text)
}

#[test]
fn a_slice_looks_through_a_few_concatenations_but_not_down_a_long_chain() {
    assert_eq!(slice_of_appended(3), "Slice:f32[1]");
    assert_eq!(slice_of_appended(20_000).matches("Concatenate").count(), 20_000);
}
